//! An MPTCP socket keeps its queues and its state apart from the TCP sockets below it.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};

use serde_json::json;
use socket2::{Domain, Protocol, Socket, Type};

use super::await_finding;
use crate::lab::{Lab, lab};

fn connections(lab: &Lab, count: usize) -> (Vec<TcpStream>, Vec<Socket>, Socket) {
    let socket = || Socket::new(Domain::IPV4, Type::STREAM, Some(Protocol::MPTCP)).unwrap();
    let (at, listener) = (SocketAddr::from((lab.server.v4, 80)).into(), lab.server.enter(socket));
    listener.bind(&at).and_then(|()| listener.listen(64)).unwrap();
    let connect = |_| {
        let client = lab.client.enter(socket);
        client.connect(&at).unwrap();
        (TcpStream::from(client), listener.accept().unwrap().0)
    };
    let (clients, accepted) = (0..count).map(connect).unzip();
    (clients, accepted, listener)
}

#[test]
fn a_stopped_reader() {
    lab(|lab| {
        let (mut clients, accepted, _listener) = connections(lab, 1);
        let _reader = lab.server.holder("reader", accepted, None);
        clients[0].set_nonblocking(true).unwrap();
        let _writing = lab.client.every(5, move || drop(clients[0].write(&vec![0; 1 << 16])));
        await_finding(&lab.server, "doctor", "slow-reader", &json!({"process": "reader"}));
    });
}

#[test]
fn leaked_sockets() {
    lab(|lab| {
        let (clients, accepted, _listener) = connections(lab, 10);
        let _leaky = lab.server.holder("leaky", accepted, None);
        drop(clients);
        await_finding(&lab.server, "doctor", "close-wait-leak", &json!({"process": "leaky"}));
    });
}
