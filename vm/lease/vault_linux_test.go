package lease

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"
)

func TestFileIsTheUsersAlone(t *testing.T) {
	vault := NewVault(filepath.Join(t.TempDir(), "new"), true)
	is(t, must(vault.set(t.Context(), "key", must(NewSecret(planted)))), InFile)
	is(t, must(os.Stat(vault.path)).Mode(), 0o600)
	is(t, must(os.Stat(filepath.Dir(vault.path))).Mode().Perm(), 0o700)
	is(t, must(vault.get(t.Context(), "key")).reveal(), planted)
	says(t, vault.remove(t.Context(), "other"), "no secret named")

	ok(t, os.Chmod(vault.path, 0o644))
	_, err := vault.get(t.Context(), "key")
	says(t, err, "chmod 600")

	ok(t, os.Chmod(vault.path, 0o600), os.WriteFile(vault.path, []byte(planted), 0o600))
	_, err = vault.set(t.Context(), "other", must(NewSecret("x")))
	says(t, err, "damaged")
	is(t, string(must(os.ReadFile(vault.path))), planted)
}

// busConfig starts no service by itself.
const busConfig = `<busconfig><type>session</type><listen>unix:dir=%s</listen>
<policy context="default"><allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>`

// TestKeyring runs gnome-keyring on a bus of its own, with a home of its own.
func TestKeyring(t *testing.T) {
	home := t.TempDir()
	ok(t, os.WriteFile(filepath.Join(home, "bus.conf"), fmt.Appendf(nil, busConfig, home), 0o600))
	bus := exec.Command("dbus-daemon", "--nofork", "--print-address", "--config-file", filepath.Join(home, "bus.conf"))
	printed := bufio.NewReader(must(bus.StdoutPipe()))
	start(t, bus)
	address := strings.TrimSpace(must(printed.ReadString('\n')))
	t.Setenv("DBUS_SESSION_BUS_ADDRESS", address)
	session := must(dbus.SessionBus())
	defer session.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	vault, secret := NewVault(filepath.Join(home, "vault"), false), must(NewSecret(planted))
	is(t, must(vault.set(ctx, "key", secret)), InFile) // headless so far

	keyringDaemon := exec.Command("gnome-keyring-daemon", "--foreground", "--unlock", "--components=secrets")
	keyringDaemon.Env = []string{"HOME=" + home, "XDG_RUNTIME_DIR=" + home, "DBUS_SESSION_BUS_ADDRESS=" + address}
	keyringDaemon.Stdin = strings.NewReader("password")
	stop := start(t, keyringDaemon)
	for tick := time.Tick(20 * time.Millisecond); must(vault.set(ctx, "key", secret)) != InKeyring; {
		<-tick
	}
	is(t, must(vault.get(ctx, "key")).reveal(), planted)
	is(t, strings.Contains(string(must(os.ReadFile(vault.path))), planted), false)
	is(t, must(NewVault(home, true).set(ctx, "forced", secret)), InFile)

	must(vault.set(ctx, "gone", secret))
	ok(t, vault.remove(ctx, "gone"))
	_, err := vault.get(ctx, "gone")
	says(t, err, "not set")

	stop()
	_, err = vault.set(ctx, "key", secret)
	says(t, err, "Unlock the keyring")
}

func start(t *testing.T, cmd *exec.Cmd) (stop func()) {
	ok(t, cmd.Start())
	stop = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	t.Cleanup(stop)
	return stop
}
