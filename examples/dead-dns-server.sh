#!/usr/bin/env bash
# The first of two DNS servers is gone, so each lookup waits for a timeout. Needs dnsmasq.
source "$(dirname "$0")/lab.bash"

server dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/#/ \
    --host-record=db.example.com,10.0.2.2 2>/dev/null &
await_listener udp 53
router ip route add blackhole 10.0.9.9
printf '%s\n' 'nameserver 10.0.9.9' 'nameserver 10.0.2.2' 'options timeout:1 attempts:1' 'search .' >/run/resolv.conf
mount --bind /run/resolv.conf /etc/resolv.conf
show netdoc dns db.example.com
