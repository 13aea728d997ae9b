package detect

import (
	"cmp"
	"io/fs"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"cohort/session/devcontainer"
	"cohort/vm/lazy"
)

const maxServiceFiles = 32

var (
	// serviceFiles say what a project runs beside itself. A real .env is never read.
	serviceFiles = lazy.Compile(`^((docker-)?compose[\w.-]*\.ya?ml|\.env\.(example|sample|template|dist)|schema\.prisma|database\.yml)$`)
	serviceImage = lazy.Compile(`(?m)^[ \t-]*image: *["']?(?:\S*/)?([a-z][\w.-]{0,60})`)
	usesPostgres = lazy.Compile(`(?m)^[^#\n]*(postgres(ql)?(\+\w+)?://|provider *= *"postgresql"|adapter: *postgresql|DB_CONNECTION=pgsql)`)
	usesMySQL    = lazy.Compile(`(?m)^[^#\n]*((mysql2?|mariadb)(\+\w+)?://|provider *= *"mysql"|adapter: *(mysql2|trilogy)|DB_CONNECTION=(mysql|mariadb))`)
	usesRedis    = lazy.Compile(`(?m)^[^#\n]*redis://`)
	// Only plain names are taken, as they go into commands.
	plainHostname   = lazy.Compile(`^\w[\w.-]{0,62}$`)
	databaseURL     = lazy.Compile(`(?m)^\s*(?:- |export )?([A-Z][A-Z0-9_]{0,40}_URL) ?[=:] ?["']?([a-z2]{1,10}(?:\+\w{1,20})?)://(\w{1,32})(?::[^@\s]*)?@[^/\s]+/(\w[\w-]{0,31})`)
	databaseSetting = lazy.Compile(`(?m)^[^#\n]*?\b([A-Z]+_(?:USER|USERNAME|DB|DATABASE)) ?[=:] ?["']?(?:\$\{\w+:?-)?(\w[\w-]{0,31})\}?["']?[ \t]*(?:#.*)?$`)
)

// addServices proposes Debian's packages for the servers that the project's compose and example files name.
func (d *draft) addServices(t *tree, container *devcontainer.Config) {
	files := slices.Clone(t.files)
	if folder := path.Dir(container.File); folder != "." {
		entries, _ := fs.ReadDir(t.root.FS(), folder) // The devcontainer was read from there.
		for _, entry := range entries {
			files = append(files, path.Join(folder, entry.Name()))
		}
	}
	files = slices.DeleteFunc(files, func(file string) bool {
		return !serviceFiles().MatchString(path.Base(file)) || strings.Contains(file, "example") && sideFolder().MatchString(file)
	})
	var text string
	var others, hostnames []string
	namesOf := map[string][]string{} // the services that run each image
	for _, file := range files[:min(len(files), maxServiceFiles)] {
		content := t.text(file)
		text += content + "\n"
		for _, found := range serviceImage().FindAllStringSubmatch(content, 100) {
			others = appendNew(others, found[1])
		}
		if container.HasImage() {
			addServiceNames(namesOf, content)
		}
	}
	runs := func(images ...string) bool {
		before := len(others)
		for _, image := range images {
			others, hostnames = slices.DeleteFunc(others, func(other string) bool { return other == image }), appendNew(hostnames, namesOf[image]...)
		}
		return len(others) < before
	}
	servers := len(d.Start)
	if runs("postgres", "postgresql") || usesPostgres().MatchString(text) {
		d.addPostgres(text)
	}
	if runs("mysql", "mysql-server", "mariadb") || usesMySQL().MatchString(text) {
		d.addMySQL(text)
	}
	if runs("redis", "valkey") || usesRedis().MatchString(text) {
		d.addServer("redis-server", "redis-server")
	}
	if runs("memcached") {
		d.addServer("memcached", "memcached")
	}
	if container.HasImage() && len(d.Start) > servers {
		d.Sandbox.Packages = appendNew(d.Sandbox.Packages, "sudo")
	}
	if len(hostnames) > 0 { // A devcontainer's settings reach a server by its service's name.
		line := "127.0.0.1 " + strings.Join(slices.Sorted(slices.Values(hostnames)), " ")
		command := "grep -qxF '" + line + "' /etc/hosts || echo '" + line + "' | sudo tee -a /etc/hosts"
		d.Setup, d.Start = slices.Insert(d.Setup, 0, command), slices.Insert(d.Start, 0, command)
	}
	if others = slices.DeleteFunc(others, func(image string) bool { return strings.HasPrefix(path.Base(container.Image)+":", image+":") }); len(others) > 0 {
		d.note("Nothing is set up for these images in the compose files: %.300s. In a VM, add \"docker\" to packages and run `docker compose up` there.", strings.Join(others, ", "))
	}
}

// addServiceNames adds those of a compose file, by their images.
func addServiceNames(namesOf map[string][]string, text string) {
	var compose struct {
		Services map[string]struct{ Image string }
	}
	_ = yaml.Unmarshal([]byte(text), &compose) // Other files have no services.
	for name, service := range compose.Services {
		if found := serviceImage().FindStringSubmatch("image: " + service.Image); found != nil && plainHostname().MatchString(name) {
			namesOf[found[1]] = append(namesOf[found[1]], name)
		}
	}
}

// addServer puts its commands first in the set-up, since an install may use the server.
func (d *draft) addServer(debianPackage, service string, setup ...string) {
	d.Sandbox.Packages = appendNew(d.Sandbox.Packages, debianPackage)
	d.Setup, d.Start = append(setup, d.Setup...), append(d.Start, "sudo service "+service+" start")
}

// A database is how a project reaches its own.
type database struct{ variable, scheme, user, name string }

// findDatabase prefers a URL whose scheme starts with one of schemes to the settings that start with one of prefixes.
func findDatabase(text string, schemes, prefixes []string) database {
	for _, found := range databaseURL().FindAllStringSubmatch(text, -1) {
		if slices.ContainsFunc(schemes, func(scheme string) bool { return strings.HasPrefix(found[2], scheme) }) {
			return database{found[1], found[2], found[3], found[4]}
		}
	}
	settings := map[string]string{}
	for _, found := range databaseSetting().FindAllStringSubmatch(text, -1) {
		settings[found[1]] = cmp.Or(settings[found[1]], found[2])
	}
	db := database{variable: "DATABASE_URL", scheme: schemes[0]}
	for _, prefix := range prefixes {
		db.user = cmp.Or(db.user, settings[prefix+"_USER"], settings[prefix+"_USERNAME"])
		db.name = cmp.Or(db.name, settings[prefix+"_DB"], settings[prefix+"_DATABASE"])
	}
	return db
}

// announce names db in a variable, unless that has another use.
func (d *draft) announce(db database, what, address string) {
	url := db.scheme + "://" + db.user + "@" + address + "/" + db.name
	if d.Env[db.variable] == "" && !slices.ContainsFunc(d.Registries, func(r *registry) bool { return r.Env == db.variable }) {
		d.Env[db.variable], url = url, "$"+db.variable
	}
	d.note("%s, with an empty database at %s. Add the project's migrations to setup.", what, url)
}

// addPostgres lets in any password, so that none has to be copied: only the sandbox can reach the server.
func (d *draft) addPostgres(text string) {
	db := findDatabase(text, []string{"postgresql", "postgres"}, []string{"POSTGRES", "DB"})
	db.user = cmp.Or(db.user, "postgres")
	db.name = cmp.Or(db.name, db.user)
	commands := []string{"sudo sed -i '/^host/s/scram-sha-256/trust/' /etc/postgresql/*/main/pg_hba.conf && sudo service postgresql restart"}
	// Set-up runs again when it changes, so what exists is left alone.
	if db.user != "postgres" {
		commands = append(commands, "psql -h localhost -U "+db.user+" -c '' postgres || sudo -u postgres createuser --superuser "+db.user)
	}
	if db.name != "postgres" {
		commands = append(commands, "psql -h localhost -U "+db.user+" -c '' "+db.name+" || createdb -h localhost -U "+db.user+" "+db.name)
	}
	d.addServer("postgresql", "postgresql", commands...)
	d.announce(db, "Postgres is Debian's", "localhost:5432")
}

// addMySQL lets in any user with any password, likewise.
func (d *draft) addMySQL(text string) {
	db := findDatabase(text, []string{"mysql", "mariadb"}, []string{"MYSQL", "MARIADB", "DB"})
	db.user, db.name = cmp.Or(db.user, "root"), cmp.Or(db.name, "app")
	d.addServer("mariadb-server", "mariadb",
		`printf '[mysqld]\nskip-grant-tables\n' | sudo tee /etc/mysql/conf.d/cohort.cnf && sudo service mariadb restart`,
		"mariadb -e 'create database if not exists `"+db.name+"`'")
	d.announce(db, "MySQL is played by Debian's MariaDB", "127.0.0.1:3306")
}
