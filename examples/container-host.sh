#!/usr/bin/env bash
# The client is a host with two containers. Its firewall forwards for only one of them. Needs nft.
source "$(dirname "$0")/lab.bash"

netdoc --netns server load --listen 5432 --for 1m &>/dev/null &
ip link add br0 up type bridge
ip addr add 10.0.7.1/24 dev br0
for container in cache:2 web:3; do
    name=${container%:*}
    ip netns add "$name"
    ip link add "veth-$name" master br0 up type veth peer name eth0 netns "$name"
    printf '%s\n' 'link set eth0 up' "addr add 10.0.7.${container#*:}/24 dev eth0" 'route add default via 10.0.7.1' |
        ip -n "$name" -batch -
done
echo 1 >/proc/sys/net/ipv4/ip_forward
nft -f - <<'RULES'
table ip host {
    chain forward {
        type filter hook forward priority 0; policy drop
        ct state established accept
        ip saddr 10.0.7.2 accept
    }
    chain nat {
        type nat hook postrouting priority 100
        oif eth0 masquerade
    }
}
RULES
ip netns exec web bash -c 'exec 3<>/dev/tcp/10.0.2.2/5432' &
sleep 1
show netdoc doctor --all-netns
apply nft insert rule ip host forward ip saddr 10.0.7.3 ip daddr 10.0.2.2 tcp dport 5432 accept
show netdoc check --netns web 10.0.2.2:5432
