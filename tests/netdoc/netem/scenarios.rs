//! One table for both engines. After each row the host must be exactly as it was.

use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::summary;
use crate::lab::{Host, Lab, wait_until};

/// The delay of the aimed rows: long enough to stand out on an emulated machine.
const STEP_MS: f64 = 100.0;

pub(crate) struct Bench<'a> {
    lab: &'a Lab,
    client: &'a Host,
    engine: &'a str,
}

type Scenario = fn(&Bench<'_>);

pub(crate) const EFFECTS: &[(&str, Scenario)] = &[
    ("uniform jitter, then normal, then uniform again", |bench| {
        let spread = || {
            let seen = summary(bench.client, "-c 300 -W 20 10.0.2.2");
            [&seen["rtt_min_ms"], &seen["rtt_p50_ms"]].map(|rtt| rtt.as_f64().unwrap())
        };
        let is_uniform = |[least, median]: [f64; 2]| {
            (160.0..185.0).contains(&least) && (185.0..240.0).contains(&median)
        };
        bench.add("--delay 200ms --jitter 40ms");
        assert!(is_uniform(spread()), "{:?}", spread());
        bench.netem("change --distribution normal");
        assert!(spread()[0] < 155.0);
        bench.netem("change --distribution uniform");
        assert!(is_uniform(spread()), "{:?}", spread());
    }),
    ("loss in bursts", |bench| {
        assert_eq!(bench.add("--loss 30% --burst 10")["burst_packets"], 10.0);
        let seen = summary(bench.client, "-c 1500 10.0.2.2");
        let (lost, outages) =
            (seen["lost"].as_f64().unwrap(), seen["outage_count"].as_f64().unwrap());
        assert!((150.0..800.0).contains(&lost) && lost / outages > 5.0, "{lost} lost in {outages}");
    }),
    ("inbound delay shows in the kernel's timestamps", |bench| {
        bench.add("--delay 50ms --direction ingress");
        for address in bench.lab.server.addresses() {
            assert!(
                (50.0..100.0).contains(
                    &summary(bench.client, &format!("-c 50 -W 20 {address}"))["rtt_min_ms"]
                        .as_f64()
                        .unwrap()
                )
            );
        }
    }),
    ("duplication out, then in, then cleared", |bench| {
        bench.add("--duplicate 30%");
        let duplicates =
            || summary(bench.client, "-c 400 -W 20 10.0.2.2")["duplicates"].as_u64().unwrap();
        assert!((70..170).contains(&duplicates()));
        bench.netem("change --direction ingress");
        assert!((70..170).contains(&duplicates()));
        bench.netem("change --duplicate 0");
        assert_eq!(duplicates(), 0);
    }),
    ("corruption each way", |bench| {
        for (direction, receiver) in [("egress", &bench.lab.server), ("ingress", bench.client)] {
            let before = receiver.counter("IcmpInCsumErrors");
            bench.add(&format!(
                "--corrupt 30% --proto icmp --peer 10.0.2.2 --direction {direction}"
            ));
            let lost = summary(bench.client, "-c 400 -s 1400 10.0.2.2")["lost"].as_u64().unwrap();
            let damaged = receiver.counter("IcmpInCsumErrors") - before;
            assert!(
                (70..170).contains(&lost) && (70..=lost).contains(&damaged),
                "{lost} {damaged}"
            );
            bench.netem("del");
        }
    }),
    ("reordering", |bench| {
        bench.add("--delay 300ms --reorder 30%");
        let probes =
            bench.client.netdoc("ping --json -i 2ms -c 400 -W 20 10.0.2.2").records("probe");
        let early = probes.iter().filter(|probe| probe["rtt_ms"].as_f64() < Some(300.0)).count();
        assert!((70..170).contains(&early), "{early}");
    }),
    ("a rate, and then a short queue", |bench| {
        bench.add("--rate 400kbit");
        // 50 frames of 1,000 bytes take a second.
        let burst = || summary_at_once(bench.client, "-c 50 -s 958 -W 3 10.0.2.2");
        let seen = burst();
        assert!(
            seen["lost"] == 0 && (750.0..1300.0).contains(&seen["rtt_max_ms"].as_f64().unwrap()),
            "{seen}"
        );
        bench.netem("change --limit 10");
        assert!((10..25).contains(&burst()["received"].as_u64().unwrap()));
    }),
    ("a long delay loses nothing, where tc's queue of 1,000 would", |bench| {
        bench.add("--delay 2s");
        let before = bench.client.counter("IcmpInEchoReps");
        let run = bench.client.netdoc("ping --json -q -i 0 -c 1500 -W 20 10.0.2.2");
        assert_eq!(bench.client.counter("IcmpInEchoReps") - before, 1500);
        // An emulated machine may read too slowly, and ping must then own up to each reply that it dropped.
        let lost = run.records("summary")[0]["lost"].clone();
        assert!(
            lost == 0 || run.stderr.contains(&format!("dropped {lost} of the replies")),
            "{run:?}"
        );
    }),
];

pub(crate) const AIMS: &[(&str, Scenario)] = &[
    ("by peer", |bench| {
        bench.add("--delay 100ms --peer 10.0.2.0/25,fd00:2::2");
        assert_eq!(bench.steps(), "v4 111 v6 111 router 0");
    }),
    ("by port, from either end", |bench| {
        bench.add("--delay 100ms --port 400-443");
        assert_eq!(bench.steps(), "v4 101 v6 101 router 0");
        let _listener = bench.client.listen((bench.client.v4, 400), 16);
        assert_eq!(steps(&bench.lab.server, (bench.client.v4, 400).into(), connect), 1);
    }),
    ("by protocol, inbound", |bench| {
        bench.add("--delay 100ms --proto udp --direction ingress");
        assert_eq!(bench.steps(), "v4 001 v6 001 router 1");
    }),
    ("everything, both ways", |bench| {
        assert_eq!(bench.add("--delay 100ms --direction both")["direction"], "both");
        assert_eq!(bench.steps(), "v4 222 v6 222 router 2");
        bench
            .client
            .netdoc("netem add --loss 1% --port 22")
            .expect(2)
            .says("already get 100ms delay");
    }),
    ("several at once: the older wins, and each goes alone", |bench| {
        bench.add("--delay 100ms --port 443 --proto tcp --direction both");
        bench.add("--delay 200ms --peer 10.0.2.2 --direction both");
        assert_eq!(bench.steps(), "v4 244 v6 200 router 0");
        bench.client.netdoc("netem change --delay 1ms").expect(2).says("has nd1 and nd2");
        bench.netem("del nd1");
        assert_eq!(bench.steps(), "v4 444 v6 000 router 0");
        bench.netem("change nd2 --peer fd00:2::/64 --direction egress");
        assert_eq!(bench.steps(), "v4 000 v6 222 router 0");
    }),
];

pub(crate) const ENDINGS: &[(&str, Scenario)] = &[
    ("--for, set by add and moved by change", |bench| {
        assert!(
            bench.add("--delay 1ms --port 80 --direction both --for 1h")["expires_at"].is_string()
        );
        bench.netem("change --for 300ms");
        bench.await_nothing();
        bench.add("--delay 1ms --for 1h");
        assert!(bench.netem("change --for 0")["applied"]["expires_at"].is_null());
    }),
    ("run gives the command's status", |bench| {
        let run = |command: &[&str]| {
            let mut netdoc = bench.client.command(
                env!("CARGO_BIN_EXE_netdoc"),
                &format!("netem run --engine {} --delay 7ms --", bench.engine),
            );
            netdoc.args(command);
            crate::lab::Run::of(netdoc)
        };
        run(&[env!("CARGO_BIN_EXE_netdoc"), "netem", "show"])
            .expect(0)
            .says("nd1 eth0 out 7ms delay");
        run(&["sh", "-c", "exit 7"]).expect(7).says("Removed 7ms delay");
        run(&["/nonexistent"]).expect(2).says("cannot run /nonexistent");
        assert_eq!(bench.netem("show")["impairments"], json!([]));
    }),
    ("run under signals", |bench| {
        for (signal, status) in
            [(Signal::SIGTERM, Some(143)), (Signal::SIGHUP, Some(129)), (Signal::SIGKILL, None)]
        {
            let mut run = bench.client.start(&format!(
                "netem run --json --engine {} --delay 1ms --direction both -- sleep 60",
                bench.engine
            ));
            run.await_line("nd1");
            wait_until("the command", || bench.client.tool("ps -e").contains("sleep"));
            assert_eq!(run.stop(signal).code, status);
            bench.await_nothing();
        }
    }),
    ("the background process is killed", |bench| {
        let pid =
            bench.add("--delay 1ms --direction both --for 5s")["helper_pid"].as_i64().unwrap();
        kill(Pid::from_raw(pid.try_into().unwrap()), Signal::SIGKILL).unwrap();
        if bench.engine == "kernel" {
            wait_until("it to be overdue", || {
                bench.netem("show")["impairments"][0]["overdue"] == true
            });
            bench.client.netdoc("doctor --interval 0").says("which is overdue");
            bench
                .client
                .netdoc("netem del --dev lo")
                .says("Removed the overdue 1ms delay from eth0");
        }
        bench.await_nothing();
    }),
    ("the interface vanishes", |bench| {
        for lifetime in ["", "--for 1h"] {
            bench.client.ip("link add spare type veth peer name spare2");
            bench.add(&format!("--dev spare --delay 1ms --direction both {lifetime}"));
            bench.client.ip("link del spare");
            bench.await_nothing();
        }
    }),
    ("six at the same moment", |bench| {
        let start = |port| {
            bench.client.start(&format!(
                "netem add --engine {} --delay 1ms --direction both --port {port}",
                bench.engine
            ))
        };
        for add in [1, 2, 3, 4, 5, 6].map(start) {
            add.finish().expect(0);
        }
        let shown = bench.netem("show");
        let mut ports: Vec<&str> = shown["impairments"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| one["ports"].as_str().unwrap())
            .collect();
        ports.sort_unstable();
        assert_eq!(ports.concat(), "123456");
    }),
];

pub(crate) fn run(lab: &Lab, engine: &str, scenarios: &[(&str, Scenario)]) {
    let _services = lab.server.addresses().map(|address| {
        (
            [443, 444].map(|port| lab.server.listen((address, port), 512)),
            lab.server.udp_echo((address, 443)),
        )
    });
    let _router = lab.router.udp_echo((lab.router.v4, 7));
    // Address resolution would otherwise be impaired too, by the kernel engine alone.
    let mac = |host: &Host, dev| {
        serde_json::from_str::<Value>(&host.tool(&format!("ip -j link show {dev}"))).unwrap()[0]["address"].as_str().unwrap().to_owned()
    };
    for (client, router) in lab.client.addresses().into_iter().zip(lab.router.addresses()) {
        lab.client.ip(&format!(
            "neigh replace {router} dev eth0 lladdr {}",
            mac(&lab.router, "to-client")
        ));
        lab.router.ip(&format!(
            "neigh replace {client} dev to-client lladdr {}",
            mac(&lab.client, "eth0")
        ));
    }
    let (bench, before) = (Bench { lab, client: &lab.client, engine }, footprint(&lab.client));
    for (name, scenario) in scenarios {
        println!("scenario: {name}");
        scenario(&bench);
        bench.netem("del");
        assert_eq!(footprint(&lab.client), before);
    }
}

pub(crate) fn footprint(host: &Host) -> String {
    let listings = [
        "tc qdisc show",
        "tc filter show dev eth0",
        "tc filter show dev eth0 ingress",
        "ip -o link",
        "nft list ruleset",
        "ss -Hxa",
    ];
    let state = std::fs::read_dir("/run/netdoc").map_or(0, Iterator::count);
    format!("{}{state} state files", listings.map(|listing| host.tool(listing)).concat())
}

fn summary_at_once(host: &Host, arguments: &str) -> Value {
    host.netdoc(&format!("ping --json -q -i 0 {arguments}")).records("summary").remove(0)
}

fn connect(to: SocketAddr) {
    TcpStream::connect_timeout(&to, Duration::from_secs(20)).unwrap();
}

fn echo(to: SocketAddr) {
    let any: IpAddr = if to.is_ipv4() { [0; 4].into() } else { [0_u16; 8].into() };
    let socket = std::net::UdpSocket::bind((any, 0)).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    socket.send_to(b"x", to).and_then(|_| socket.recv(&mut [0])).unwrap();
}

/// How many times an exchange was delayed, by the quickest of three.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a small count")]
fn steps(host: &Host, to: SocketAddr, exchange: fn(SocketAddr)) -> u32 {
    let timed = |()| {
        let start = Instant::now();
        exchange(to);
        start.elapsed()
    };
    (host.enter(|| [(); 3].map(timed)).iter().min().unwrap().as_secs_f64() * 1000.0 / STEP_MS)
        as u32
}

impl Bench<'_> {
    fn netem(&self, arguments: &str) -> Value {
        self.client.json(&format!("netem {arguments}"))
    }

    fn add(&self, flags: &str) -> Value {
        let added = self.netem(&format!("add --engine {} {flags}", self.engine))["applied"].take();
        assert_eq!(added["engine"], self.engine);
        added
    }

    fn await_nothing(&self) {
        wait_until("the impairment to go", || self.netem("show")["impairments"] == json!([]));
    }

    /// For each family: TCP to 443, TCP to 444 and UDP to 443. Then UDP to the router.
    fn steps(&self) -> String {
        let [v4, v6] = self.lab.server.addresses().map(|address| {
            let exchanges: [(u16, fn(SocketAddr)); 3] =
                [(443, connect), (444, connect), (443, echo)];
            exchanges
                .map(|(port, exchange)| {
                    steps(self.client, (address, port).into(), exchange).to_string()
                })
                .concat()
        });
        format!(
            "v4 {v4} v6 {v6} router {}",
            steps(self.client, (self.lab.router.v4, 7).into(), echo)
        )
    }
}
