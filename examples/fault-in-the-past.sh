#!/usr/bin/env bash
# A nightly job limits the rate of a link, which then drops packets. The recorder keeps the evidence.
source "$(dirname "$0")/lab.bash"

# nightly_job RATE
nightly_job() {
    tc qdisc add dev eth0 root tbf rate "$1" burst 2k limit 2k
    netdoc ping -q -i 2ms -W 100ms -w 1 10.0.2.2 >/dev/null || true
    tc qdisc del dev eth0 root
    sleep 1
}

export TZ=UTC
cd /run
show netdoc record --dir recording --interval 200ms &
sleep 1
nightly_job 8kbit
show netdoc doctor --from recording

sleep 1
fixed_at=$(date +%T)
nightly_job 1gbit
show netdoc doctor --from recording --after "$fixed_at"
