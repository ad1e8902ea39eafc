use crate::lab::{lab, offline};

#[test]
fn the_load_generators_ceiling() {
    let arguments = ["portcalc", "--range", "10000-60000", "--tw", "60"];
    offline(&arguments)
        .expect(0)
        .says("50,001 ports allow 833 new connections a second")
        .says("50,001 / 60s");
    let report = offline(&[&arguments[..], &["--json"]].concat()).json();
    assert_eq!((&report["ports"], &report["time_wait_s"]), (&50_001.into(), &60.0.into()));
    assert_eq!(report["per_destination_per_s"], 50_001.0 / 60.0);
}

#[test]
fn without_flags_it_takes_the_hosts_settings() {
    lab(|lab| {
        lab.client.sysctl("net.ipv4.ip_local_port_range", "40000 40699");
        lab.client.sysctl("net.ipv4.ip_local_reserved_ports", "80,40600-41000");
        let report = lab.client.json("portcalc");
        assert_eq!(
            (&report["ports"], &report["per_destination_per_s"]),
            (&600.into(), &10.0.into())
        );
    });
}
