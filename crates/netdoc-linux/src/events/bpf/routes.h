// Connects and datagrams that fail before there is a packet to drop.

MAP(in_softirq, PER_CPU_ARRAY, u32, u32, 1);

INLINE int note_softirq(bool has_begun)
{
    u32 *is_running = GLOBAL(in_softirq);
    if (is_running)
        *is_running = has_begun;
    return 0;
}

// In a softirq, the current task is any one, and may be of another namespace.
INLINE bool is_in_system_call(void)
{
    u32 *is_in_softirq = GLOBAL(in_softirq);
    struct task_struct *task = (void *)current_task();
    return is_in_softirq && !*is_in_softirq && !(READ(task->flags) & PF_KTHREAD);
}

INLINE u32 namespace_of_task(void)
{
    struct task_struct *task = (void *)current_task();
    return READ(READ(READ(task->nsproxy)->net_ns)->ns.inum);
}

// Keeping the lookups that work is costly, so it begins only after a failure that needed one.
INLINE bool needs_lookups(void)
{
    struct state *shared = GLOBAL(state);
    return shared && shared->needs_lookups;
}

INLINE struct lookup *last_lookup(u8 protocol)
{
    u64 thread = current_task();
    struct lookup *last = map_lookup(&lookups, &thread);
    if (last && last->protocol == protocol && monotonic_ns() - last->at_ns < 100 * MS)
        return last;
    struct state *shared = GLOBAL(state);
    if (shared)
        shared->needs_lookups = 1;
    return 0;
}

// `key` has the namespace, the protocol and what happened.
INLINE void count_lookup(struct lookup *lookup, struct key *key)
{
    struct owner owner = {};
    name_current_process(&owner);
    __builtin_memcpy(key->process, owner.process, sizeof key->process);
    __builtin_memcpy(key->source, lookup->source, 16);
    __builtin_memcpy(key->destination, lookup->destination, 16);
    key->source_port = lookup->source_port, key->destination_port = lookup->destination_port;
    key->ip_version = lookup->ip_version;
    keep_service(key);
    struct tally sample = {.pid = owner.pid};
    add_failure(key, &sample);
}

// `lookup` has the addresses and the error.
INLINE void note_lookup(struct lookup *lookup, struct flowi_common *flow,
                        union flowi_uli *ends)
{
    struct task_struct *task = (void *)current_task();
    struct key key = {.event = CONNECT_FAILED, .phase = ROUTING, .reason = lookup->error};
    key.protocol = lookup->protocol = READ(flow->flowic_proto);
    key.namespace = namespace_of_task();
    lookup->source_port = __builtin_bswap16(READ(ends->ports.sport));
    lookup->destination_port = __builtin_bswap16(READ(ends->ports.dport));
    // Without a port it is only a question, such as that of `ip route get`.
    if (READ(flow->flowic_iif) != LOOPBACK_INDEX || !lookup->destination_port ||
        (key.protocol != TCP && key.protocol != UDP) || !is_watched(key.namespace) ||
        !is_in_system_call())
        return;
    lookup->at_ns = monotonic_ns();
    map_update(&lookups, &task, lookup, 0);
    // A connect of TCP is counted when its socket closes.
    if (key.protocol == TCP)
        key.phase = IN_USE;
    if (lookup->error && (key.protocol == UDP || lookup->source_port))
        count_lookup(lookup, &key);
}

// For a TCP socket that closes without having sent anything. `key` has its namespace.
INLINE void count_unrouted_connect(struct sock *socket, struct key *key)
{
    struct flowi4 *flow = &((struct inet_sock *)socket)->cork.fl.u.ip4;
    struct lookup wanted = {};
    read_address(socket, 0, wanted.destination, key);
    wanted.ip_version = key->ip_version;
    u64 *words = (u64 *)wanted.destination;
    if (key->ip_version == 4 && READ(flow->__fl_common.flowic_proto) == TCP) {
        read_kernel(wanted.destination, 4, &flow->daddr);
        wanted.destination_port = __builtin_bswap16(READ(flow->uli.ports.dport));
    }
    if (!words[0] && !words[1])
        return;
    struct lookup *last = last_lookup(TCP);
    u64 *looked_for = last ? (u64 *)last->destination : 0;
    if (looked_for && looked_for[0] == words[0] && looked_for[1] == words[1]) {
        // A socket that was bound first has been counted.
        if (last->error && last->source_port)
            return;
        wanted.destination_port = last->destination_port;
        key->reason = last->error;
    }
    key->event = CONNECT_FAILED, key->phase = ROUTING;
    if (wanted.destination_port)
        count_lookup(&wanted, key);
}
