use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use socket2::SockRef;

use super::{App, TIMEOUT, connects, serve};
use crate::faults::begin_connects;
use crate::lab::{Lab, lab, wait_until};

/// Thirty clients connect before the server gets to accept any.
fn bursts(lab: &Lab, listener: &TcpListener) -> App {
    let listener = listener.try_clone().unwrap();
    listener.set_nonblocking(true).unwrap();
    App::start(&lab.client, 10, move |_| {
        let at = listener.local_addr().unwrap();
        let clients: Vec<_> =
            (0..30).map_while(|_| TcpStream::connect_timeout(&at, TIMEOUT).ok()).collect();
        while listener.accept().is_ok() {}
        clients.len() == 30
    })
}

#[test]
fn a_larger_backlog_absorbs_bursts() {
    lab(|lab| {
        let listener = lab.server.listen((lab.server.v4, 80), 7);
        let app = bursts(lab, &listener);
        let advice = app.fails_with(&lab.server, "accept-queue-overflow");
        let backlog = advice.first_says("application's backlog").number_after("listen()) to ");
        SockRef::from(&listener).listen(backlog).unwrap();
        app.succeeds(10);
    });
}

#[test]
#[ignore = "needs procps"]
fn a_larger_somaxconn_absorbs_bursts() {
    lab(|lab| {
        lab.server.sysctl("net.core.somaxconn", "6");
        let listener = lab.server.listen((lab.server.v4, 80), 511);
        let app = bursts(lab, &listener);
        app.fails_with(&lab.server, "accept-queue-overflow")
            .first_says("somaxconn")
            .run(&lab.server, "somaxconn");
        SockRef::from(&listener).listen(511).unwrap();
        app.succeeds(10);
    });
}

#[test]
#[ignore = "needs procps"]
fn syn_cookies_let_real_clients_in_during_a_flood() {
    lab(|lab| {
        lab.server.sysctl("net.ipv4.tcp_syncookies", "0");
        lab.router.ip("route add blackhole 10.0.1.2/32");
        let at = SocketAddr::from((lab.server.v4, 80));
        let listener = lab.server.listen(at, 8);
        listener.set_nonblocking(true).unwrap();
        let _flood = begin_connects(&lab.client, at, 40);
        let app = App::start(&lab.router, 5, move |_| {
            connects(at) & listener.incoming().map_while(Result::ok).all(|_| true)
        });
        app.fails_with(&lab.server, "syn-queue-overflow")
            .first_says("cookies")
            .run(&lab.server, "cookies");
        app.succeeds(20);
    });
}

#[test]
fn prlimit_lets_a_running_process_open_more() {
    lab(|lab| {
        let at = SocketAddr::from((lab.server.v4, 80));
        let _server = serve(&lab.server, at);
        let mut shell = lab.client.command("bash", "-c");
        let script = "ulimit -n 1000; ulimit -Sn 30; next=3; while read; do eval \"command exec $next<>/dev/tcp/10.0.2.2/80\" && ((next++)); echo $?; done";
        let mut shell = shell
            .arg(script)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let (mut orders, mut results) =
            (shell.stdin.take().unwrap(), BufReader::new(shell.stdout.take().unwrap()).lines());
        let app = App::start(&lab.client, 5, move |_| {
            writeln!(orders).unwrap();
            results.next().unwrap().unwrap() == "0"
        });
        app.fails_with(&lab.client, "fd-limit").first_says("prlimit").run(&lab.client, "prlimit");
        app.succeeds(100);
    });
}

#[test]
fn closing_at_the_end_of_file_ends_a_close_wait_leak() {
    lab(|lab| {
        let at = SocketAddr::from((lab.server.v4, 80));
        let (listener, leaked) = (lab.server.listen(at, 16), Arc::new(Mutex::new(Vec::new())));
        let held = leaked.clone();
        // The client's error is that the server never finishes the connection.
        let app = App::start(&lab.client, 0, move |closes| {
            let mut client = TcpStream::connect(at).unwrap();
            client
                .shutdown(Shutdown::Write)
                .and_then(|()| client.set_read_timeout(Some(TIMEOUT / 4)))
                .unwrap();
            held.lock().unwrap().extend(listener.accept().ok().filter(|_| !closes));
            client.read(&mut [0]).is_ok()
        });
        app.fails_with(&lab.server, "close-wait-leak")
            .first_says("close a socket once a read returns 0");
        app.change();
        app.succeeds(20);
    });
}

#[test]
fn reading_the_whole_request_ends_the_resets() {
    lab(|lab| {
        let at = SocketAddr::from((lab.server.v4, 80));
        let listener = lab.server.listen(at, 16);
        let app = App::start(&lab.client, 20, move |reads_all| {
            let (mut client, (mut server, _)) =
                (TcpStream::connect(at).unwrap(), listener.accept().unwrap());
            client.write_all(&[0; 100]).unwrap();
            server.read_exact(&mut vec![0; if reads_all { 100 } else { 10 }]).unwrap();
            drop(server);
            client.read(&mut [0]).is_ok()
        });
        app.fails_with(&lab.server, "abort-on-close").first_says("Read the whole request");
        app.change();
        app.succeeds(20);
    });
}

#[test]
fn starting_the_service_ends_refusals_and_datagrams_for_a_closed_port() {
    lab(|lab| {
        let (at, from) = (SocketAddr::from((lab.server.v4, 53)), (lab.client.v4, 0));
        let tcp = App::start(&lab.client, 50, move |_| connects(at));
        let udp = App::start(&lab.client, 0, move |_| super::is_echoed(from, at, 10));
        tcp.fails_with(&lab.client, "connection-refused").first_says("that the service runs");
        udp.fails_with(&lab.server, "udp-no-listener").first_says("Start the service");
        let _services = (serve(&lab.server, at), lab.server.udp_echo(at));
        tcp.succeeds(10);
        udp.succeeds(10);
    });
}

#[test]
fn root_is_not_told_to_run_as_root_while_processes_come_and_go() {
    lab(|lab| {
        let at = SocketAddr::from((lab.server.v4, 80));
        let _server = serve(&lab.server, at);
        let _churn = [(); 2].map(|()| {
            lab.client.every(0, || {
                _ = std::process::Command::new("bash")
                    .args(["-c", "exec 3<>/dev/tcp/10.0.2.2/80"])
                    .status()
            })
        });
        wait_until("connections", || lab.client.counter("TcpActiveOpens") > 5);
        for command in ["doctor --interval 20ms", "keepalive --interval 20ms", "conns -p"].repeat(8)
        {
            let said = lab.client.netdoc(command).expect(0).stdout;
            assert!(!said.is_empty() && !said.contains("root"), "{said}");
        }
    });
}
