// Reads the IP and transport headers of a packet, and nothing after them.

enum { SYN = 0x02, ACK = 0x10, FRAGMENT_HEADER = 44 };

// Fills in the flow and the phase. Returns the length of the payload, or -1 if it is not IP.
INLINE int read_headers_at(u8 *start, struct key *key, struct tally *sample)
{
    u8 ip[20], next[14];
    int length, header_bytes;
    bool has_ports = 1;
    read_kernel(ip, 20, start);
    if (ip[0] >> 4 == 4) {
        header_bytes = (ip[0] & 15) * 4;
        length = (ip[2] << 8 | ip[3]) - header_bytes;
        has_ports = !((ip[6] & 0x1f) | ip[7]);
        key->protocol = ip[9];
        __builtin_memcpy(key->source, ip + 12, 4);
        __builtin_memcpy(key->destination, ip + 16, 4);
    } else if (ip[0] >> 4 == 6) {
        header_bytes = 40;
        length = ip[4] << 8 | ip[5];
        key->protocol = ip[6];
        read_kernel(key->source, 16, start + 8);
        read_kernel(key->destination, 16, start + 24);
        if (key->protocol == FRAGMENT_HEADER) {
            read_kernel(next, 4, start + 40);
            key->protocol = next[0];
            has_ports = !(next[2] | (next[3] & 0xf8));
            header_bytes += 8, length -= 8;
        }
    } else {
        return -1;
    }
    key->ip_version = ip[0] >> 4;
    key->phase = IN_USE;
    if (!has_ports || (key->protocol != TCP && key->protocol != UDP))
        return 0;

    if (key->protocol == TCP) {
        read_kernel(next, 14, start + header_bytes);
        length -= (next[12] >> 4) * 4;
        // The length is 0 in a buffer of more than 64 KiB.
        key->phase = next[13] & SYN ? (next[13] & ACK ? HANDSHAKE_REPLY : HANDSHAKE)
                     : length       ? IN_USE
                                    : IDLE;
    } else {
        read_kernel(next, 4, start + header_bytes);
    }
    u16 from = sample->source_port = next[0] << 8 | next[1];
    u16 to = sample->destination_port = next[2] << 8 | next[3];
    bool from_client = is_client_port(from), to_client = is_client_port(to);
    if (key->phase == HANDSHAKE || key->phase == HANDSHAKE_REPLY) {
        from_client = key->phase == HANDSHAKE;
        to_client = !from_client;
    }
    key->source_port = from_client && !to_client ? 0 : from;
    key->destination_port = to_client && !from_client ? 0 : to;
    return length > 0 ? length : 0;
}

INLINE int read_headers(struct sk_buff *packet, struct key *key, struct tally *sample)
{
    return read_headers_at(READ(packet->head) + READ(packet->network_header), key, sample);
}

// How far the kernel has read past the start of the IP header.
INLINE long bytes_consumed(struct sk_buff *packet)
{
    return READ(packet->data) - READ(packet->head) - READ(packet->network_header);
}

// A raw or packet socket gets a copy of a packet. If it refuses the copy, the packet is not lost.
INLINE bool is_copy_for_raw_socket(struct sk_buff *packet, struct sock *receiver, struct key *key)
{
    u32 reason = key->reason;
    bool is_of_socket = (HAS_ENUM(skb_drop_reason, SKB_DROP_REASON_SOCKET_FILTER) &&
                         reason == ENUM(skb_drop_reason, SKB_DROP_REASON_SOCKET_FILTER)) ||
                        (HAS_ENUM(skb_drop_reason, SKB_DROP_REASON_SOCKET_RCVBUFF) &&
                         reason == ENUM(skb_drop_reason, SKB_DROP_REASON_SOCKET_RCVBUFF));
    if (!is_of_socket || bytes_consumed(packet) <= 0)
        return is_of_socket;
    // A raw socket of IPv6 gets no IP header.
    if (receiver)
        return READ(receiver->sk_type) == SOCK_RAW;
    return key->ip_version == 6 && key->protocol != TCP && READ_BIT(packet, cloned);
}

// Drivers and sockets free packets without a reason after they were delivered. IP does not.
INLINE bool is_lost_without_reason(struct sk_buff *packet, struct key *key)
{
    bool may_be_copy = key->is_inbound && key->protocol != TCP && READ_BIT(packet, cloned);
    return bytes_consumed(packet) == 0 && !may_be_copy;
}

// The kernel has read the 8 bytes of a UDP or ICMP header, so the packet was for this host.
INLINE bool is_delivered(struct sk_buff *packet)
{
    return READ(packet->data) - READ(packet->head) == READ(packet->transport_header) + 8;
}

// 0 if it is no error, or belongs to path MTU discovery.
INLINE u32 errno_of_icmp(u8 protocol, u8 type, u8 code)
{
    if (protocol == ICMP && type == 3)
        return code == 4 ? 0 : code == 3 ? ECONNREFUSED : code ? EHOSTUNREACH : ENETUNREACH;
    if (protocol == ICMPV6 && type == 1)
        return code == 4 ? ECONNREFUSED : code == 3 ? EHOSTUNREACH : code ? EACCES : ENETUNREACH;
    return type == (protocol == ICMP ? 11 : 3) ? EHOSTUNREACH : 0;
}

// Most ICMP errors never reach a UDP socket, so its program only sees that no answer comes.
INLINE void count_icmp_error(struct sk_buff *packet, u8 protocol)
{
    u8 *quoted = READ(packet->data), icmp[2];
    read_kernel(icmp, 2, quoted - 8);
    struct key key = {.event = CONNECT_FAILED, .reason = errno_of_icmp(protocol, icmp[0], icmp[1])};
    struct tally sample = {};
    key.namespace = READ(READ(READ(packet->dev)->nd_net.net)->ns.inum);
    if (!key.reason || !is_watched(key.namespace) || read_headers_at(quoted, &key, &sample) < 0 ||
        key.protocol != UDP)
        return;
    key.source_port = sample.source_port, key.destination_port = sample.destination_port;
    keep_service(&key);
    add_failure(&key, &sample);
}

// Whether connection tracking has seen packets of this flow in both directions.
INLINE bool is_tracked(struct sk_buff *packet)
{
    enum { STATE_BITS = 7, CT_ESTABLISHED = 0, CT_ESTABLISHED_REPLY = 3 };
    if (!HAS_FIELD(packet->_nfct))
        return 0;
    u64 entry = READ(packet->_nfct), state = entry & STATE_BITS;
    return entry > STATE_BITS && (state == CT_ESTABLISHED || state == CT_ESTABLISHED_REPLY);
}
