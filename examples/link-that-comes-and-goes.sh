#!/usr/bin/env bash
# netem cuts the path to one host for a second at a time, and ping reports each outage.
source "$(dirname "$0")/lab.bash"

echo '10.0.2.2 db' >/run/hosts
mount --bind /run/hosts /etc/hosts
show netdoc netem add --peer db --loss 100% --on 1s --off 1s --for 1m
show netdoc netem show
show netdoc ping --changes -i 100ms -W 300ms -w 3 db
show netdoc netem del
