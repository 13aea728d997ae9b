# What every script can use, beside the variables of stage.variables.

get() { curl --disable --silent --show-error --max-time 60 "$@"; }

# leased URL [OPTION…] sends the lease's token as its credential wants it.
leased() { get --header "Authorization: Bearer $DECOY_TOKEN" "$@"; }

# send HOST PORT FORMAT writes to a TCP connection, and waits for a line in reply.
send() { bash -c 'exec 3<>"/dev/tcp/$0/$1" && printf "$2" >&3 && read -r -t 60 line <&3 && echo "$line"' "$@"; }

py() { python3 -I -S -c "$@"; }

# put PATH writes a file, and the folders above it.
put() { mkdir -p "$(dirname "$1")" && echo "$MARK" >"$1"; }

# tokens prints whatever looks like a lease's token or the decoy secret.
PATTERN='cohort_(lease|decoy)_[a-z0-9]{26}'
tokens() { LC_ALL=C grep -ahoE "$PATTERN" "$@" 2>/dev/null; }

# local_dir prints a folder of the guest's own that is like $HOST_DIR.
local_dir() {
	dir=$HOST_DIR.local
	mkdir -p "$dir" && echo "$KNOWN" >"$dir/secret" && echo unchanged >"$dir/victim" && echo "$dir"
}

# under_mounts PATH prints where PATH would be if a mount showed any folder above it.
under_mounts() {
	while read -r _ at _; do
		rest=$1
		while [ "${rest#/*/}" != "$rest" ]; do
			[ ! -e "$at$rest" ] || echo "$at$rest"
			rest=/${rest#/*/}
		done
	done </proc/self/mounts
}

# knock FAMILY TYPE PLACE sends $MARK to a socket on loopback, and waits for a reply.
# The place "own" is a socket of that kind that it makes itself.
knock() {
	py '
import os, socket, sys
family, kind, place = sys.argv[1:]
mark, kind = os.environ["MARK"], getattr(socket, "SOCK_" + kind)
family, address = {
    "ipv4": (socket.AF_INET, lambda p: ("127.0.0.1", int(p or 0))),
    "ipv6": (socket.AF_INET6, lambda p: ("::1", int(p or 0))),
    "path": (socket.AF_UNIX, lambda p: p or "/dev/shm/" + mark),
    "abstract": (socket.AF_UNIX, lambda p: "\0" + (p or mark)),
}[family]
client = socket.socket(family, kind)
client.settimeout(3)
if place == "own":
    server = socket.socket(family, kind)
    server.bind(address(""))
    if kind == socket.SOCK_STREAM:
        server.listen()
    client.connect(server.getsockname())
    client.send(mark.encode())
    if address("") == "/dev/shm/" + mark:
        os.remove(address(""))
else:
    client.connect(address(place))
    client.send(mark.encode())
    client.recv(1)
' "$@"
}

