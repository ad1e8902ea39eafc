#!/usr/bin/env bash
# A nightly job sets up a shaper whose queue is too small for a packet. The recorder keeps the evidence.
source "$(dirname "$0")/lab.bash"

# nightly_job QUEUE_BYTES
nightly_job() {
    tc qdisc add dev eth0 root tbf rate 1gbit burst 64k limit "$1"
    netdoc ping -q -i 2ms -W 100ms -w 1 10.0.2.2 >/dev/null || true
    sleep 1
    tc qdisc del dev eth0 root
    sleep 1
}

export TZ=UTC
cd /run
show netdoc record --dir recording --interval 200ms &
sleep 1
nightly_job 64
show netdoc doctor --from recording

sleep 1
fixed_at=$(date +%T)
nightly_job 640000
show netdoc doctor --from recording --after "$fixed_at"
