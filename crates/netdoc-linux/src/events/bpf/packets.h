// Reads the IP and transport headers of a packet, and nothing after them.

enum { SYN = 0x02, ACK = 0x10 };

// Fills in the flow and the phase. Returns the length of the payload, or -1 if it is not IP.
INLINE int read_headers(struct sk_buff *packet, struct key *key, struct tally *sample)
{
    u8 *start = READ(packet->head) + READ(packet->network_header), ip[40], next[14];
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
    } else {
        return -1;
    }
    key->ip_version = ip[0] >> 4;
    key->phase = IN_USE;
    struct settings *now = GLOBAL(settings);
    if (!now || !has_ports || (key->protocol != TCP && key->protocol != UDP))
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
    bool from_client = from >= now->lowest_client_port, to_client = to >= now->lowest_client_port;
    if (key->phase == HANDSHAKE || key->phase == HANDSHAKE_REPLY) {
        from_client = key->phase == HANDSHAKE;
        to_client = !from_client;
    }
    key->source_port = from_client && !to_client ? 0 : from;
    key->destination_port = to_client && !from_client ? 0 : to;
    return length > 0 ? length : 0;
}

// How far the kernel has read past the start of the IP header.
INLINE long bytes_consumed(struct sk_buff *packet)
{
    return READ(packet->data) - READ(packet->head) - READ(packet->network_header);
}

// A raw or packet socket gets a copy of a packet. If it refuses the copy, the packet is not lost.
INLINE bool is_copy_for_raw_socket(struct sk_buff *packet, u32 reason)
{
    bool is_of_socket = (HAS_ENUM(skb_drop_reason, SKB_DROP_REASON_SOCKET_FILTER) &&
                         reason == ENUM(skb_drop_reason, SKB_DROP_REASON_SOCKET_FILTER)) ||
                        (HAS_ENUM(skb_drop_reason, SKB_DROP_REASON_SOCKET_RCVBUFF) &&
                         reason == ENUM(skb_drop_reason, SKB_DROP_REASON_SOCKET_RCVBUFF));
    return is_of_socket && bytes_consumed(packet) <= 0;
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
