package config

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"cohort/vm/lazy"
)

const maxServiceFiles = 32

var (
	// serviceFiles say what a project runs beside itself. A real .env is never read.
	serviceFiles = lazy.Compile(`^((docker-)?compose[\w.-]*\.ya?ml|\.env\.(example|sample|template)|schema\.prisma)$`)
	usesPostgres = lazy.Compile(`(?m)^[^#\n]*(image: *["']?(\S*/)?postgres(ql)?\b|postgres(ql)?(\+\w+)?://|provider *= *"postgresql")`)
	usesRedis    = lazy.Compile(`(?m)^[^#\n]*(image: *["']?(\S*/)?redis\b|redis://)`)
	// Only plain names are taken, as they go into commands.
	postgresURL     = lazy.Compile(`(?m)^\s*(?:- |export )?([A-Z][A-Z0-9_]{0,40}) ?[=:] ?["']?(postgres(?:ql)?(?:\+\w{1,20})?)://(\w{1,32})(?::[^@\s]*)?@[^/\s]+/(\w[\w-]{0,31})`)
	postgresSetting = lazy.Compile(`(?m)POSTGRES_(USER|DB) ?[=:] ?["']?(\w[\w-]{0,31})["']?\s*$`)
)

// addServices proposes Debian's packages for the servers that the project's compose and example files name.
func (d *draft) addServices(t tree) {
	files := slices.DeleteFunc(slices.Clone(t.files), func(file string) bool { return !serviceFiles().MatchString(filepath.Base(file)) })
	text := strings.Join(mapped(files[:min(len(files), maxServiceFiles)], t.text), "\n")
	if usesPostgres().MatchString(text) {
		d.addPostgres(text)
	}
	if usesRedis().MatchString(text) {
		d.Packages, d.Start = append(d.Packages, "redis-server"), append(d.Start, "sudo service redis-server start")
	}
}

// addPostgres lets in any password, so that none has to be copied: only the sandbox can reach the server.
func (d *draft) addPostgres(text string) {
	const start = "sudo service postgresql start"
	variable, scheme, settings := "DATABASE_URL", "postgresql", map[string]string{}
	for _, found := range postgresSetting().FindAllStringSubmatch(text, -1) {
		settings[found[1]] = cmp.Or(settings[found[1]], found[2])
	}
	if found := postgresURL().FindStringSubmatch(text); found != nil && strings.HasSuffix(found[1], "_URL") {
		variable, scheme, settings["USER"], settings["DB"] = found[1], found[2], found[3], found[4]
	}
	user := cmp.Or(settings["USER"], "postgres")
	database := cmp.Or(settings["DB"], user)
	commands := []string{"sudo sed -i '/^host/s/scram-sha-256/trust/' /etc/postgresql/*/main/pg_hba.conf && sudo service postgresql restart"}
	// Set-up runs again when it changes, so what exists is left alone.
	if user != "postgres" {
		commands = append(commands, "psql -h localhost -U "+user+" -c '' postgres || sudo -u postgres createuser --superuser "+user)
	}
	if database != "postgres" {
		commands = append(commands, "psql -h localhost -U "+user+" -c '' "+database+" || createdb -h localhost -U "+user+" "+database)
	}
	d.Packages, d.Setup, d.Start = append(d.Packages, "postgresql"), append(commands, d.Setup...), append(d.Start, start)
	if !slices.ContainsFunc(d.Registries, func(r *npmRegistry) bool { return r.Env == variable }) {
		d.Env[variable] = scheme + "://" + user + "@localhost:5432/" + database
	}
	d.note("Postgres is Debian's, with an empty database at $%s. Add the project's migrations to setup.", variable)
}
