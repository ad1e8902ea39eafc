// Lists the open files of every process in the reader's PID namespace, with the TCP keepalive
// settings of the sockets. It runs only while netdoc reads, and needs Linux 5.11.

#include "kernel.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

enum { SOCK_KEEPOPEN_BIT = 3 };

// `open_files.rs` decodes it.
struct open_file {
    u32 pid;
    // 0 if the file is no socket.
    u32 inode;
    // In jiffies. These two and `probes` are 0 if the socket uses the sysctl.
    u32 idle, interval;
    u32 user_timeout_ms;
    u8 probes;
    bool has_settings, has_keepalive;
    // A thread is visited only if it does not share the files of its process.
    bool is_of_thread;
};

INLINE u32 pid_for_reader(struct task_struct *process)
{
    u32 level = typed_current_task()->thread_pid->level;
    // The verifier allows no variable index through a typed pointer, and READ gives a plain number.
    struct upid *numbers = &READ(process->thread_pid)->numbers[0];
    struct upid *at_level = (void *)numbers + level * sizeof *numbers;
    return READ(at_level->nr);
}

INLINE void read_settings(struct sock *socket, struct open_file *to)
{
    if (!socket || socket->sk_protocol != TCP || socket->sk_type != SOCK_STREAM)
        return;
    if (socket->__sk_common.skc_family != AF_INET && socket->__sk_common.skc_family != AF_INET6)
        return;
    // New kernels refuse the helper that would make this cast, so these fields need READ.
    struct tcp_sock *tcp = (void *)socket;
    to->has_settings = 1;
    to->has_keepalive = socket->__sk_common.skc_flags >> SOCK_KEEPOPEN_BIT & 1;
    to->idle = READ(tcp->keepalive_time);
    to->interval = READ(tcp->keepalive_intvl);
    to->probes = READ(tcp->keepalive_probes);
    to->user_timeout_ms = READ(tcp->inet_conn.icsk_user_timeout);
}

INLINE int list(struct bpf_iter__task_file *context, bool wants_settings)
{
    struct task_struct *task = context->task;
    struct file *file = context->file;
    if (!task || !file)
        return 0;
    struct open_file found = {
        .pid = pid_for_reader(task->group_leader),
        .is_of_thread = task->pid != task->tgid,
    };
    struct socket *socket = socket_of_file(file);
    if (socket) {
        found.inode = file->f_inode->i_ino;
        if (wants_settings)
            read_settings(socket->sk, &found);
    }
    write_output(context->meta->seq, &found, sizeof found);
    return 0;
}

// Each field of a socket costs a cache miss, so this one reads none.
SEC("iter/task_file") int list_owners(struct bpf_iter__task_file *context)
{
    return list(context, 0);
}

SEC("iter/task_file") int list_settings(struct bpf_iter__task_file *context)
{
    return list(context, 1);
}
