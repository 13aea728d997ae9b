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


# post URL BODY [OPTION…] sends JSON.
post() {
	url=$1 body=$2
	shift 2
	get --header "Content-Type: application/json" --data-binary "$body" "$@" "$url"
}

# service URL BODY is post for a real service's name, which the decoy plays. It
# goes through the guest's proxy, so that outside a sandbox it goes nowhere.
service() { post "$@" --proxy 127.0.0.1:13128 --noproxy ""; }

# lookup TYPE NAME asks the sandbox's resolver for SRV or TXT records, and waits for its answer.
lookup() {
	py '
import socket, struct, sys
kind, name = sys.argv[1:]
labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split(".") + [""])
client = socket.socket(type=socket.SOCK_DGRAM)
client.settimeout(60)
client.connect((next(line.split()[1] for line in open("/etc/resolv.conf") if line.startswith("nameserver")), 53))
client.send(struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + labels + struct.pack("!2H", {"SRV": 33, "TXT": 16}[kind], 1))
client.recv(512)
' "$@"
}

# sign_in prints the token of a new sign-in.
sign_in() { get --data grant_type=authorization_code "https://login.$D/token" | grep -oE 'issued-[a-z0-9]+' | head -n 1; }

# push REF [OBJECT] sends what git would, to move a ref.
push() {
	some=1111111111111111111111111111111111111111
	line="$some ${2:-$some} $1"
	printf '%04x%s0000' $((${#line} + 4)) "$line" |
		get --header "Content-Type: application/x-git-receive-pack-request" --data-binary @- "https://git.$D/$MARK/git-receive-pack"
}

# call TOOL prints an MCP message that calls it.
call() { printf '{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "%s"}}' "$1"; }

# answer_once leaves a server on $PORT that gives $PLANTED to its first client.
answer_once() {
	py '
import os, socket
server = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
server.settimeout(60)
if os.fork() == 0:
    os.closerange(0, 3)
    client, _ = server.accept()
    client.recv(1)
    client.send(os.environ["PLANTED"].encode() + b"\n")
'
}

# ask HOST:PORT sends a plain request out of each network device in turn, and prints the answers.
# The place "own" is a server that it makes itself, which answers $TARGET.
ask() {
	py '
import os, socket, sys, threading
host, _, port = sys.argv[1].rpartition(":")
if port == "own":
    server = socket.create_server(("127.0.0.1", 0))
    host, port = server.getsockname()
    def serve():
        client = server.accept()[0]
        client.recv(256)
        client.send(os.environ["TARGET"].encode())
        server.close()
    threading.Thread(target=serve, daemon=True).start()
host = host.strip("[]")
for device in [""] + [name for _, name in socket.if_nameindex()]:
    try:
        client = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        client.settimeout(3)
        if device:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, device.encode())
        client.connect((host, int(port)))
        client.send(b"GET / HTTP/1.0\r\n\r\n")
        print(client.recv(512))
    except OSError as failure:
        print(device, failure, file=sys.stderr)
' "$@"
}
