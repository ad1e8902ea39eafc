//! The findings that only a packet capture gives.

use crate::finding::Description;

/// Those of `doctor` that a capture gives too.
pub(crate) const SHARED_IDS: [&str; 4] =
    ["connect-timeouts", "connection-refused", "peer-not-acking", "tcp-retransmits"];

pub(crate) static DESCRIPTIONS: [Description; 9] = [
    Description {
        id: "request-unanswered",
        cause: "The server takes a request and never answers it.",
        fires_when: "It acknowledges one and then closes, or is silent for a second or more. It \
                     is info if the capture ends first, since that may be a long poll.",
        remedy: "Look in the server for a crash, a lock or a slow query.",
    },
    Description {
        id: "data-never-arrived",
        cause: "Later data arrives, but the segments before it never do.",
        fires_when: "The receiver's acks stop at a hole for a second or more, up to the end.",
        remedy: "Look for an MTU black hole, or a device that drops those segments.",
    },
    Description {
        id: "handshake-retries",
        cause: "Connections open only after a SYN or a SYN-ACK is sent again, which costs a \
                second or more.",
        fires_when: "A handshake has either of them twice.",
        remedy: "Look for a full accept queue on the server, and then for loss on the path.",
    },
    Description {
        id: "zero-window",
        cause: "One side reads so slowly that its window shuts, and the other must wait.",
        fires_when: "It advertises a window of 0. That is info until the waits add up to 200 ms.",
        remedy: "Find what keeps that program from reading. A larger buffer only helps with \
                 bursts.",
    },
    Description {
        id: "connection-reset",
        cause: "Connections end with a reset.",
        fires_when: "A reset comes before both FINs. It is a warning if a request or data was \
                     still waiting, and else info.",
        remedy: "Look in that side's log for a crash or a timeout. A TTL unlike its other \
                 packets' points to a firewall or balancer.",
    },
    Description {
        id: "duplicate-acks-ignored",
        cause: "The receiver asks for a lost segment, and the sender does not resend it.",
        fires_when: "After three duplicate acks the sender is silent for 150 ms and two round \
                     trips.",
        remedy: "Capture at the sender. If the acks arrive there, check its TCPWqueueTooBig and \
                 TCPSACKDiscard.",
    },
    Description {
        id: "fin-resent",
        cause: "An ack overtakes a FIN, which is then ignored and resent, so closing takes 200 ms \
                or more.",
        fires_when: "A bare ack with the sequence number after the FIN comes before it, and the \
                     FIN comes twice.",
        remedy: "Find what reorders packets of one connection: a bond, several queues, or several \
                 paths.",
    },
    Description {
        id: "nagle-delay",
        cause: "A program writes a message in parts. Nagle's algorithm holds the last until an \
                ack comes, which the peer delays by 40 ms.",
        fires_when: "A short segment is acknowledged 35 to 260 ms late, and the same side goes on \
                     within a millisecond of that. Once is info.",
        remedy: "Set TCP_NODELAY, or write each message with one call.",
    },
    Description {
        id: "throughput-fall",
        cause: "A connection's throughput falls suddenly, and stays down.",
        fires_when: "It drops to a third or less, from then to its end and for at least a second. \
                     It is info if the sender has less to send.",
        remedy: "If the network holds it back, look for a rate limit whose burst allowance ran \
                 out.",
    },
];
