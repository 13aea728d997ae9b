package ocishim

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"cohort/vm/guest/trust"
)

const (
	// inside is where a container sees the sandbox's files. /dev is in memory, so the
	// mount points stay out of the image.
	inside = "/dev/cohort"
	bundle = trust.Bundle
)

// variables has two more than a sandbox needs. One RUN step often installs the roots,
// which replaces the bundle, and then downloads with a client that reads only that.
var variables = append(slices.Clone(trust.Variables),
	trust.Variable{Name: "APT_CONFIG", Path: aptSettings}, trust.Variable{Name: "SYSTEM_WGETRC", Path: wgetSettings})

// A system is the root folder of the sandbox.
type system string

// An object of JSON keeps the members that this package does not know.
type object = map[string]any

func editJSON(path string, change func(object) error) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber() // a limit may be too large for a float
	var all object
	if err := decoder.Decode(&all); err != nil || all == nil {
		return err
	}
	if err := change(all); err != nil {
		return err
	}
	if text, err = json.Marshal(all); err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600)
}

// editConfig changes nothing in a config that it has edited before.
func (s system) editConfig(config object, dir string) error {
	ca, err := os.ReadFile(string(s) + trust.CAFile)
	if err != nil {
		return err
	}
	if process, ok := config["process"].(object); ok && s.addMounts(config) {
		s.addVariables(process)
	}
	root, _ := config["root"].(object)
	path, _ := root["path"].(string)
	if path == "" {
		return nil
	} else if !filepath.IsAbs(path) {
		if path, err = filepath.Abs(filepath.Join(dir, path)); err != nil {
			return err
		}
	}
	hooks, _ := config["hooks"].(object)
	if hooks == nil {
		hooks = object{}
	}
	atEnd, _ := hooks["poststop"].([]any)
	if !slices.ContainsFunc(atEnd, has("path", string(s)+Program)) {
		// It is first, as a runtime may skip the hooks after one that fails.
		hooks["poststop"] = slices.Insert(atEnd, 0, any(object{"path": string(s) + Program, "args": []string{"cohort-guest", CleanUpCommand, path}}))
	}
	config["hooks"] = hooks
	addCA(path, ca)
	return nil
}

func has(key, value string) func(any) bool {
	return func(item any) bool { members, _ := item.(object); return members[key] == value }
}

// addMounts reports false if /dev is not the container's own, as with -v /dev:/dev.
func (s system) addMounts(config object) bool {
	mounts, _ := config["mounts"].([]any)
	own := false
	for _, mount := range mounts {
		if has("destination", "/dev")(mount) {
			own = has("type", "tmpfs")(mount)
		}
	}
	if !own {
		return false
	}
	for _, v := range s.present() {
		if !slices.ContainsFunc(mounts, has("destination", inside+v.Path)) {
			mounts = append(mounts, object{"destination": inside + v.Path, "source": string(s) + v.Path, "type": "bind", "options": []string{"bind", "ro"}})
		}
	}
	config["mounts"] = mounts
	return true
}

// present leaves out a variable whose file has been removed, as its mount would fail.
func (s system) present() []trust.Variable {
	return slices.DeleteFunc(slices.Clone(variables), func(v trust.Variable) bool {
		_, err := os.Stat(string(s) + v.Path)
		return err != nil
	})
}

// addVariables keeps what the image or the user has put in one, even if that is nothing.
func (s system) addVariables(process object) {
	env, _ := process["env"].([]any)
	for _, v := range s.present() {
		v.Path = inside + v.Path
		set := false
		for i, item := range env {
			pair, _ := item.(string)
			if own, ok := strings.CutPrefix(pair, v.Name+"="); ok {
				if set = true; own != "" {
					env[i] = v.Name + "=" + v.Value(own)
				}
			}
		}
		if !set {
			env = append(env, v.Name+"="+v.Value(""))
		}
	}
	process["env"] = env
}
