use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use netdoc_linux::sockopts::drops;
use socket2::SockRef;

use super::{App, TIMEOUT};
use crate::lab::lab;
use crate::lab::traffic::connection;

#[test]
fn a_larger_udp_buffer_absorbs_bursts() {
    lab(|lab| {
        let at = SocketAddr::from((lab.server.v4, 8125));
        let (sender, receiver) = (lab.client.udp((lab.client.v4, 0)), lab.server.udp(at));
        let options = receiver.try_clone().unwrap();
        SockRef::from(&receiver).set_recv_buffer_size(16 << 10).unwrap();
        receiver.set_read_timeout(Some(Duration::from_millis(30))).unwrap();
        // It is full at most moments, as a reader that works in batches is.
        let app = App::start(&lab.client, 0, move |_| {
            (0..60).for_each(|_| drop(sender.send_to(&[0; 1000], at)));
            std::thread::sleep(Duration::from_millis(120));
            (0..60).all(|_| receiver.recv(&mut [0]).is_ok())
        });
        let advice = app.fails_with(&lab.server, "udp-receive-buffer");
        assert!(advice.0["title"].as_str().unwrap().contains("bursts overflow"), "{:#}", advice.0);
        // A kernel whose rmem_max is lower gives as much as that allows, which is enough here.
        let bytes =
            advice.first_says("SO_RCVBUF").never_says("SO_REUSEPORT").0["fix"][0].to_string();
        assert!(bytes.contains("4194304"), "{bytes}");
        SockRef::from(&options).set_recv_buffer_size(4_194_304).unwrap();
        app.succeeds(10);
    });
}

#[test]
fn drops_of_a_socket_that_is_closed_need_no_larger_buffer() {
    lab(|lab| {
        let at = SocketAddr::from((lab.server.v4, 8125));
        let (sender, receiver) = (lab.client.udp((lab.client.v4, 0)), lab.server.udp(at));
        SockRef::from(&receiver).set_recv_buffer_size(4096).unwrap();
        (0..100).for_each(|_| drop(sender.send_to(&[0; 1000], at)));
        drop(receiver);
        let report = lab.server.json("drops --interval 100ms");
        super::Advice(report["findings"][0].clone())
            .first_says("Nothing needs to be done")
            .never_says("SO_RCVBUF");
    });
}

#[test]
fn a_steady_udp_overload_needs_a_faster_reader_and_no_larger_buffer() {
    lab(|lab| {
        let at = SocketAddr::from((lab.server.v4, 8125));
        let (sender, receiver) = (lab.client.udp((lab.client.v4, 0)), lab.server.udp(at));
        receiver.set_nonblocking(true).unwrap();
        let app = App::start(&lab.client, 5, move |is_faster| {
            let before = drops(&receiver);
            (0..10).for_each(|_| drop(sender.send_to(&[0; 1000], at)));
            (0..if is_faster { 20 } else { 5 }).for_each(|_| drop(receiver.recv(&mut [0])));
            drops(&receiver) == before
        });
        let advice = app.fails_with(&lab.server, "udp-receive-buffer");
        advice.first_says("less work for each datagram").never_says("SO_RCVBUF");
        app.change();
        app.succeeds(100);
    });
}

#[test]
fn a_reader_that_goes_on_unblocks_its_sender() {
    lab(|lab| {
        let (mut client, server, _listener) = connection(lab, (lab.server.v4, 5000));
        client.set_write_timeout(Some(TIMEOUT)).unwrap();
        let app = App::start(&lab.client, 0, move |_| client.write_all(&vec![0; 1 << 16]).is_ok());
        app.fails_with(&lab.client, "slow-peer").first_says("Run `netdoc doctor` there");
        app.fails_with(&lab.server, "slow-reader").first_says("Find what the process is busy with");
        let _reading = lab.server.keep_reading(server, 1 << 20, 0);
        app.succeeds(200);
    });
}

#[test]
fn leaving_the_tcp_buffer_to_the_kernel_ends_its_drops() {
    lab(|lab| {
        let at = SocketAddr::from((lab.server.v4, 5000));
        let (listener, mut held) = (lab.server.listen(at, 64), Vec::new());
        let app = App::start(&lab.client, 20, move |leaves_it| {
            let (mut client, (mut server, _)) =
                (TcpStream::connect(at).unwrap(), listener.accept().unwrap());
            if !leaves_it {
                SockRef::from(&server).set_recv_buffer_size(1).unwrap();
            }
            client
                .set_nodelay(true)
                .and_then(|()| server.set_read_timeout(Some(TIMEOUT / 8)))
                .unwrap();
            (0..8).for_each(|_| client.write_all(&[0; 1400]).unwrap());
            let has_arrived = server.read_exact(&mut [0; 8 * 1400]).is_ok();
            held.push((client, server));
            has_arrived
        });
        app.fails_with(&lab.server, "tcp-receive-buffer").first_says("Remove any fixed SO_RCVBUF");
        app.change();
        app.succeeds(20);
    });
}
