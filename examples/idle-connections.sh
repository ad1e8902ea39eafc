#!/usr/bin/env bash
# A firewall forgets connections that are idle for 4 s, so a client's next query hangs.
# Needs nft, sysctl and perl.
source "$(dirname "$0")/lab.bash"

server "$NETDOC_LAB" load --listen 5432 --for 1m >/dev/null 2>&1 &
await_listener tcp 5432
router nft -f - <<'RULES'
table ip firewall {
    chain forward {
        type filter hook forward priority 0
        ct state invalid drop
    }
}
RULES
router sysctl -qw net.netfilter.nf_conntrack_tcp_timeout_established=4 net.netfilter.nf_conntrack_tcp_loose=0

# start_client 0|1: connects with TCP keepalive off or on, stays idle for 6 s, and sends one query.
start_client() {
    perl -MIO::Socket::INET -MIO::Select -e '
        $0 = "shop-api";
        my $database = IO::Socket::INET->new("10.0.2.2:5432") or die $!;
        $database->sockopt(SO_KEEPALIVE, 0 + $ARGV[0]);
        sleep 6;
        print $database "query";
        print "\nshop-api: the query ", IO::Select->new($database)->can_read(2) ? "was answered\n" : "timed out\n";
        setsockopt $database, SOL_SOCKET, SO_LINGER, pack "ii", 1, 0' "$1" &
    until [ -n "$(ss -Htn state established)" ]; do sleep 0.05; done
}

show netdoc keepalive --measure 10.0.2.2:5432 --for 5s
start_client 0
show netdoc keepalive --idle-timeout 4s
wait $!
apply sysctl -w net.ipv4.tcp_keepalive_time=1 net.ipv4.tcp_keepalive_intvl=1
start_client 1
show netdoc keepalive --idle-timeout 4s
wait $!
