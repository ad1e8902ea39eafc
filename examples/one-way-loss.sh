#!/usr/bin/env bash
# The path loses UDP in one direction, and a series of probes shows which direction.
source "$(dirname "$0")/lab.bash"

server "$NETDOC_LAB" udp --listen 4789 >/dev/null &
await_listener udp 4789
show router netdoc netem add --dev to-client --loss 20%
show netdoc udp 10.0.2.2:4789 -c 300 -i 5ms
