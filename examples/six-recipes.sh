#!/usr/bin/env bash
# Each of the six recipes, on a healthy network that netem then slows down.
source "$(dirname "$0")/lab.bash"

show netdoc ping -c 2 -i 200ms 10.0.2.2
show netdoc udp 10.0.2.2 53
show netdoc portcalc --rate 1000
show netdoc drops --interval 200ms

server "$NETDOC_LAB" load --listen 7000 --for 1m >/dev/null 2>&1 &
await_listener tcp 7000
exec 3<>/dev/tcp/10.0.2.2/7000
show netdoc keepalive --idle-timeout 15m --interval 0
show netdoc conns -p

show netdoc netem add --delay 20ms
show netdoc ping -c 2 -i 200ms 10.0.2.2
show netdoc netem del
