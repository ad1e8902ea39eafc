//! Sampling several network namespaces from one process.

use std::ops::ControlFlow;
use std::time::Duration;

use netdoc_core::evidence::window::Window;
use netdoc_linux::collect::{Plan, Sampler};
use netdoc_linux::netns::Namespace;

use crate::lab::{lab, wait_until};

#[test]
fn each_namespace_gives_its_own_evidence_over_one_interval() {
    lab(|lab| {
        let _listener = lab.router.listen((lab.router.v4, 80), 1);
        lab.client.udp((lab.client.v4, 0)).send_to(b"x", (lab.server.v4, 9)).unwrap();
        wait_until("the datagram", || lab.server.counter("UdpNoPorts") == 1);

        let others = [&lab.server.path(), &lab.router.path(), "absent"].map(Namespace::find);
        let plan = Plan { interval: Duration::from_millis(50), ..Plan::default() };
        let (client, mut others) = lab.client.enter(|| {
            Sampler::with_namespaces(plan, others).windows(None, |_| ControlFlow::Continue(()))
        });
        assert!(others.pop().unwrap().unwrap_err().to_string().contains("none of that name"));
        let windows: Vec<Window> =
            [Ok(client)].into_iter().chain(others).map(Result::unwrap).collect();

        let seen = |window: &Window| {
            let listeners = window.now.tcp.as_ref().unwrap().services.listeners.len();
            (window.counter("UdpNoPorts").unwrap().total, listeners)
        };
        assert_eq!(windows.iter().map(seen).collect::<Vec<_>>(), [(0, 0), (1, 0), (0, 1)]);
        let last_start =
            windows.iter().map(|window| window.earlier.as_ref().unwrap().taken_at).max();
        let first_end = windows.iter().map(|window| window.now.taken_at).min();
        assert!(first_end.unwrap() >= last_start.unwrap() + plan.interval);
    });
}
