//! One table for both engines. After each row the host must be exactly as it was.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::summary;
use crate::lab::{Host, Lab, wait_until};

/// The delays of the aimed rows are multiples of this.
const STEP: Duration = Duration::from_millis(20);

pub(crate) struct Bench<'a> {
    lab: &'a Lab,
    client: &'a Host,
    engine: &'a str,
}

type Scenario = fn(&Bench<'_>);

pub(crate) const EFFECTS: &[(&str, Scenario)] = &[
    ("uniform jitter, then normal, then uniform again", |bench| {
        let range = || {
            let seen = summary(bench.client, "-c 300 -W 20 10.0.2.2");
            [&seen["rtt_min_ms"], &seen["rtt_max_ms"]].map(|rtt| rtt.as_f64().unwrap())
        };
        // One in six of a normal distribution is below 160 ms, and one in fifteen above 260 ms.
        let assert_uniform =
            |[least, most]: [f64; 2]| assert!(least >= 160.0 && most >= 220.0, "{least} {most}");
        bench.add("--delay 200ms --jitter 40ms");
        assert_uniform(range());
        bench.netem("change --distribution normal");
        assert!(range()[1] >= 260.0);
        bench.netem("change --distribution uniform");
        assert_uniform(range());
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
            let seen = summary(bench.client, &format!("-c 50 -W 20 {address}"));
            assert!(seen["rtt_min_ms"].as_f64().unwrap() >= 50.0, "{seen}");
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
        let times = bench.send_and_arrival_times("-i 2ms -c 400");
        let has_overtaken =
            |at: &usize| times[..*at].iter().any(|earlier| earlier[1] > times[*at][1] + 0.001);
        let early = (0..times.len()).filter(has_overtaken).count();
        assert!((70..170).contains(&early), "{early}");
    }),
    ("a rate, and then a short queue", |bench| {
        bench.add("--rate 400kbit");
        // 50 frames of 1,000 bytes take a second.
        let times = bench.send_and_arrival_times("-i 0 -c 50 -s 958");
        assert!(times.len() == 50 && times[49][1] - times[0][0] >= 0.95, "{times:?}");
        bench.netem("change --limit 10 --rate 100kbit");
        let burst = bench.client.netdoc("ping --json -q -i 0 -c 50 -s 958 -W 3 10.0.2.2");
        let received = burst.records("summary")[0]["received"].as_u64().unwrap();
        assert!((10..50).contains(&received), "{received}");
    }),
    ("a long delay loses nothing, where tc's queue of 1,000 would", |bench| {
        bench.add("--delay 6s");
        let before = bench.client.counter("IcmpInEchoReps");
        // Paced, because a burst overflows the input backlog of an emulated machine after the delay.
        let run = bench.client.netdoc("ping --json -q -i 4ms -c 1500 -W 20 10.0.2.2");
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
        bench.add("--delay 20ms --peer 10.0.2.0/25,fd00:2::2");
        assert_eq!(bench.steps(), "v4 111 v6 111 router 0");
    }),
    ("by port, from either end", |bench| {
        bench.add("--delay 20ms --port 400-443");
        assert_eq!(bench.steps(), "v4 101 v6 101 router 0");
        assert_eq!(
            bench.steps_of(&bench.lab.server, (bench.client.v4, 400).into(), refused_connect),
            1
        );
    }),
    ("by protocol, inbound", |bench| {
        bench.add("--delay 20ms --proto udp --direction ingress");
        assert_eq!(bench.steps(), "v4 001 v6 001 router 1");
    }),
    ("everything, both ways", |bench| {
        assert_eq!(bench.add("--delay 20ms --direction both")["direction"], "both");
        // Its counter has the kernel's own packets too, such as multicast reports.
        for (to, exchange) in bench.exchanges() {
            assert!(time_of(bench.client, to, exchange) >= 2 * STEP, "{to}");
        }
        bench
            .client
            .netdoc("netem add --loss 1% --port 22")
            .expect(2)
            .says("already get 20ms delay");
    }),
    ("several at once: the older wins, and each goes alone", |bench| {
        bench.add("--delay 20ms --port 443 --proto tcp --direction both");
        bench.add("--delay 40ms --peer 10.0.2.2 --direction both");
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
                "netem run --json --engine {} --delay 1ms --direction both -- sleep 600",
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
    let _echoes = lab.server.addresses().map(|address| lab.server.udp_echo((address, 443)));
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

/// It sends one packet and gets one back.
type Exchange = fn(SocketAddr);

fn refused_connect(to: SocketAddr) {
    assert_eq!(TcpStream::connect(to).unwrap_err().kind(), ErrorKind::ConnectionRefused);
}

fn echo(to: SocketAddr) {
    let any: IpAddr = if to.is_ipv4() { [0; 4].into() } else { [0_u16; 8].into() };
    let socket = std::net::UdpSocket::bind((any, 0)).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    socket.send_to(b"x", to).and_then(|_| socket.recv(&mut [0])).unwrap();
}

fn time_of(host: &Host, to: SocketAddr, exchange: Exchange) -> Duration {
    let start = Instant::now();
    host.enter(|| exchange(to));
    start.elapsed()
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

    /// Of each answered ping, in the order of sending, in seconds.
    fn send_and_arrival_times(&self, flags: &str) -> Vec<[f64; 2]> {
        let mut probes =
            self.client.netdoc(&format!("ping --json -W 20 {flags} 10.0.2.2")).records("probe");
        probes.sort_by_key(|probe| probe["seq"].as_u64());
        let times = |probe: &Value| {
            let sent: jiff::Timestamp = probe["sent_at"].as_str().unwrap().parse().unwrap();
            let sent = sent.as_duration().as_secs_f64();
            Some([sent, sent + probe["rtt_ms"].as_f64()? / 1000.0])
        };
        probes.iter().filter_map(times).collect()
    }

    /// For each family: TCP to 443, TCP to 444 and UDP to 443. Then UDP to the router.
    fn exchanges(&self) -> Vec<(SocketAddr, Exchange)> {
        let kinds: [(u16, Exchange); 3] =
            [(443, refused_connect), (444, refused_connect), (443, echo)];
        let to_server = self
            .lab
            .server
            .addresses()
            .map(|address| kinds.map(|(port, exchange)| ((address, port).into(), exchange)));
        [to_server.as_flattened(), &[((self.lab.router.v4, 7).into(), echo)]].concat()
    }

    fn steps(&self) -> String {
        let steps = |(to, exchange)| self.steps_of(self.client, to, exchange).to_string();
        let digits: String = self.exchanges().into_iter().map(steps).collect();
        format!("v4 {} v6 {} router {}", &digits[..3], &digits[3..6], &digits[6..])
    }

    /// How many steps of delay an exchange got, by the impairments' counters. It took at least that.
    fn steps_of(&self, host: &Host, to: SocketAddr, exchange: Exchange) -> u128 {
        let all_delay = || -> Duration {
            let delay = |one: &Value| {
                let [packets, delay_ms] =
                    ["sent_packets", "delay_ms"].map(|field| one[field].as_f64().unwrap());
                Duration::from_secs_f64(packets * delay_ms) / 1000
            };
            self.netem("show")["impairments"].as_array().unwrap().iter().map(delay).sum()
        };
        let (before, took) = (all_delay(), time_of(host, to, exchange));
        let delay = all_delay().saturating_sub(before);
        assert!(took >= delay, "{to}: {took:?}");
        delay.as_millis() / STEP.as_millis()
    }
}
