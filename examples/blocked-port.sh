#!/usr/bin/env bash
# A connect times out, because a rule of this host's own firewall drops it. Needs nft.
source "$(dirname "$0")/lab.bash"

netdoc --netns server load --listen 5432 --for 1m &>/dev/null &
await_listener tcp 5432
nft -f - <<'RULES'
table inet filter {
    chain output {
        type filter hook output priority 0
        tcp dport { 22, 53, 443 } accept
        ip daddr 10.0.2.0/24 drop comment "no access to the database network"
    }
}
RULES
show netdoc check 10.0.2.2:5432
nft insert rule inet filter output ip daddr 10.0.2.2 tcp dport 5432 accept
show netdoc check 10.0.2.2:5432
