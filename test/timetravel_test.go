package test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"cohort/test/rig"
	"cohort/vm"
)

// timeTravel is one sandbox with a lease and a pane, whose shell keeps a
// variable that exists nowhere but in its memory.
type timeTravel struct {
	*rig.User
	upstream rig.Upstream
	project  string
	pane     string
	events   chan string // what the server streams at /stream
	asked    int
}

const leasedCredential = "\n[[credential]]\nsecret = \"github\"\nenv = \"GH_TOKEN\"\nhosts = [\"api.example.com\"]\n"

func TestTimeTravel(t *testing.T) {
	t.Parallel()
	tt := &timeTravel{User: rig.NewUser(t), events: make(chan string)}
	tt.upstream = tt.Upstream(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/stream" {
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		for event := range tt.events {
			fmt.Fprintln(w, event)
			_ = http.NewResponseController(w).Flush()
		}
	}))
	tt.SetSecret("github", githubSecret, "api.example.com")
	tt.project = tt.Project("app", "cohort.toml",
		"[sandbox]\nmemory = \"256MiB\"\n"+tt.upstream.Allow("api.example.com")+tt.upstream.Allow("old.example.com")+leasedCredential)
	tt.Run("up", tt.project, "--yes")
	app := tt.Sandboxes()["app"]
	t.Logf("%s runs at %v", app.Backend, vm.Isolation{Tier: vm.Tier(app.Tier), Emulated: app.Emulated}) // for test/nested
	tt.pane = tt.Run("pane", "new", "app")
	tt.ask(tt.pane, "$((memory = 1))", "1")
	tt.Steps(
		rig.Step{Name: "suspend and resume", Run: tt.suspendAndResume},
		rig.Step{Name: "a snapshot breaks no stream", Run: tt.snapshotDuringStream},
		rig.Step{Name: "restore and undo", Run: tt.restoreAndUndo},
		rig.Step{Name: "fork", Run: tt.fork},
		rig.Step{Name: "the secret is nowhere", Run: tt.searchForSecret},
		rig.Step{Name: "memory that cannot be restored", Run: tt.loseMemory},
		rig.Step{Name: "reset", Run: tt.reset},
		rig.Step{Name: "nothing is left", Run: tt.removeAll},
	)
}

// ask has a pane's shell expand an expression.
func (tt *timeTravel) ask(pane, expression, want string) {
	tt.T.Helper()
	tt.asked++
	tt.Run("pane", "send", pane, fmt.Sprintf(`echo "answer $((%d)) is %s."`, tt.asked, expression), "Enter")
	label := fmt.Sprintf("answer %d is ", tt.asked)
	rig.Contains(tt.T, tt.WaitPane(pane, label), label+want+".")
}

func (tt *timeTravel) status(sandbox string) string {
	tt.T.Helper()
	return tt.Sh(sandbox, `curl -so /dev/null -w '%{http_code}' -H "Authorization: Bearer $GH_TOKEN" https://api.example.com`)
}

func (tt *timeTravel) checkClock(sandbox string) {
	tt.T.Helper()
	before := time.Now().Unix()
	guest, err := strconv.ParseInt(tt.Sh(sandbox, "date +%s"), 10, 64)
	rig.Must(tt.T, err)
	// The guest's clock is set a message's journey late, which is long on a busy host.
	if after := time.Now().Unix(); guest < before-60 || guest > after+5 {
		tt.T.Fatalf("the guest's clock says %d, and the host's %d to %d", guest, before, after)
	}
}

func (tt *timeTravel) suspendAndResume(t *testing.T) {
	tt.Sh("app", "sudo date -s '75 minutes ago'")
	screen := tt.Run("pane", "capture", tt.pane)
	tt.Run("suspend", "app")
	rig.Equal(t, "VMs", len(tt.VMs()), 0)
	rig.Equal(t, "the lease", tt.Lease("app").State, "lapsed")
	rig.Contains(t, tt.Try("exec", "app", "--", "true").Stderr, "app is suspended", "cohort resume app")

	tt.Kill(tt.DaemonPID()) // With no VM and no daemon, this is all that a reboot leaves.
	rig.Equal(t, "the state", tt.Sandboxes()["app"].State, "suspended")
	rig.Equal(t, "the screen", tt.Run("pane", "capture", tt.pane), screen)
	tt.ask(tt.pane, "$memory", "1") // The keys alone resume it.
	tt.checkClock("app")
	rig.Equal(t, "a leased request", tt.status("app"), "200")
}

func (tt *timeTravel) snapshotDuringStream(t *testing.T) {
	tt.Sh("app", "echo first > file")
	curl := tt.Command("cohort", "exec", "app", "--", "curl", "-sSN", "https://api.example.com/stream")
	stdout, err := curl.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, curl.Start())
	stream := bufio.NewReader(stdout)
	tt.events <- "before"
	line, err := stream.ReadString('\n')
	rig.Must(t, err)
	tt.Run("snapshot", "app", "first")
	tt.events <- "after"
	close(tt.events)
	rest, err := io.ReadAll(stream)
	rig.Must(t, err)
	rig.Must(t, curl.Wait())
	rig.Equal(t, "the stream", line+string(rest), "before\nafter\n")

	rig.Contains(t, tt.Try("snapshot", "app", "first").Stderr, `already has a snapshot "first"`)
	rig.Contains(t, tt.Try("restore", "app", "frist").Stderr, `no snapshot "frist"`)
}

func (tt *timeTravel) restoreAndUndo(t *testing.T) {
	tt.ask(tt.pane, "$((memory = 2)) in the future", "2 in the future")
	tt.Sh("app", "echo second > file")
	later := tt.Run("pane", "new", "app")
	tt.Run("egress", "deny", "app", "old.example.com")
	tt.Run("lease", "revoke", tt.Lease("app").ID)

	rig.Contains(t, tt.Try("restore", "app", "first").Stderr, "To undo: cohort restore app before-restore")
	rig.Equal(t, "the panes", tt.Panes("app"), []string{tt.pane})
	if screen := tt.Run("pane", "capture", tt.pane); strings.Contains(screen, "future") {
		t.Fatalf("the screen was not taken back:\n%s", screen)
	}
	tt.ask(tt.pane, "$memory $(cat file)", "1 first")
	tt.checkClock("app")
	rig.Equal(t, "a request with the revoked lease", tt.status("app"), "403")
	rig.Contains(t, tt.Sh("app", "curl -s https://old.example.com"), "Cohort denied")

	tt.Run("restore", "app", "before-restore")
	rig.Equal(t, "the panes", tt.Panes("app"), []string{tt.pane, later})
	tt.ask(tt.pane, "$memory $(cat file)", "2 second")
	tt.Run("pane", "kill", later)
}

func (tt *timeTravel) fork(t *testing.T) {
	tt.Run("fork", "app", "twin", "--from", "first")
	tt.Run("fork", "app", "triplet", "--from", "first")
	tt.ask(tt.Panes("twin")[0], "$memory $(cat file) $(hostname)", "1 first twin")
	const random = "head -c 16 /dev/urandom | base64"
	if tt.Sh("twin", random) == tt.Sh("triplet", random) {
		t.Fatal("two forks share their random state")
	}
	tt.Run("rm", "--yes", "triplet")

	twin := tt.Lease("twin")
	rig.Equal(t, "the fork's lease", twin.State, "revoked")
	tt.Run("lease", "renew", twin.ID)
	rig.Equal(t, "the fork's request", tt.status("twin"), "200")
	rig.Equal(t, "the parent's request", tt.status("app"), "403")

	rig.Equal(t, "the made-up name", tt.Run("fork", "app"), "app-2")
	tt.ask(tt.Panes("app-2")[0], "$((memory += 1)) $(echo third > file)", "3 ")
	tt.ask(tt.pane, "$memory $(cat file)", "2 second")
	tt.Run("rm", "--yes", "app-2")
}

func (tt *timeTravel) searchForSecret(t *testing.T) {
	token := tt.Sh("twin", `echo "$GH_TOKEN"`)
	tt.Sh("twin", "echo \"on the $(echo disk)\" > mark")
	tt.Run("snapshot", "twin", "used")
	tt.Run("suspend", "twin")
	tt.Run("daemon", "stop")
	// The search can see into disks, saved memory and the database.
	rig.Contains(t, strings.Join(tt.FilesWith("on the disk"), " "), "/disk")
	rig.Contains(t, strings.Join(tt.FilesWith(token), " "), "/memory/", "cohort.db")
	found := tt.FilesWith(githubSecret)
	if len(found) != 1 || filepath.Dir(found[0]) != "keys" {
		t.Fatalf("the secret is in %q, and should be in the vault alone", found)
	}
}

func (tt *timeTravel) loseMemory(t *testing.T) {
	saved, err := filepath.Glob(filepath.Join(tt.Home, "machines", "*", "machines", "*", "memory", "state"))
	rig.Must(t, err)
	for _, file := range saved {
		rig.Must(t, os.Remove(file))
		rig.Must(t, os.WriteFile(file, []byte("another VMM's"), 0o444))
	}
	result := tt.Try("resume", "twin")
	rig.Equal(t, "the exit status", result.Status, 0)
	rig.Contains(t, result.Stderr, "memory")
	tt.ask(tt.Panes("twin")[0], "${memory-nothing} $(cat mark)", "nothing on the disk")
	tt.Run("rm", "--yes", "twin")
}

func (tt *timeTravel) reset(t *testing.T) {
	tt.Write(filepath.Join(tt.project, "new"), "from the host")
	tt.Run("reset", "app")
	rig.Equal(t, "the workspace", tt.Sh("app", "ls"), "cohort.toml\nnew")
	tt.Run("restore", "app", "before-reset")
	tt.ask(tt.pane, "$memory $(cat file)", "2 second")
}

func (tt *timeTravel) removeAll(t *testing.T) {
	var snapshots []struct{}
	tt.JSON(&snapshots, "snapshots", "app")
	tt.Run("snapshots", "app", "--rm", "first", "--yes")
	awaitMachines(tt.User, len(snapshots))
	tt.Run("rm", "--yes", "app")
	awaitMachines(tt.User, 0)
	rig.Equal(t, "leases", tt.Run("lease", "ls", "--json"), "[]")
	rig.Equal(t, "panes", tt.Run("pane", "ls", "--json"), "[]")
}

// awaitMachines waits for what is deleted in the background.
func awaitMachines(u *rig.User, want int) {
	u.T.Helper()
	rig.Eventually(u.T, func() error {
		if folders := machineFolders(u); len(folders) != want {
			return fmt.Errorf("there are the machines %q, want %d", folders, want)
		}
		return nil
	})
}

func machineFolders(u *rig.User) []string {
	folders, err := filepath.Glob(filepath.Join(u.Home, "machines", "*", "machines", "*"))
	rig.Must(u.T, err)
	return folders
}
