package test

import (
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"cohort/test/rig"
)

const (
	// greeting is what readSite serves at every path.
	greeting = "read-by-the-gateway"
	// fetchInJava prints the page at its argument.
	fetchInJava = `class Get { public static void main(String[] args) throws Exception {
		java.net.URI.create(args[0]).toURL().openStream().transferTo(System.out); } }`
)

// readSite starts files.example.com, and returns the rule under which the gateway reads it.
func readSite(u *rig.User) (rig.Upstream, string) {
	site := u.Upstream(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, greeting) }))
	return site, site.Allow("files.example.com") + "paths = ['/**']\n"
}

// The process tier has the host's JDK, whose own roots Cohort cannot change.
func TestClientsWithVariablesOfTheirOwn(t *testing.T) {
	t.Parallel()
	u := rig.NewUser(t)
	site, rule := readSite(u)
	own := string(site.PEM())
	u.Run("up", "--yes", "--backend", "process", u.Project("app", "own.pem", own, "Get.java", fetchInJava, "cohort.toml",
		"[env]\nCURL_CA_BUNDLE = '/workspace/own.pem'\nJAVA_TOOL_OPTIONS = '-Xmx200m'\n"+rule))
	rig.Contains(t, u.Sh("app", `curl -sS --capath /nowhere https://files.example.com/; head -3 "$CURL_CA_BUNDLE"`), greeting+own[:100])
	rig.Equal(t, "the page with no variables", u.Sh("app", "env -i curl -sS https://files.example.com/"), greeting)
	rig.Contains(t, u.Sh("app", "cat ~/.pki/nssdb/pkcs11.txt"), "/etc/cohort/nssdb")

	java, _ := exec.LookPath("javac")
	if java, _ = filepath.EvalSymlinks(java); !strings.HasPrefix(java, "/usr/") {
		t.Skip("the host has no JDK under /usr")
	}
	rig.Contains(t, u.Sh("app", filepath.Dir(java)+"/java Get.java https://files.example.com/ 2>&1"), "-Xmx200m", greeting)
}
