#!/usr/bin/env bash
# A load test opens a connection for each request, and runs out of local ports. Needs sysctl.
source "$(dirname "$0")/lab.bash"

echo 40000 40399 >/proc/sys/net/ipv4/ip_local_port_range
echo 0 >/proc/sys/net/ipv4/tcp_tw_reuse
server "$NETDOC_LAB" load --listen 7000 --for 1m >/dev/null 2>&1 &
await_listener tcp 7000

show netdoc load 10.0.2.2:7000 --short --rate 100 --for 5s
show netdoc portcalc --rate 100
apply sysctl -w net.ipv4.tcp_tw_reuse=1
show netdoc load 10.0.2.2:7000 --short --rate 100 --for 5s
