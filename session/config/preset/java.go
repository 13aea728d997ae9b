package preset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"html"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"cohort/vm/lazy"
)

// wrapperCopies has patterns below the home folder. Many hosts have these two
// programs only as a project's mvnw or gradlew has downloaded them.
var wrapperCopies = map[string][]string{
	"mvn":    {".m2/wrapper/dists/*/*/bin/mvn", ".m2/wrapper/dists/*/*/*/bin/mvn"},
	"gradle": {".gradle/wrapper/dists/*/*/*/bin/gradle"},
}

const orphanPOM = `<project><modelVersion>4.0.0</modelVersion><artifactId>p</artifactId>
<parent><groupId>cohort</groupId><artifactId>probe</artifactId><version>1</version><relativePath/></parent></project>`

var mavenRepository = lazy.Compile(`Cannot access (\S+) \((\S+)\) in offline mode`)

// askMaven has Maven look for a parent while it is offline. Its complaint names
// the repository, after any mirror, with no plug-in to download.
func askMaven(ctx context.Context, h host) (answer, error) {
	dir, err := folderWith("pom.xml", orphanPOM)
	if err != nil {
		return answer{}, err
	}
	defer os.RemoveAll(dir)
	// Else Maven would take options from a .mvn above, where anyone may write.
	if err := os.Mkdir(filepath.Join(dir, ".mvn"), 0o700); err != nil {
		return answer{}, err
	}
	ask := func(options ...string) ([]string, error) {
		args := []string{"validate", "--batch-mode", "--offline", "--file", dir, "-Dmaven.repo.local=" + filepath.Join(dir, "repository")}
		out, complaint, err := h.run(ctx, "mvn", append(args, options...)...)
		return mavenRepository().FindStringSubmatch(out + complaint), err
	}
	found, err := ask()
	if found == nil {
		return answer{}, cmp.Or(err, errors.New("it names no repository"))
	}
	a := answer{indexes: found[2:], mirrorOf: "central"}
	if found[1] == "central" { // Companies' settings often give their own repository that id.
		none := filepath.Join(dir, ".mvn", "none.xml")
		if err := os.WriteFile(none, []byte("<settings/>"), 0o600); err != nil {
			return answer{}, err
		}
		if standard, _ := ask("--settings", none, "--global-settings", none); slices.Equal(found, standard) {
			a.mirrorOf = ""
		}
	}
	return a, nil
}

// gradleMirror is an init script, since Gradle has no setting for a mirror. It sends each mavenCentral() to one.
const gradleMirror = `def mirror = { it.withType(MavenArtifactRepository).all { r ->
  if (r.url?.toString() == ArtifactRepositoryContainer.MAVEN_CENTRAL_URL) { r.url = "%s"; if (r.hasProperty("allowInsecureProtocol")) r.allowInsecureProtocol = true } } }
settingsEvaluated { mirror(it.pluginManagement.repositories); if (it.hasProperty("dependencyResolutionManagement")) mirror(it.dependencyResolutionManagement.repositories) }
allprojects { mirror(buildscript.repositories); mirror(repositories) }`

// useMavenMirror also serves Gradle. It leaves alone a settings.xml that came with the user's dotfiles.
func useMavenMirror(p *Preset, indexes []*url.URL, a answer) {
	address := strings.NewReplacer("'", "%27", "$", "%24").Replace(indexes[0].String())
	settings := fmt.Sprintf("<settings><mirrors><mirror><id>cohort-mirror</id><mirrorOf>%s</mirrorOf><url>%s</url></mirror></mirrors></settings>",
		a.mirrorOf, html.EscapeString(address))
	p.Setup = []string{
		`f=~/.m2/settings.xml; if [ ! -e "$f" ] || grep -q cohort-mirror "$f"; then mkdir -p ~/.m2 && printf %s '` + settings + `' >"$f"; fi`,
		`mkdir -p ~/.gradle/init.d && printf %s '` + fmt.Sprintf(gradleMirror, address) + `' >~/.gradle/init.d/cohort-mirror.gradle`,
	}
}

// The failure spares Gradle the rest of a build.
const gradleSettings = `pluginManagement.repositories { gradlePluginPortal(); mavenCentral(); google() }
pluginManagement.repositories.each { println "repository ${it.url}" }
throw new GradleException("done")`

var gradleRepository = lazy.Compile(`(?m)^repository (\S+)\s*$`)

// askGradle learns the repositories that a build can name with no URL.
func askGradle(ctx context.Context, h host) (answer, error) {
	dir, err := folderWith("settings.gradle", gradleSettings)
	if err != nil {
		return answer{}, err
	}
	defer os.RemoveAll(dir)
	out, _, err := h.run(ctx, "gradle", "help", "--offline", "--no-daemon", "--quiet", "--project-dir", dir, "--gradle-user-home", filepath.Join(dir, "home"))
	var urls []string
	for _, found := range gradleRepository().FindAllStringSubmatch(out, -1) {
		urls = append(urls, found[1])
	}
	if len(urls) != 3 {
		return answer{}, cmp.Or(err, errors.New("it names no repositories"))
	}
	return answer{indexes: urls[:2], others: urls[2:]}, nil // Few builds need the last.
}

// mavenDownloads asks for a library and for a plug-in of Gradle's, which a portal keeps in different places.
func mavenDownloads(ctx context.Context, p *probe) error {
	for _, file := range []string{"junit/junit/4.13.2/junit-4.13.2.jar", "com/gradle/publish/plugin-publish-plugin/1.2.1/plugin-publish-plugin-1.2.1.jar"} {
		if _, _, err := p.fetch(ctx, http.MethodHead, p.index.JoinPath(file)); err != nil {
			return err
		}
	}
	return nil
}

// folderWith makes a temporary folder with one file. The caller removes it.
func folderWith(name, text string) (string, error) {
	dir, err := os.MkdirTemp("", "cohort-preset-")
	if err != nil {
		return "", err
	}
	if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
		return "", errors.Join(err, os.RemoveAll(dir))
	}
	return dir, nil
}
