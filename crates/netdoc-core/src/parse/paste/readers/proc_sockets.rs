use crate::evidence::socket::Protocol;
use crate::parse::paste::prelude::*;
use crate::parse::paste::socket_columns::Row;
use crate::parse::paste::socket_table::{Listing, MOST_UDP_EXCERPTS};
use crate::parse::proc_files::socket_row;

pub(crate) static TOOL: Tool = Tool {
    name: "/proc/net/tcp or udp",
    collect: "cat /proc/net/tcp /proc/net/tcp6 /proc/net/udp /proc/net/udp6",
    reader: || Box::new(ProcSockets),
};

struct ProcSockets;

impl Reader for ProcSockets {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        if let ["sl", "local_address", ..] = line.words {
            return Some(Claim::Understood);
        }
        let socket = socket_row(line.words)?;
        let drops = line
            .words
            .last()?
            .parse()
            .ok()
            .filter(|&drops| drops > 0 && socket.protocol == Protocol::Udp);
        let excerpts = &mut found.snapshot.excerpts.udp_sockets;
        if drops.is_some() && excerpts.len() < MOST_UDP_EXCERPTS {
            excerpts
                .retain(|(known, _)| (known.local, known.inode) != (socket.local, socket.inode));
            excerpts.push((socket.clone(), drops));
        }
        found.keep_socket(Row { socket, has_names: false }, Listing::Proc);
        Some(Claim::Evidence)
    }
}
