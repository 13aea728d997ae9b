package lease

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/zalando/go-keyring"

	"cohort/vm/hostfs"
	"cohort/vm/problem"
)

const (
	keyringService = "cohort"
	vaultFile      = "secrets.json"
	vaultVersion   = 1
)

// Where the vault keeps a secret.
const (
	InKeyring = "keyring"
	InFile    = "file"
)

// A Vault keeps the secrets of `cohort secret set`: in the system's keyring
// where one works, else in a file that only the user can read. That file also
// lists the names, which a keyring cannot.
type Vault struct {
	path     string
	fileOnly bool
	mu       sync.Mutex // held while the file is changed
}

// NewVault returns the vault in the folder dir. With fileOnly it stores nothing
// in the keyring.
func NewVault(dir string, fileOnly bool) *Vault {
	return &Vault{path: filepath.Join(dir, vaultFile), fileOnly: fileOnly}
}

type vaultContents struct {
	Version int                   `json:"version"`
	Secrets map[string]vaultEntry `json:"secrets"`
}

type vaultEntry struct {
	Place string `json:"place"`
	Value string `json:"value,omitempty"`
}

func (v *Vault) get(ctx context.Context, name string) (Secret, error) {
	contents, err := v.load()
	if err != nil {
		return Secret{}, err
	}
	entry, ok := contents.Secrets[name]
	if entry.Place == InKeyring {
		entry.Value, err = await(ctx, func() (string, error) { return keyring.Get(keyringService, name) })
	}
	if !ok || errors.Is(err, keyring.ErrNotFound) {
		return Secret{}, problem.New("the secret %q is not set", name).Hint("On the host, run: cohort secret set %s", name)
	}
	if err != nil {
		return Secret{}, problem.New("the keyring did not give the secret %q: %w", name, err).Hint("Unlock the keyring, or run: cohort secret set %s", name)
	}
	return NewSecret(entry.Value)
}

// set stores a secret, and returns where.
func (v *Vault) set(ctx context.Context, name string, secret Secret) (string, error) {
	entry := vaultEntry{Place: InFile, Value: secret.reveal()}
	err := v.change(func(secrets map[string]vaultEntry) error {
		if !v.fileOnly {
			_, err := await(ctx, func() (any, error) { return nil, keyring.Set(keyringService, name, secret.reveal()) })
			if err == nil {
				entry = vaultEntry{Place: InKeyring}
			} else if ctx.Err() != nil || secrets[name].Place == InKeyring {
				// There is a keyring, so do not settle for less.
				return problem.New("the keyring did not take the secret: %w", err).Hint("Unlock the keyring and try again")
			}
		}
		secrets[name] = entry
		return nil
	})
	return entry.Place, err
}

func (v *Vault) remove(ctx context.Context, name string) error {
	return v.change(func(secrets map[string]vaultEntry) error {
		entry, ok := secrets[name]
		if !ok {
			return problem.New("no secret named %q is stored", name).Hint("See them with: cohort secret ls")
		}
		if entry.Place == InKeyring {
			_, err := await(ctx, func() (any, error) { return nil, keyring.Delete(keyringService, name) })
			if err != nil && !errors.Is(err, keyring.ErrNotFound) {
				return problem.New("the keyring did not remove the secret: %w", err).Hint("Unlock the keyring and try again")
			}
		}
		delete(secrets, name)
		return nil
	})
}

func (v *Vault) load() (vaultContents, error) {
	var contents vaultContents
	info, err := os.Stat(v.path)
	if errors.Is(err, fs.ErrNotExist) {
		return contents, nil
	}
	if err == nil && info.Mode().Perm()&0o077 != 0 {
		return contents, problem.New("other users may open %s", v.path).Hint("Run chmod 600 on it, and replace the secrets that it holds")
	}
	data, err := os.ReadFile(v.path)
	if err != nil {
		return contents, fmt.Errorf("cannot read the secrets: %w", err)
	}
	// The parser's error can quote a secret, so it is not passed on.
	if json.Unmarshal(data, &contents) != nil {
		return contents, problem.New("%s is damaged", v.path).Hint("Repair it, or move it away and set the secrets again")
	}
	if contents.Version > vaultVersion {
		return contents, problem.New("%s was written by a newer Cohort", v.path).Hint("Upgrade Cohort")
	}
	return contents, nil
}

func (v *Vault) change(edit func(map[string]vaultEntry) error) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	contents, err := v.load()
	if err != nil {
		return err
	}
	if contents.Version = vaultVersion; contents.Secrets == nil {
		contents.Secrets = map[string]vaultEntry{}
	}
	if err := edit(contents.Secrets); err != nil {
		return err
	}
	data, err := json.MarshalIndent(contents, "", "  ")
	if err == nil {
		err = hostfs.WritePrivate(v.path, data)
	}
	if err != nil {
		return fmt.Errorf("cannot save the secrets: %w", err)
	}
	return nil
}
