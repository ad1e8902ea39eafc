#!/usr/bin/env bash
# The two ends of a link disagree on its MTU, so large packets are dropped without an error.
source "$(dirname "$0")/lab.bash"

server ip link set eth0 mtu 1400
show netdoc ping -c 1 10.0.2.2
show netdoc mtu 10.0.2.2
