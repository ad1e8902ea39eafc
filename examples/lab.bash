# Sourced by each scenario, which it runs again in temporary namespaces. That needs no root, and the
# machine's own network is never touched. All that a scenario starts ends with it.
#
#   client 10.0.1.2 (eth0) -- (to-client) router (to-server) -- (eth0) 10.0.2.2 server
#
# A scenario runs on the client. Its one argument is the netdoc to use, if that is not on the path.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

if [ "$$" != 1 ] || [ -z "${NETDOC_LAB:-}" ]; then
    NETDOC_LAB=$(command -v "${1:-netdoc}") || { echo "usage: $0 [PATH_TO_NETDOC]" >&2; exit 2; }
    NETDOC_LAB=$(realpath "$NETDOC_LAB")
    export NETDOC_LAB
    exec unshare --user --map-root-user --net --pid --kill-child --mount-proc bash "$0"
fi
trap 'exit 130' INT TERM

router() { ip netns exec router "$@"; }
server() { ip netns exec server "$@"; }
netdoc() { "$NETDOC_LAB" "$@"; }

# show [router|server] netdoc ARGUMENT...: prints the command and runs it. A probe that fails is no error here.
show() {
    local host=client
    [ "$1" = netdoc ] || { host=$1; shift; }
    printf '\n%s$ %s\n' "$host" "$*"
    shift
    [ "$host" = client ] || set -- --netns "$host" "$@"
    netdoc "$@" || [ $? = 1 ]
}

# apply COMMAND...: prints a command that fixes the fault, and runs it on the client.
apply() {
    local word line=
    for word in "$@"; do
        if [[ $word == *' '* ]]; then line+=" '$word'"; else line+=" $word"; fi
    done
    printf '\nclient$%s\n' "$line"
    "$@"
}

# await_listener tcp|udp PORT
await_listener() {
    until [ -n "$(server ss -Hln "--$1" "sport = :$2")" ]; do sleep 0.05; done
}

mount -t tmpfs tmpfs /run
ip netns add router
ip netns add server
ip link add eth0 type veth peer name to-client netns router
router ip link add to-server type veth peer name eth0 netns server
router sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
printf '%s\n' 'link set lo up' 'link set to-client up' 'link set to-server up' \
    'addr add 10.0.1.1/24 dev to-client' 'addr add 10.0.2.1/24 dev to-server' | router ip -batch -
end() { printf '%s\n' 'link set lo up' 'link set eth0 up' "addr add $1.2/24 dev eth0" "route add default via $1.1"; }
end 10.0.1 | ip -batch -
end 10.0.2 | server ip -batch -
