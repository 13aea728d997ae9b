package dockerfile

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cohort/vm/problem"
)

func plan(text string, args map[string]string) (Plan, error) {
	file, err := Parse([]byte(text), Options{Name: "Dockerfile", Args: args})
	if err != nil {
		return Plan{}, err
	}
	return file.Plan(func(image string) (v1.Config, error) {
		config := v1.Config{Env: []string{"OWN=image's"}, WorkingDir: "/srv"}
		if image == "triggering" {
			config.OnBuild = []string{"RUN triggered"}
		}
		if image == "greedy" {
			config.OnBuild = []string{"COPY --from=private a a"}
		}
		return config, nil
	})
}

// outline has a line for each stage, copy and command.
func outline(p Plan) string {
	var lines []string
	for _, stage := range p.Stages {
		lines = append(lines, stage.Image+":")
		for _, step := range stage.Steps {
			for _, c := range step.Copies {
				if c.Stage != nil {
					c.Sources = append(c.Sources, fmt.Sprint("of ", *c.Stage))
				}
				lines = append(lines, fmt.Sprint(c.Sources, " to ", c.To.Dest))
			}
			if run := step.Run; run != nil {
				lines = append(lines, fmt.Sprintf("%q %s", run.Argv, strings.Replace(strings.Join(run.Env, " "), " PATH="+defaultPath, "", 1)))
			}
		}
	}
	return strings.Join(lines, "\n")
}

func TestPlans(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"an argument is seen only after it is declared, and the project's value wins",
			"ARG G=global GIVEN=default\nFROM a:$GIVEN\nRUN one\nARG G GIVEN=other TARGETARCH NEVER\nRUN [\"two\"]",
			"a:given:\n[\"/bin/sh\" \"-c\" \"one\"] OWN=image's\n[\"two\"] G=global GIVEN=given OWN=image's TARGETARCH=" + runtime.GOARCH},
		{"the later of ARG and ENV wins, until the next stage",
			"FROM a AS one\nARG OWN=argument B=argument\nENV B=later C=$OWN\nRUN [\"x\"]\nFROM one\nRUN [\"y\"]",
			"a:\n[\"x\"] B=later C=argument OWN=argument\n[\"y\"] B=later C=argument OWN=image's"},
		{"a platform has other names",
			"FROM --platform=linux/" + map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH] + " a", "a:"},
		{"no value sees another of its line",
			"FROM a\nENV A=1\nENV A=2 B=$A C=\"${D:-x y}\"\nENV D ${OWN%'?s'}$B\nRUN [\"x\"]",
			"a:\n[\"x\"] A=2 B=1 C=x y D=image1 OWN=image's"},
		{"paths start at the working folder",
			"FROM a\nCOPY a .\nWORKDIR sub\nCOPY a b\nCOPY [\"a b\", \"c\", \"../d\"]",
			"a:\n[a] to /srv/\n[] to /srv/sub/\n[a] to /srv/sub/b\n[a b c] to /srv/d/"},
		{"only the stages that are needed come, each once, before the target",
			"FROM a AS One\nCOPY x /\nFROM unused\nFROM b\nCOPY --from=one x /y\nCOPY --from=0 x /z\nCOPY --from=c x /w",
			"a:\n[x] to /\nc:\nb:\n[x of 0] to /y\n[x of 0] to /z\n[x of 1] to /w"},
		{"the shell, the escape and here-documents",
			"# escape=`\nFROM a\nSHELL [\"bash\", \"-ec\"]\nRUN a `\n# a comment\n b\nRUN cat <<E >x\n$kept\nE\n",
			"a:\n[\"bash\" \"-ec\" \"a  b\"] OWN=image's\n[\"bash\" \"-ec\" \"cat <<E >x\\n$kept\\nE\"] OWN=image's"},
		{"an image's triggers run when it is built on, and a stage's too",
			"FROM triggering AS one\nONBUILD COPY a b\nFROM one\nCOPY --from=triggering c d",
			"triggering:\ntriggering:\n[\"/bin/sh\" \"-c\" \"triggered\"] OWN=image's\n[a] to /srv/b\n[c of 0] to /srv/d"},
	} {
		p, err := plan(c.text, map[string]string{"GIVEN": "given"})
		if got := outline(p); err != nil || got != c.want {
			t.Errorf("%s: got %v and\n%s\nwant\n%s", c.name, err, got, c.want)
		}
	}
}

func TestImagesAreAllThatTheTargetNeeds(t *testing.T) {
	file, err := Parse([]byte("FROM a AS one\nFROM unused\nFROM scratch AS two\nONBUILD COPY --from=e a a\nRUN --mount=from=b,target=/b --mount=type=cache,from=c,target=/c x\n"+
		"FROM two AS target\nCOPY --from=one a a\nCOPY --from=d:1 a a\nFROM later"), Options{Target: "target"})
	if err != nil {
		t.Fatal(err)
	}
	if images, err := file.Images(); fmt.Sprint(images) != "[a b d:1 e]" {
		t.Errorf("got %v and %v", images, err)
	}
}

func TestMistakesHaveALineAndAHint(t *testing.T) {
	var many strings.Builder
	for i := range 10_000 {
		fmt.Fprintf(&many, "COPY --from=image%d a a\n", i)
	}
	for text, want := range map[string]string{
		"# nothing":                        "no instructions",
		"ARG A":                            "has no stage",
		"RUN a":                            `:1: "RUN" comes before the first FROM`,
		"FROM a\n\nRUM b":                  `:3: "RUM" is not an instruction`,
		"FROM a\nCOPY":                     ":2: COPY lacks its arguments",
		"FROM a\nCOPY a":                   ":2: it needs a source and a destination",
		"FROM a\nENV A":                    ":2: ENV must have two arguments",
		"FROM a\nENV A=${B:?\x1b}":         `:2: failed to process`,
		"FROM a\nRUN <<END\n":              ":2: unterminated heredoc",
		"FROM $UNSET":                      `:1: "" is neither`,
		"FROM /etc/saved":                  "is neither a stage nor an image's name",
		"ARG A='cached 00'\nFROM $A":       "is neither a stage nor an image's name",
		"FROM a\nCOPY --from=../x a a":     `:2: "../x" is neither`,
		"FROM greedy":                      `:1: its ONBUILD needs the image "private"`,
		"FROM a AS a\nCOPY --from=a a a":   "needs itself",
		"FROM --platform=linux/s390x a":    "linux/s390x",
		"FROM a\nADD git@a.test:b.git /":   ":2: Cohort cannot build with ADD git@",
		"FROM a\nADD file:///etc/passwd /": ":2: Cohort cannot build with ADD file:",

		"FROM a\nRUN --security=insecure a":                                   "cannot build with RUN --security",
		"FROM a\nRUN --mount=type=secret,id=a,required a":                     "required secret",
		"FROM a\n" + many.String():                                            "more than 32 stages",
		"FROM a\nENV A=ab\n" + strings.Repeat("ENV A=$A$A\n", 60):             "grow too long",
		"FROM a\nENV A=aaaaaaaa\n" + strings.Repeat("ENV A=${A//a/$A}\n", 60): "grow too long",
	} {
		if _, err := plan(text, nil); err == nil || !strings.Contains(err.Error(), want) || problem.HintOf(err) == "" || strings.Contains(err.Error(), "\x1b") {
			t.Errorf("%.60q gave %.300q, want %q and a hint", text, err, want)
		}
	}
}

func FuzzPlan(f *testing.F) {
	f.Add("ARG A=b\nFROM $A AS c\nONBUILD RUN <<E\nx\nE\nFROM c\nENV a=b c=${a/b/d}\nLABEL a b\nADD --chmod=7 <<-E https://a.test/b c\nx\nE\nRUN --mount=from=c,target=a b")
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := plan(text, nil); err != nil && problem.HintOf(err) == "" {
			t.Errorf("%v has no hint", err)
		}
	})
}
