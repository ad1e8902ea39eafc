// Who a socket belongs to, and whether its program is waiting for the peer.

#define MS 1000000ULL
#define TCP_OF(socket) ((struct tcp_sock *)(socket))
#define CONNECTION_OF(socket) ((struct inet_connection_sock *)(socket))

INLINE u32 namespace_of(struct sock *socket)
{
    return READ(READ(socket->__sk_common.skc_net.net)->ns.inum);
}

// An accepted socket inherits the backlog of its listener.
INLINE bool is_inbound(struct sock *socket)
{
    return READ(socket->sk_max_ack_backlog) > 0;
}

// The pid is the one in netdoc's PID namespace, or 0 if the process is outside that.
INLINE void name_current_process(struct owner *owner)
{
    enum { DEEPEST_NAMESPACE = 6 };
    struct settings *now = GLOBAL(settings);
    struct task_struct *process = READ(((struct task_struct *)current_task())->group_leader);
    read_kernel(owner->process, sizeof owner->process, &process->comm);
    struct pid *pid = READ(process->thread_pid);
    u32 deepest = READ(pid->level);
    struct upid *number = &pid->numbers[0];
#pragma unroll
    for (u32 level = 0; level < DEEPEST_NAMESPACE; level++) {
        struct upid *at_level = (void *)number + level * sizeof *number;
        if (!now || level > deepest)
            return;
        if (READ(READ(at_level->ns)->ns.inum) == now->pid_namespace) {
            owner->pid = READ(at_level->nr);
            return;
        }
    }
}

// An IPv6 socket that speaks IPv4 has both forms of its addresses.
INLINE void read_address(struct sock *socket, bool is_own, u8 *to, struct key *key)
{
    struct sock_common *common = &socket->__sk_common;
    if (HAS_FIELD(common->skc_v6_daddr) && READ(common->skc_family) == AF_INET6) {
        key->ip_version = 6;
        read_kernel(to, 16, is_own ? &common->skc_v6_rcv_saddr : &common->skc_v6_daddr);
        u32 *words = (u32 *)to;
        if (words[0] || words[1] || words[2] != __builtin_bswap32(0xffff))
            return;
        words[2] = words[3] = 0;
    }
    key->ip_version = 4;
    read_kernel(to, 4, is_own ? &common->skc_rcv_saddr : &common->skc_daddr);
}

INLINE u16 own_port(struct sock *socket)
{
    return __builtin_bswap16(READ(((struct inet_sock *)socket)->inet_sport));
}

INLINE void read_service(struct sock *socket, struct key *key)
{
    key->is_inbound = key->protocol == TCP && is_inbound(socket);
    read_address(socket, key->is_inbound, key->destination, key);
    key->destination_port =
        key->is_inbound ? own_port(socket) : __builtin_bswap16(READ(socket->__sk_common.skc_dport));
}

// `key` has the namespace, the protocol and what happened.
INLINE void count(struct sock *socket, struct key *key, struct owner *owner, u64 wait_ns)
{
    struct tally sample = {.longest_wait_ns = wait_ns};
    read_service(socket, key);
    if (owner) {
        sample.pid = owner->pid;
        __builtin_memcpy(key->process, owner->process, sizeof key->process);
    }
    bool is_success = key->event == CONNECTED || key->event == ACCEPTED;
    if (!(is_success ? add(&successes, key, &sample) : add(&failures, key, &sample)))
        note_uncounted();
}

// Only a socket that connected while netdoc watched has one.
INLINE struct owner *owner_of(struct sock *socket)
{
    return map_lookup(&owners, &socket);
}

INLINE u64 ns_since(u32 jiffy)
{
    struct settings *now = GLOBAL(settings);
    return now ? (u64)((u32)jiffies() - jiffy) * now->jiffy_ns : 0;
}

// A FIN takes one sequence number.
INLINE u32 fins_received(struct sock *socket)
{
    return READ(socket->__sk_common.skc_flags) >> SOCK_DONE_BIT & 1;
}

INLINE u32 unacknowledged_bytes(struct sock *socket)
{
    return READ(TCP_OF(socket)->write_seq) - READ(TCP_OF(socket)->snd_una);
}

// Many programs send a last message that needs no answer, just as the peer closes. These are the
// sizes of PostgreSQL's and MySQL's, of TLS's close_notify for each cipher, and of HTTP/2's GOAWAY.
INLINE bool is_goodbye(u32 bytes)
{
    switch (bytes) {
    case 5: case 17: case 23: case 24: case 31: case 37: case 39: case 53: case 63: case 69: case 85:
        return 1;
    }
    return 0;
}

// How many jiffies after the last data came in, the last data went out.
INLINE int sent_after_received(struct sock *socket)
{
    return READ(TCP_OF(socket)->lsndtime) - READ(CONNECTION_OF(socket)->icsk_ack.lrcvtime);
}

// Whether the last data went out and not in. The clocks are too coarse to order two events in one
// jiffy. But if the peer's last segment was empty, it only acknowledged what was sent.
INLINE bool sent_last(struct sock *socket)
{
    struct tcp_sock *tcp = TCP_OF(socket);
    if (unacknowledged_bytes(socket))
        return 1;
    if (!READ(tcp->data_segs_out) || !READ(tcp->data_segs_in))
        return READ(tcp->data_segs_out) > 0;
    int later = sent_after_received(socket);
    return later ? later > 0 : !fins_received(socket) && READ(tcp->snd_wl1) == READ(tcp->rcv_nxt);
}

// A client that has sent many small messages and got nothing back expects no answers.
INLINE bool is_one_way(u32 segments, u64 bytes, u32 answers)
{
    return !answers && segments > 3 && bytes < segments * 500ULL;
}

// For a server: a client that is still there has sent something, and has got nothing since.
INLINE bool owes_answer(struct sock *socket)
{
    struct tcp_sock *tcp = TCP_OF(socket);
    u32 unread = READ(tcp->rcv_nxt) - READ(tcp->copied_seq);
    return !fins_received(socket) && READ(tcp->data_segs_in) && !is_goodbye(unread) &&
           !sent_last(socket);
}

// For a server: how long the client's last data has had no answer, or 0 if it needs none.
INLINE u64 wait_of_client(struct sock *socket)
{
    struct tcp_sock *tcp = TCP_OF(socket);
    u32 requests = READ(tcp->data_segs_in), answers = READ(tcp->data_segs_out);
    if (!requests || unacknowledged_bytes(socket) || (answers && sent_after_received(socket) >= 0) ||
        is_one_way(requests, READ(tcp->bytes_received), answers))
        return 0;
    return ns_since(READ(CONNECTION_OF(socket)->icsk_ack.lrcvtime)) + 1;
}

// For a server: the last message is the first one, or is too long to be a goodbye or a receipt.
INLINE bool is_request(struct sock *socket)
{
    enum { LONGEST_RECEIPT = 85 };
    struct tcp_sock *tcp = TCP_OF(socket);
    u32 bytes = READ(tcp->rcv_nxt) - READ(tcp->snd_wl1);
    return READ(tcp->data_segs_out) ? bytes > LONGEST_RECEIPT : !is_goodbye(bytes);
}
