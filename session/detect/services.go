package detect

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"cohort/session/devcontainer"
	"cohort/vm/lazy"
)

// These match in serviceFiles.settings. Only plain names are taken, as they go into commands.
var (
	usesPostgres    = lazy.Compile(`(?m)postgres(ql)?(\+\w+)?://|^(provider|adapter)=postgresql$|^DB_CONNECTION=pgsql$`)
	usesMySQL       = lazy.Compile(`(?m)(mysql2?|mariadb)(\+\w+)?://|^(provider|adapter|DB_CONNECTION)=(mysql2?|mariadb|trilogy)$`)
	databaseURL     = lazy.Compile(`(?m)^([A-Z][A-Z0-9_]{0,40}_URL)=([a-z2]{1,10}(?:\+\w{1,20})?)://(?:(?:(\w[\w-]{0,31})(?::\S*)?|\S*)@)?[^/\s]*(?:/(\w[\w-]{0,31})(?:\?|$))?`)
	databaseSetting = lazy.Compile(`(?m)^([A-Z]+_(?:USER|USERNAME|DB|DATABASE))=(\w[\w-]{0,31})$`)
)

// addServices proposes Debian's packages for the servers that the project's compose and example files name.
func (d *draft) addServices(t *tree, container *devcontainer.Config) {
	found := readServiceFiles(t, path.Dir(container.File))
	text, others := found.settings.String(), found.images
	var hostnames []string
	runs := func(images ...string) bool {
		before := len(others)
		for _, image := range images {
			others, hostnames = slices.DeleteFunc(others, func(other string) bool { return other == image }), appendNew(hostnames, found.namesOf[image]...)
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
	if runs("redis", "valkey") || strings.Contains(text, "redis://") {
		d.addServer("redis-server", "redis-server")
	}
	if runs("memcached") {
		d.addServer("memcached", "memcached")
	}
	if container.HasImage() && len(d.Start) > servers {
		d.Sandbox.Packages = appendNew(d.Sandbox.Packages, "sudo")
	}
	if container.HasImage() && len(hostnames) > 0 { // A devcontainer's settings reach a server by its service's name.
		line := "127.0.0.1 " + strings.Join(slices.Sorted(slices.Values(hostnames)), " ")
		command := "grep -qxF '" + line + "' /etc/hosts || echo '" + line + "' | sudo tee -a /etc/hosts"
		d.Setup, d.Start = slices.Insert(d.Setup, 0, command), slices.Insert(d.Start, 0, command)
	}
	if others = slices.DeleteFunc(others, func(image string) bool { return strings.HasPrefix(path.Base(container.Image)+":", image+":") }); len(others) > 0 {
		d.note("Nothing is set up for these images in the compose files: %.300s. In a VM, add \"docker\" to packages and run `docker compose up` there.", strings.Join(others, ", "))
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
	settings := map[string]string{}
	for _, found := range databaseSetting().FindAllStringSubmatch(text, -1) {
		settings[found[1]] = cmp.Or(settings[found[1]], found[2])
	}
	db := database{variable: "DATABASE_URL", scheme: schemes[0]}
	for _, prefix := range prefixes {
		db.user = cmp.Or(db.user, settings[prefix+"_USER"], settings[prefix+"_USERNAME"])
		db.name = cmp.Or(db.name, settings[prefix+"_DB"], settings[prefix+"_DATABASE"])
	}
	for _, found := range databaseURL().FindAllStringSubmatch(text, -1) {
		if slices.ContainsFunc(schemes, func(scheme string) bool { return strings.HasPrefix(found[2], scheme) }) {
			return database{found[1], found[2], cmp.Or(found[3], db.user), cmp.Or(found[4], db.name)}
		}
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
