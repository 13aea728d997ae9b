package preset

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// need skips a test of a package manager that few hosts have.
func need(t *testing.T, program string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		t.Skipf("%s is not installed", program)
	}
}

// runSetup runs what a guest would, in the home folder that the test has set.
func runSetup(t *testing.T, p Preset) {
	t.Helper()
	if out, err := exec.Command("sh", "-ec", strings.Join(p.Setup, "\n")).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

func wantIndex(t *testing.T, name, want string) {
	t.Helper()
	found, err := managers[name].ask(t.Context(), host{env: os.Environ()})
	wantEqual(t, []any{found.indexes, err}, []any{[]string{want}, nil})
}

func TestYarnIsSentToNPMsRegistry(t *testing.T) {
	url, port := index(t, nil)
	path := os.Getenv("PATH")
	t.Setenv("PATH", t.TempDir())
	p := learn(t, image(Registries{NPM: url + "/r/"}), "yarn")
	wantRules(t, p, port, "npm.host.internal:P GET,HEAD /r/** via 127.0.0.1:P")
	inGuest := "http://npm.host.internal:" + port + "/r"
	wantEqual(t, p.Env, map[string]string{"YARN_NPM_REGISTRY_SERVER": inGuest, "YARN_UNSAFE_HTTP_WHITELIST": "npm.host.internal"})

	t.Setenv("PATH", path)
	t.Setenv("HOME", t.TempDir())
	write(t, os.Getenv("HOME")+"/.yarnrc", "registry \"https://old.test\"\nemoji false")
	runSetup(t, p)
	yarnrc, _ := os.ReadFile(os.Getenv("HOME") + "/.yarnrc")
	wantEqual(t, string(yarnrc), "emoji false\nregistry \""+inGuest+"/\"\n")
}

func TestMavenMirror(t *testing.T) {
	need(t, "mvn")
	url, port := index(t, map[string]string{"/m2/junit/junit/4.13.2/junit-4.13.2.jar": "-> https://storage.test/jars/1"})
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("MAVEN_OPTS", "-Duser.home="+home)
	settings := home + "/.m2/settings.xml"
	write(t, settings, "<settings><mirrors><mirror><id>central</id><mirrorOf>*</mirrorOf><url>"+url+"/m2</url></mirror></mirrors></settings>")
	p := learn(t, Learner{}, "maven")
	wantEqual(t, p.Problem, "")
	wantRules(t, p, port, "maven.host.internal:P GET,HEAD /m2/** via 127.0.0.1:P", "storage.test:443 GET,HEAD /jars/**")

	runSetup(t, p)
	wantIndex(t, "maven", url+"/m2") // The user's own file stays.
	wantEqual(t, os.Remove(settings), nil)
	runSetup(t, p)
	wantIndex(t, "maven", "http://maven.host.internal:"+port+"/m2")
}

func TestBundlerMirror(t *testing.T) {
	need(t, "ruby")
	url, port := index(t, nil)
	t.Setenv("HOME", t.TempDir())
	write(t, os.Getenv("HOME")+"/.gemrc", ":sources:\n- "+url+"/gems/\n")
	p := learn(t, Learner{}, "gem")
	wantEqual(t, p.Problem, "")
	wantRules(t, p, port, "gem.host.internal:P GET,HEAD /gems/** via 127.0.0.1:P")
	for name, value := range p.Env {
		t.Setenv(name, value)
	}
	wantIndex(t, "gem", "http://gem.host.internal:"+port+"/gems/")
}

func TestComposerMirror(t *testing.T) {
	need(t, "composer")
	url, port := index(t, nil)
	t.Setenv("COMPOSER_HOME", t.TempDir())
	write(t, os.Getenv("COMPOSER_HOME")+"/config.json", `{"repositories": {"packagist": {"type": "composer", "url": "`+url+`/php"}}}`)
	p := learn(t, Learner{}, "composer")
	wantEqual(t, p.Problem, "")
	wantEqual(t, strings.ReplaceAll(p.Allow[len(p.Allow)-1].String(), port, "P"), "composer.host.internal:P GET,HEAD /php/** via 127.0.0.1:P")
	t.Setenv("COMPOSER_HOME", t.TempDir())
	runSetup(t, p)
	wantIndex(t, "composer", "http://composer.host.internal:"+port+"/php")
}

func TestAWrappersCopyStandsInForAMissingManager(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("PATH", t.TempDir())
	wantEqual(t, fmt.Sprint(Lacks("gem", ""), Lacks("npm", ""), Lacks("github", "")), "cannot learn which registry gem uses: ruby is not installed on the host <nil> <nil>")
	write(t, os.Getenv("HOME")+"/.m2/wrapper/dists/apache-maven-3-bin/x/apache-maven-3/bin/mvn", "")
	wantEqual(t, []bool{Lacks("maven", "") == nil, Lacks("gradle", "") == nil}, []bool{true, false})

	portal, port := index(t, map[string]string{"/m2/com/gradle/publish/plugin-publish-plugin/1.2.1/plugin-publish-plugin-1.2.1.jar": "-> https://files.test/a/b.jar"})
	write(t, os.Getenv("HOME")+"/.gradle/wrapper/dists/gradle-8-bin/x/gradle-8/bin/gradle",
		"#!/bin/sh\nprintf 'repository %s\\n' "+portal+"/m2 "+portal+"/central/ https://public.test/android/; exit 1")
	wantEqual(t, Lacks("gradle", ""), nil)
	wantRules(t, learn(t, Learner{}, "gradle"), port, "gradle.host.internal:P GET,HEAD /m2/** via 127.0.0.1:P", "files.test:443 GET,HEAD /a/**",
		"gradle.host.internal:P GET,HEAD /central/** via 127.0.0.1:P", "public.test:443 GET,HEAD /android/**")
}
