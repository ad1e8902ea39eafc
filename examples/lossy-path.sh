#!/usr/bin/env bash
# The router limits its ICMP answers, which looks like loss and is none. Then the server's link really loses packets.
source "$(dirname "$0")/lab.bash"

show netdoc path -n -c 20 -i 20ms 10.0.2.2
router sh -c 'echo 0 >/proc/sys/net/ipv4/icmp_ratelimit'
server nft 'add table ip lab; add chain ip lab in { type filter hook input priority 0; }; add rule ip lab in numgen inc mod 4 0 drop'
show netdoc path -n --tcp 80 -c 50 -i 20ms 10.0.2.2
