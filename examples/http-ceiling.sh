#!/usr/bin/env bash
# A web server needs 100 ms for a request and handles one at a time. load finds that out.
source "$(dirname "$0")/lab.bash"

server perl -MIO::Socket::INET -e '
    my $listener = IO::Socket::INET->new(LocalPort => 80, Listen => 100);
    while (my $client = $listener->accept) {
        sysread $client, my $request, 4096 or next;
        select undef, undef, undef, 0.1;
        print $client "HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok";
    }' &
await_listener tcp 80
show netdoc load http://10.0.2.2/ --steps 1,2,4 --for 3s
