#!/usr/bin/env bash
# A router drops the segment whose sequence number has wrapped to 0, and craft proves it. Needs nft.
source "$(dirname "$0")/lab.bash"

netdoc --netns server load --listen 7000 >/dev/null &
await_listener tcp 7000
show netdoc craft 10.0.2.2:7000 --isn 4294967292 syn ack send=abc send=def

router nft 'add table inet faulty;
    add chain inet faulty forward { type filter hook forward priority 0; };
    add rule inet faulty forward tcp sequence 0 drop'
show netdoc craft 10.0.2.2:7000 --isn 4294967292 syn ack send=abc send=def
