#!/usr/bin/env bash
# The router loses its link to the server for a second, and ping says when and why.
source "$(dirname "$0")/lab.bash"

(sleep 1; router ip link set to-server down; sleep 1; router ip link set to-server up) &
show netdoc ping --changes -i 100ms -W 300ms -w 4 10.0.2.2
