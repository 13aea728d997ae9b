package test

import (
	"errors"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"cohort/test/rig"
)

// TestTranscripts runs the command lines that need no VM.
func TestTranscripts(t *testing.T) {
	t.Parallel()
	bin, cache := rig.Bin(t), rig.Cache(t)
	testscript.Run(t, testscript.Params{
		Dir: "transcripts",
		Setup: func(env *testscript.Env) error {
			home := filepath.Join(env.WorkDir, "home")
			env.Setenv("PATH", bin+":"+env.Getenv("PATH"))
			env.Setenv("HOME", filepath.Join(env.WorkDir, "user"))
			env.Setenv("COHORT_HOME", home)
			env.Setenv("COHORT_CACHE", cache)
			env.Defer(func() {
				stop := exec.Command(filepath.Join(bin, "cohort"), "daemon", "stop")
				stop.Env = []string{"COHORT_HOME=" + home, "COHORT_CACHE=" + cache}
				rig.Must(t, stop.Run())
			})
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// `keep NAME PATTERN` sets a variable to the part of the last stdout that matches.
			"keep": func(ts *testscript.TestScript, _ bool, args []string) {
				match := regexp.MustCompile(args[1]).FindString(ts.ReadFile("stdout"))
				if match == "" {
					ts.Fatalf("stdout has no match for %s", args[1])
				}
				ts.Setenv(args[0], match)
			},
			// `exits N PROGRAM ARG…` is exec for a program that must end with that status.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				status := 0
				if err := ts.Exec(args[1], args[2:]...); err != nil {
					exit, ok := errors.AsType[*exec.ExitError](err)
					if !ok {
						ts.Fatalf("%v", err)
					}
					status = exit.ExitCode()
				}
				if strconv.Itoa(status) != args[0] {
					ts.Fatalf("the exit status is %d, not %s", status, args[0])
				}
			},
		},
	})
}
