#!/usr/bin/env bash
# The client's link loses its carrier for 1.5 s. The probes wait for ARP, and are answered late.
source "$(dirname "$0")/lab.bash"

(sleep 1; router ip link set to-client down; sleep 1.5; router ip link set to-client up) &
show netdoc ping --changes -i 100ms -w 4 10.0.1.1
