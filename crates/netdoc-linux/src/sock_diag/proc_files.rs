//! Reads sockets from `/proc/net/tcp` and similar files, for a kernel or a sandbox without
//! `sock_diag`.

use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{BufRead, BufReader, ErrorKind};
use std::ops::ControlFlow;

use netdoc_core::evidence::socket::{Protocol, Socket};
use netdoc_core::parse::proc_files::socket_row;

use crate::{Context, Result, procfs};

pub(super) fn visit(
    protocol: Protocol,
    mut visitor: impl FnMut(Socket) -> ControlFlow<()>,
) -> Result<()> {
    let names = if protocol == Protocol::Tcp { ["tcp", "tcp6"] } else { ["udp", "udp6"] };
    for name in names {
        let action = format!("list the sockets from /proc/net/{name} (sock_diag is unavailable)");
        let file = match File::open(procfs::thread_file(&format!("net/{name}"))) {
            // The kernel has no IPv6.
            Err(error) if error.kind() == ErrorKind::NotFound && name.ends_with('6') => continue,
            opened => opened.doing(&action)?,
        };
        for line in BufReader::new(file).lines() {
            let line = line.doing(&action)?;
            let Some(socket) = socket_row(&line.split_whitespace().collect::<Vec<_>>()) else {
                continue;
            };
            // The files have no socket cookie. These three values replace it, since they also stay
            // the same between samples.
            let identity = (socket.local, socket.peer, socket.inode);
            let cookie = BuildHasherDefault::<DefaultHasher>::default().hash_one(identity);
            if visitor(Socket { protocol, cookie, ..socket }).is_break() {
                return Ok(());
            }
        }
    }
    Ok(())
}
