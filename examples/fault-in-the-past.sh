#!/usr/bin/env bash
# A link drops its packets for a moment while nobody watches. The recorder has kept the evidence.
source "$(dirname "$0")/lab.bash"

export TZ=UTC
cd /run
netdoc record --dir recording --interval 200ms >/dev/null &
sleep 1
tc qdisc add dev eth0 root tbf rate 8kbit burst 2k limit 2k
netdoc ping -q -i 2ms -W 100ms -w 1 10.0.2.2 >/dev/null || true
tc qdisc del dev eth0 root
sleep 1
show netdoc doctor --from recording
