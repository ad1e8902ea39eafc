#!/usr/bin/env bash
# One client cannot connect, because it is on a list in the server's firewall. Needs nft.
source "$(dirname "$0")/lab.bash"

netdoc --netns server load --listen 5432 --for 1m &>/dev/null &
await_listener tcp 5432
server nft -f - <<'RULES'
table inet filter {
    set blocked {
        type ipv4_addr
        elements = { 10.0.1.2 }
    }
    chain input {
        type filter hook input priority 0
        ip saddr @blocked drop
    }
}
RULES
show server netdoc check 10.0.2.2:5432 --client 10.0.1.2
show server netdoc check 10.0.2.2:5432 --client 10.0.1.3
