#!/usr/bin/env bash
# Shows a delay arrive and leave, in a throw-away network namespace. Needs no root.
#
#   examples/delay.sh [PATH_TO_NETDOC]
set -euo pipefail
netdoc=${1:-netdoc}

# The namespace lasts as long as this shell, and the machine's own network is never touched.
unshare --user --map-root-user --net --pid --fork --mount-proc bash -euc '
    ip link set lo up
    "$0" netem add --dev lo --delay 20ms
    "$0" ping -c 3 -i 200ms 127.0.0.1    # a round trip crosses lo twice
    "$0" netem del --dev lo
    "$0" ping -c 3 -i 200ms 127.0.0.1
' "$netdoc"
