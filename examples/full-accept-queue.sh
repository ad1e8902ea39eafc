#!/usr/bin/env bash
# A server stops accepting while clients keep coming, and doctor names it.
source "$(dirname "$0")/lab.bash"

server sh -c 'echo 4 >/proc/sys/net/core/somaxconn'
setsid ip netns exec server "$NETDOC_LAB" load --listen 7000 --for 1m >/dev/null 2>&1 &
await_listener tcp 7000
kill -STOP -- "-$!"

netdoc ping --tcp 7000 -i 20ms -w 30 10.0.2.2 >/dev/null &
netdoc load 10.0.2.2:7000 --connections 20 --idle --for 30s >/dev/null 2>&1 &
until [ "$(server ss -Hltn | awk '{print $2}')" -gt 4 ]; do sleep 0.05; done
show server netdoc doctor
