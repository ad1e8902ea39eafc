//! The findings of `netdoc dns`, in the order of their checks.

use crate::finding::Description;

pub(crate) static DESCRIPTIONS: [Description; 8] = [
    Description {
        id: "dns-not-consulted",
        cause: "Programs never ask DNS for this name, though nslookup and dig do.",
        fires_when: "Programs do not get DNS's answer, and the hosts line of nsswitch.conf lacks \
                     dns or ends the lookup before it, as mDNS does for .local.",
        remedy: "Put dns on that line, ahead of any [NOTFOUND=return].",
    },
    Description {
        id: "hosts-override",
        cause: "The hosts file gives programs another address than DNS has.",
        fires_when: "Programs get the address of a line in /etc/hosts, and a server answers with \
                     others.",
        remedy: "Remove or correct the line.",
    },
    Description {
        id: "dns-server-down",
        cause: "A configured DNS server does not work.",
        fires_when: "It is silent, unreachable or closed, answers only REFUSED or SERVFAIL, or \
                     answers after the resolver's timeout.",
        remedy: "Repair it or take it out of resolv.conf. A silent first server costs every \
                 lookup its timeout.",
    },
    Description {
        id: "slow-search-list",
        cause: "The resolver tries names that do not exist before the one that does.",
        fires_when: "Two or more fail first, or one before a name that was complete as typed. It \
                     is a warning once they take 50 ms.",
        remedy: "End the name with a dot, lower ndots, or shorten the search list.",
    },
    Description {
        id: "dns-servers-disagree",
        cause: "One configured server knows the name and another denies it.",
        fires_when: "One answers with addresses and another with NXDOMAIN or none. The resolver \
                     takes a denial as final.",
        remedy: "List only servers that give the same answers, or route by domain with a local \
                 forwarder.",
    },
    Description {
        id: "resolv-conf-ignored",
        cause: "A line of resolv.conf has no effect on programs, though nslookup and dig may \
                accept it.",
        fires_when: "glibc skips it: a carriage return, a leading blank, a port, a fourth server.",
        remedy: "Correct the line.",
    },
    Description {
        id: "dns-query-dropped",
        cause: "A server answers, but one kind of question never gets through.",
        fires_when: "It answers only one of A and AAAA, or an answer too long for UDP cannot be \
                     fetched over TCP.",
        remedy: "Let both kinds, and TCP port 53, through the firewall.",
    },
    Description {
        id: "search-list-broken",
        cause: "A failure for one domain of the search list ends the lookup before the name that \
                exists.",
        fires_when: "Programs fail, a later name on the list has an address, and an earlier one \
                     is refused or unanswered.",
        remedy: "Take that domain off the search line, or put it last.",
    },
];
