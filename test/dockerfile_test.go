package test

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cohort/test/rig"
	it "cohort/vm/image/imagetest"
)

// everyInstruction has a %x for the checksum of the page that it adds.
const everyInstruction = `ARG BASE
FROM ${BASE} AS base
USER root
ENV TOOLS=/opt/own
FROM base AS compile
WORKDIR /workspace
COPY src/ .
RUN cat *.c >/tmp/tool && ln -s tool /tmp/link
FROM not.needed.test/image AS unused
FROM base AS dev
ARG FLAVOUR=plain
ENV PATH=$TOOLS:$PATH
WORKDIR /made
COPY --from=compile --chown=app --chmod=750 /tmp/link $TOOLS/tool
COPY . context/
COPY linked/*.c through-link/
COPY <<END document
$FLAVOUR "quoted"
END
COPY --parents --exclude=**/b.c src/*.c parents
COPY --parents **/*.h headers
RUN mkdir -p owned/src
COPY --chown=app . owned
COPY --from=compile /etc/ssl/certs/ca-certificates.crt roots
RUN grep -qF "$(sed -n 2p /etc/cohort/ca.pem)" roots
ADD bundle.tgz bundle
ADD system.tar /
RUN test -c /dev/null && grep -q nameserver /etc/resolv.conf && grep -qF "$(sed -n 2p /etc/cohort/ca.pem)" /etc/ssl/certs/ca-certificates.crt
RUN --mount=type=tmpfs,target=/lent/memory --mount=type=cache,target=cache <<END
#!/bin/awk -f
BEGIN { print "by awk" >"cache/file"; print "" >"/lent/memory/file" }
END
ADD --checksum=sha256:%x https://files.example.com/page page
RUN --mount=target=/lent/all cp /lent/all/src/a.c from-mount; sleep 1000 & echo $! >/tmp/pid
RUN <<END
test ! -e /proc/$(cat /tmp/pid) || exit 1
env >variables; date +%%s >built; cat /proc/sys/kernel/random/uuid >>built
rm /data/one; mv /emptied /renamed; ln from-mount hard
cp /etc/cohort/ca.pem /etc/ssl/certs/ca-certificates.crt
END
USER app
WORKDIR /made/by-app
RUN ["sh", "-c", "echo $(id -un) $HOME $PWD | tee ~/who >who"]
FROM dev AS production
RUN false
`

// newBuildProject returns a project whose Dockerfile uses every instruction, from an image in a private registry.
func newBuildProject(t *testing.T, u *rig.User) (project, base string, registry *it.Registry, site rig.Upstream) {
	registry = it.NewRegistry(t, true)
	u.OwnCache()
	u.Env = append(u.Env, "DOCKER_CONFIG="+registry.Dir)
	site, rule := readSite(u)
	base = registry.Push("small:stable", smallSystem(t, "first"))
	var bundle bytes.Buffer
	zipped := gzip.NewWriter(&bundle)
	_, err := zipped.Write(it.Tar(t, it.File("inner/file", "unpacked")))
	rig.Must(t, err)
	rig.Must(t, zipped.Close())
	system := it.Tar(t, it.Dir("proc"), it.File("dev/null", ""), it.File("etc/resolv.conf", ""), it.File("etc/ssl/certs/ca-certificates.crt", ""))
	project = u.Project("app", "system.tar", string(system), "dev/Dockerfile", fmt.Sprintf(everyInstruction, sha256.Sum256([]byte(greeting))),
		"src/a.c", "a", "src/b.c", "b", "top.h", "", "src/[id]/deep.h", "", "bundle.tgz", bundle.String(), ".env", "KEY=made-up", "notes", "", ".dockerignore", "notes\ncohort.toml\n",
		"cohort.toml", fmt.Sprintf("[env]\nPATH = '/own/bin:${containerEnv:PATH}'\n[build]\ndockerfile = 'dev/Dockerfile'\ntarget = 'dev'\nargs = {BASE = %q, FLAVOUR = 'salty'}\n", base)+
			"[[credential]]\nsecret = 'site'\nenv = 'SITE_TOKEN'\nhosts = ['files.example.com']\n"+rule)
	rig.Must(t, os.Symlink("src", filepath.Join(project, "linked")))
	u.Script(project, "git init -q && git add src && git -c user.name=A -c user.email=a@example.com commit -qm first")
	rig.Equal(t, "the status of setting a secret", u.Pipe("made-up-secret", "secret", "set", "site").Status, 0)
	return project, base, registry, site
}

func checkBuiltImage(t *testing.T, u *rig.User, sandbox string) {
	for script, want := range map[string]string{
		`stat -c '%U %a %F' /opt/own/tool; cat /opt/own/tool`:                "app 750 regular file ab",
		`cd context; find . ! -type d | sort`:                                "./.dockerignore ./bundle.tgz ./dev/Dockerfile ./linked ./src/[id]/deep.h ./src/a.c ./src/b.c ./system.tar ./top.h",
		`ls through-link; cat document bundle/inner/file`:                    `a.c b.c salty "quoted" unpacked`,
		`find parents -type f; cat cache/file`:                               "parents/src/a.c by awk",
		`find headers -type f | sort; stat -c %U owned owned/src`:            "headers/src/[id]/deep.h headers/top.h root app",
		`stat -c '%a %s' page`:                                               fmt.Sprint("600 ", len(greeting)),
		`cat from-mount; stat -c ' %h' hard; ls -d /lent/* /.cohort-b* 2>&-`: "a 2",
		`ls -d /data/* /renamed /emptied 2>&-`:                               "/data/two /renamed",
		`cat by-app/who; cmp by-app/who /home/app/who 2>&1`:                  "app /home/app /made/by-app",
		`grep -e ^FLAVOUR -e ^HOME -e TOKEN -e ^TERM variables | sort`:       "FLAVOUR=salty HOME=/root",
		`echo $TOOLS ${FLAVOUR-unset} $GREETING $PATH; sh -lc 'echo $PATH'`:  "/opt/own unset from the image" + strings.Repeat(" /own/bin:/opt/own:/opt/tools:/bin", 2),
	} {
		got := u.Run("exec", sandbox, "--", "sh", "-c", "cd /made; "+script+"; true")
		rig.Equal(t, script, strings.Join(strings.Fields(got), " "), want)
	}
	read := func(file string) string { return u.Run("exec", sandbox, "--", "cat", file) }
	rig.Equal(t, "the roots, with none of the sandbox that built the image", read("/etc/ssl/certs/ca-certificates.crt"), read("/etc/cohort/ca.pem"))
}

func TestADockerfileIsBuiltInASandbox(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	project, base, registry, site := newBuildProject(t, u)
	dockerfile := filepath.Join(project, "dev", "Dockerfile")
	up := func(name string, flags ...string) rig.Result {
		return u.Try(append([]string{"up", project, "--name", name, "--backend", "container"}, flags...)...)
	}
	built := func(sandbox string) string { return u.Run("exec", sandbox, "--", "cat", "/made/built") }
	u.Steps(
		rig.Step{Name: "the user accepts the image that it starts from", Run: func(t *testing.T) {
			result := up("app", "--yes")
			rig.Contains(t, result.Stdout+result.Stderr, "pull the image "+base, "app is running")
			checkBuiltImage(t, u, "app")
			var sandboxes []struct{ Name string }
			u.JSON(&sandboxes, "ls")
			rig.Equal(t, "the sandboxes that are left", fmt.Sprint(sandboxes), "[{app}]")
		}},
		rig.Step{Name: "it is built again only when what it reads has changed", Run: func(t *testing.T) {
			u.Write(filepath.Join(project, "notes"), "ignored")
			u.Write(filepath.Join(project, "src", "a.c"), "a")
			up("second")
			rig.Equal(t, "the build", built("second"), built("app"))
			text, err := os.ReadFile(dockerfile)
			rig.Must(t, err)
			u.Write(dockerfile, string(text)+"# a comment\n")
			rig.Equal(t, "a warning after a comment", strings.Contains(up("app").Stderr, "cohort reset"), false)
			u.Write(filepath.Join(project, "src", "a.c"), "A")
			u.Run("reset", "second", "--yes")
			rig.Equal(t, "the new tool", u.Run("exec", "second", "--", "cat", "/opt/own/tool"), "Ab")
		}},
		rig.Step{Name: "an edit waits for consent", Run: func(t *testing.T) {
			u.Write(dockerfile, "FROM "+base+" AS dev\nRUN echo edited >/var/tmp/edited\n")
			rig.Contains(t, up("edited").Stderr, `to build dev/Dockerfile: "RUN echo edited >/var/tmp/edited"`, "--yes")
			rig.Contains(t, u.Try("reset", "second", "--yes").Stderr, "has changed since you accepted it", "cohort trust")
			rig.Equal(t, "the sandbox that was not reset", u.Run("exec", "second", "--", "cat", "/opt/own/tool"), "Ab")
			u.Run("trust", project, "--yes")
			u.Run("reset", "second")
			rig.Equal(t, "the edit", u.Run("exec", "second", "--", "cat", "/var/tmp/edited"), "edited")
		}},
		rig.Step{Name: "a failure has the build's own words, and what was denied", Run: func(t *testing.T) {
			u.Write(dockerfile, "FROM "+base+" AS dev\nRUN printf 'own \\033[2Jwords\\n'; wget -q http://model.example.com/file\n")
			rig.Contains(t, up("app", "--yes").Stderr, "not made from dev/Dockerfile as it is now", "cohort reset app")
			u.Write(filepath.Join(u.Home, "agents", "own.toml"), "program = 'sh'\n"+strings.ReplaceAll(site.Allow("model.example.com"), "egress.", ""))
			result := up("failing", "--agent", "own") // whose hosts are not the build's
			rig.Contains(t, result.Stderr, "dev/Dockerfile:2: RUN printf", "status 1", "own \ufffd[2Jwords", "GET model.example.com:80/file: no rule allows this host")
			u.Write(dockerfile, "FROM scratch AS dev\nADD https://denied.example.com/file /\n")
			rig.Contains(t, up("failing", "--yes").Stderr, "dev/Dockerfile:2: ADD", "The build was denied", "denied.example.com")
			u.Write(dockerfile, "FROM "+base+" AS dev\nCOPY .env /\n")
			rig.Contains(t, up("failing", "--yes").Stderr, `there is no ".env" to copy`, "only the files that the sandbox would")
		}},
		rig.Step{Name: "removing the sandbox ends its build", Run: func(t *testing.T) {
			u.Write(dockerfile, "FROM "+base+" AS dev\nRUN echo $((6 * 7)) steps; sleep 1000\n")
			waiting := u.Command("cohort", "up", project, "--yes", "--name", "failing", "--backend", "container")
			rig.Must(t, waiting.Start())
			rig.Eventually(t, func() error {
				if listed := u.Run("ls", "--json"); !strings.Contains(listed, "42 steps") {
					return fmt.Errorf("the build's output is not in %s", listed)
				}
				return nil
			})
			u.Run("rm", "--yes", "failing")
			if err, left := waiting.Wait(), u.Run("ls"); err == nil || strings.Contains(left, "failing") {
				t.Fatalf("up ended with %v, and left\n%s", err, left)
			}
		}},
		rig.Step{Name: "another image waits for consent", Run: func(t *testing.T) {
			private := registry.Push("private:1", smallSystem(t, "private"))
			u.Write(dockerfile, "FROM "+base+" AS dev\nCOPY --from="+private+" /data /stolen\n")
			result := up("greedy")
			rig.Contains(t, result.Stdout+result.Stderr, "pull the image "+private)
			if result.Status == 0 || strings.Contains(u.Run("image", "ls"), private) {
				t.Fatalf("it was pulled unasked: %+v", result)
			}
		}},
	)
}

func TestADevContainerBecomesASandbox(t *testing.T) {
	t.Parallel()
	u, registry := rig.NewUser(t), it.NewRegistry(t, false)
	u.OwnCache()
	u.Env = append(u.Env, "MADE_UP_KEY=precious")
	base := registry.Push("base:1", it.Image(t, v1.Config{Labels: map[string]string{"devcontainer.metadata": `[{"id": "a"}, {"remoteUser": "vscode"}]`}}, it.Tar(t, it.Busybox(t)...)))
	project := u.Project("app", ".devcontainer/Dockerfile", "\ufeffFROM "+base+"\r\nARG WORD\r\nRUN echo $WORD \\\r\n  >/word\r\n", ".devcontainer/devcontainer.json", `{
		"build": {"dockerfile": "Dockerfile", "args": {"WORD": "built"}}, // and a comment
		"initializeCommand": "touch on-the-host",
		"remoteEnv": {"KEY": "${localEnv:MADE_UP_KEY:none}", "BIN": "${containerEnv:HOME}/bin"},
		"postCreateCommand": ["cp", "/word", "${containerWorkspaceFolder}/created"],
	}`)
	result := u.Try("init", project)
	rig.Contains(t, result.Stdout+result.Stderr, "initializeCommand is left out")
	u.Run("up", project, "--yes", "--backend", "container")
	rig.Equal(t, "the sandbox", u.Run("exec", "app", "--", "sh", "-c", "echo $(id -un) $KEY $BIN $(cat created) on-the-*"), "vscode none /home/vscode/bin built on-the-*")

	named := u.Project("named", ".devcontainer.json", `{"image": "`+base+`", "remoteUser": "other", "containerEnv": {"DATA": "/workspaces/named/data"},
		"onCreateCommand": "echo created >$DATA", "postStartCommand": {"a": "echo started >>data"}}`)
	u.Run("init", named)
	u.Run("up", named, "--yes", "--backend", "container")
	rig.Equal(t, "an image, and a user that it lacks", u.Run("exec", "named", "--", "sh", "-c", "echo $(id -un) $(id -gn) $(stat -c %U . ~) $(cat data)"), "other other other other created started")
}
