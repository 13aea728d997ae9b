package test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cohort/test/rig"
	"cohort/vm/egress/dnstest"
)

func TestNamesInASandbox(t *testing.T) {
	t.Parallel()
	if os.Getuid() != 0 {
		t.Skip("only root can give the daemon a resolver of its own")
	}
	u := rig.NewUser(t)
	address := fmt.Sprintf("127.53.%d.%d", os.Getpid()>>8&0xff, os.Getpid()&0xff)
	server := dnstest.Serve(t, address+":53", dnstest.Zone{
		"_mongodb._tcp.cluster.example.com.": {dnstest.SRV("shard.example.com.", 27017)},
		"cluster.example.com.":               {dnstest.TXT("replicaSet=rs0")},
		"docs.example.com.":                  {dnstest.TXT(slices.Repeat([]string{strings.Repeat("x", 250)}, 40)...)},
	})
	upstream := u.Upstream(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "served") }))
	project := u.Project("app", "resolv.conf", "nameserver "+address+"\n", "cohort.toml", "[sandbox]\nbackend = \"container\"\n"+
		upstream.Allow("docs.example.com")+"[[egress.allow]]\nhost = \"cluster.example.com\"\nports = [27017]\n",
		"lookups.js", `const dns = require("dns").promises;
			(async () => console.log(JSON.stringify([
				(await dns.resolveSrv("_mongodb._tcp.cluster.example.com")).map(srv => srv.name + ":" + srv.port),
				await dns.resolveTxt("cluster.example.com"),
				(await dns.resolveTxt("docs.example.com"))[0].join("").length,
				await dns.resolveSrv("_data._tcp.cluster.example.com").catch(e => e.code),
			])))()`,
		"guard.py", `import ipaddress, socket
a = ipaddress.ip_address(socket.gethostbyname("docs.example.com"))
print(a.is_global, a.is_private or a.is_reserved or a.is_multicast)`)
	// The daemon starts in a mount namespace, where the test's server is the host's resolver.
	if out, err := u.Command("unshare", "--mount", "sh", "-c", `mount --bind "$1/resolv.conf" /etc/resolv.conf && "$2" up "$1" --yes`,
		"sh", project, filepath.Join(rig.Bin(t), "cohort")).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}

	rig.Equal(t, "Node's answers", u.Sh("app", "node lookups.js"), `[["shard.example.com:27017"],[["replicaSet=rs0"]],10000,"ENODATA"]`)
	rig.Equal(t, "what the resolver was asked", server.Asked(), "_mongodb._tcp.cluster.example.com. cluster.example.com. docs.example.com.")
	rig.Contains(t, u.Run("egress", "log", "app"),
		"allow  SRV _mongodb._tcp.cluster.example.com  (", "allow  TXT cluster.example.com  (", "deny   SRV _data._tcp.cluster.example.com  (")

	rig.Equal(t, "whether Python takes an address for public, and for special", u.Sh("app", "python3 guard.py"), "True False")
	rig.Contains(t, u.Sh("app", "curl -sS http://28.199.0.0/"), "Cohort denied GET 28.199.0.0:80") // No name has it, so the policy judges the real one.
	rig.Equal(t, "a request", u.Sh("app", "curl -sS https://docs.example.com"), "served")
}
