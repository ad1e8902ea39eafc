#!/usr/bin/env bash
# Both sides close at once, and the client's last ACK overtakes its FIN. What does the server do with that FIN?
source "$(dirname "$0")/lab.bash"

# The server would otherwise send its FIN again after 200 ms.
server ip route replace default via 10.0.2.1 rto_min 5s
# This server closes as soon as it has accepted.
server perl -MIO::Socket::INET -e 'close IO::Socket::INET->new(LocalPort => 80, Listen => 1)->accept' &
await_listener tcp 80
# With ack=-1 the FIN does not cover the server's FIN, as if it had left before that arrived.
show netdoc craft 10.0.2.2:80 --isn 1000 syn ack wait=1s fin ack=-1 hold ack release
