package image

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cohort/vm/image/rootfs"
	"cohort/vm/link"
)

// neededFolders must be real folders, as every tier mounts on them or writes there.
var neededFolders = map[string]int64{
	"/proc": 0o555, "/sys": 0o555, "/dev": 0o755, "/run": 0o755, "/workspace": 0o755, "/tmp": 0o1777, "/var/tmp": 0o1777,
}

// caBundles are where systems keep their roots. The guest adds its CA to the first.
var caBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
}

// adapt does to a root what a container engine would at each start, and writes
// the image's settings into it. A user that is named replaces the image's.
func adapt(tree *rootfs.Tree, config v1.Config, user string) (*link.ImageSettings, error) {
	tree.Remove("/lost+found") // the disk has its own
	for dir, mode := range neededFolders {
		if err := tree.Mkdir(dir, mode, 0, 0); err != nil {
			return nil, err
		}
	}
	if user == DevelopmentUser {
		user = developmentUser(config)
	}
	if err := addAccount(tree, user); err != nil {
		return nil, err
	}
	uid, err := setUpUser(tree, cmp.Or(user, config.User))
	if err != nil {
		return nil, err
	}
	env := slices.DeleteFunc(slices.Clone(config.Env), func(pair string) bool {
		return strings.Index(pair, "=") < 1 || strings.ContainsRune(pair, 0)
	})
	settings := &link.ImageSettings{Version: 1, Env: env, UID: uid}
	text, err := json.Marshal(settings)
	return settings, errors.Join(err, tree.WriteFile(link.ImageFile, text, 0), keepPath(tree, env), addLocalhost(tree), gatherRoots(tree))
}

// keepPath gives login shells the image's PATH back, which /etc/profile resets.
func keepPath(tree *rootfs.Tree, env []string) error {
	for _, pair := range slices.Backward(env) {
		if dirs, ok := strings.CutPrefix(pair, "PATH="); ok {
			return tree.Rewrite("/etc/profile.d/00-cohort-image.sh", fmt.Appendf(nil, "export PATH='%s'\n", strings.ReplaceAll(dirs, "'", `'\''`)))
		}
	}
	return nil
}

func addLocalhost(tree *rootfs.Tree) error {
	hosts, err := tree.ReadFile("/etc/hosts")
	if err != nil || bytes.Contains(hosts, []byte("localhost")) {
		return err
	}
	return tree.Rewrite("/etc/hosts", append([]byte("127.0.0.1\tlocalhost\n::1\tlocalhost\n"), hosts...))
}

// gatherRoots keeps programs from trusting the sandbox's CA and nothing else.
func gatherRoots(tree *rootfs.Tree) error {
	found := slices.IndexFunc(caBundles, tree.Exists)
	if found <= 0 {
		return nil
	}
	return tree.Symlink(caBundles[found], caBundles[0])
}
