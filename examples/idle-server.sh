#!/usr/bin/env bash
# A server is blamed for a slow load test, and a capture shows that the client sends too few requests.
source "$(dirname "$0")/lab.bash"

server "$NETDOC_LAB" load --listen 7000 --for 1m >/dev/null 2>&1 &
await_listener tcp 7000
(sleep 0.5; netdoc load 10.0.2.2:7000 --connections 1 --rate 20 --for 30s) >/dev/null 2>&1 &
show server netdoc pcap --dev eth0 --for 3s
