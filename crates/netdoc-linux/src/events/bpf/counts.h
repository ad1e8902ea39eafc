// What the programs count, and the maps that hold the counts. `../record.rs` has the same types.

enum event {
    CONNECTED = 1,
    ACCEPTED,
    CONNECTED_SLOWLY,
    CONNECT_FAILED,
    RESET_SENT,
    RESET_RECEIVED,
    TIMED_OUT,
    CLOSED_BY_PEER,
    RETRANSMITTED,
    DROPPED,
};

// For a connection, what it was doing. For a dropped packet, what it was for.
enum phase { IDLE, HANDSHAKE, HANDSHAKE_REPLY, IN_USE, CROSSED_CLOSE, JUST_ANSWERED, ROUTING };

// For a socket, the source is its client and the destination is its server.
struct key {
    u64 location;
    u32 namespace, reason, interface;
    u16 source_port, destination_port;
    u8 event, phase, is_inbound, is_tracked, protocol, ip_version, epoch, unused;
    u8 source[16], destination[16];
    char process[16];
};

struct tally {
    u64 count, first_ns, last_ns, longest_wait_ns;
    u32 pid;
    // Of the last packet. A key leaves out a client's port.
    u16 source_port, destination_port;
};

// A host whose packets to or from a service were dropped here.
struct sender {
    u8 address[16];
    u16 port;
    u8 protocol, ip_version;
};

// How many of a sender's packets or connections got through. Each kernel shows only some datagrams
// as they are queued, or only some as they are read, so the larger count is the better one.
enum step { QUEUED, READ_OR_ACCEPTED };
struct passed {
    u64 at[2];
};

struct settings {
    // The reader changes it, and then takes the keys that have the old value.
    u32 epoch;
    u32 pid_namespace, lowest_client_port, jiffy_ns;
};

struct state {
    u64 uncounted;
    u32 has_senders, needs_lookups;
};

struct owner {
    u64 since_ns;
    u32 pid;
    enum { NOT_RESET, RESET_WHEN_IDLE, RESET_AFTER_DATA, ABORTED } reset;
    char process[16];
};

// A search for a route. The socket does not keep its destination if the search fails.
struct lookup {
    u64 at_ns;
    u8 source[16], destination[16];
    u16 source_port, destination_port;
    u8 protocol, ip_version, error, unused;
};

MAP(settings, ARRAY, u32, struct settings, 1);
MAP(state, ARRAY, u32, struct state, 1);
MAP(namespaces, HASH, u32, u8, 8192);
// Each kind has its own map, so that a flood of one kind cannot hide the others.
MAP(successes, HASH, struct key, struct tally, 4096);
MAP(failures, HASH, struct key, struct tally, 4096);
MAP(arrivals, HASH, struct key, struct tally, 2048);
// The drops that did not fit, without their senders.
MAP(overflow, HASH, struct key, struct tally, 512);
MAP(senders, LRU_HASH, struct sender, struct passed, 2048);
MAP(owners, LRU_HASH, u64, struct owner, 8192);
// The last one of each thread.
MAP(lookups, LRU_HASH, u64, struct lookup, 512);
// When each client last left a SYN-ACK unanswered.
MAP(silent_clients, LRU_HASH, struct sender, u64, 1024);

#define GLOBAL(map) \
    ({ \
        u32 index_ = 0; \
        (typeof(map.value))map_lookup(&map, &index_); \
    })

INLINE bool is_watched(u32 namespace)
{
    return map_lookup(&namespaces, &namespace) != 0;
}

// `sample` has the pid, the wait and the ports of this event.
INLINE bool add(void *map, struct key *key, struct tally *sample)
{
    struct settings *now = GLOBAL(settings);
    if (!now)
        return 0;
    key->epoch = now->epoch;
    sample->first_ns = monotonic_ns();
    struct tally *tally = map_lookup(map, key);
    if (!tally) {
        map_update(map, key, sample, IF_ABSENT);
        if (!(tally = map_lookup(map, key)))
            return 0;
    }
    __sync_fetch_and_add(&tally->count, 1);
    tally->last_ns = sample->first_ns;
    tally->pid = sample->pid;
    tally->source_port = sample->source_port;
    tally->destination_port = sample->destination_port;
    if (tally->longest_wait_ns < sample->longest_wait_ns)
        tally->longest_wait_ns = sample->longest_wait_ns;
    return 1;
}

INLINE void note_uncounted(void)
{
    struct state *shared = GLOBAL(state);
    if (shared)
        __sync_fetch_and_add(&shared->uncounted, 1);
}

INLINE void add_failure(struct key *key, struct tally *sample)
{
    if (!add(&failures, key, sample))
        note_uncounted();
}

INLINE bool is_client_port(u16 port)
{
    struct settings *now = GLOBAL(settings);
    return now && port >= now->lowest_client_port;
}

// `key` has both ends of something that this host sent. This leaves only the service's end.
INLINE void keep_service(struct key *key)
{
    key->is_inbound = key->source_port && !is_client_port(key->source_port) &&
                      is_client_port(key->destination_port);
    if (key->is_inbound) {
        __builtin_memcpy(key->destination, key->source, 16);
        key->destination_port = key->source_port;
    }
    __builtin_memset(key->source, 0, 16);
    key->source_port = 0;
}

INLINE struct sender sender_of(const struct key *key)
{
    struct sender sender = {.protocol = key->protocol, .ip_version = key->ip_version};
    __builtin_memcpy(sender.address, key->source, 16);
    sender.port = key->destination_port ? key->destination_port : key->source_port;
    return sender;
}

// Looking up every packet that gets through is costly, so it begins only after a drop.
INLINE bool has_senders(void)
{
    struct state *shared = GLOBAL(state);
    return shared && shared->has_senders;
}

INLINE void note_passed(const struct key *key, enum step step)
{
    struct sender sender = sender_of(key);
    struct passed *passed = map_lookup(&senders, &sender);
    if (passed)
        __sync_fetch_and_add(&passed->at[step], 1);
}
