#!/usr/bin/env bash
# The router translates 10.0.2.53 to the DNS server. The replies take a direct link to the client, so
# nothing translates them back. Needs nft and dnsmasq.
source "$(dirname "$0")/lab.bash"

server dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/#/ \
    --host-record=db.example.com,10.0.2.2 2>/dev/null &
await_listener udp 53
router nft 'table ip balancer {
    chain requests { type nat hook prerouting priority dstnat; ip daddr 10.0.2.53 dnat to 10.0.2.2; }
}'
ip link add direct up type veth peer name direct netns server
ip addr add 10.0.3.1/24 dev direct
echo 2 >/proc/sys/net/ipv4/conf/direct/rp_filter
printf '%s\n' 'link set direct up' 'addr add 10.0.3.2/24 dev direct' 'route add 10.0.1.2 via 10.0.3.1' | server ip -batch -
server sh -c 'echo 2 >/proc/sys/net/ipv4/conf/eth0/rp_filter'
printf '%s\n' 'nameserver 10.0.2.53' 'options timeout:1 attempts:1' 'search .' >/run/resolv.conf
mount --bind /run/resolv.conf /etc/resolv.conf
show netdoc udp -W 1 10.0.2.53 53
show netdoc dns db.example.com
