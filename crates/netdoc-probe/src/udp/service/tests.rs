use super::*;

/// What Debian's dnsmasq, chrony, net-snmp, ngtcp2 and coturn answered to our requests.
const RECORDED: [(Service, &str, &str); 6] = [
    (
        Service::Dns,
        "07b2818500010000000000000000020001",
        "DNS REFUSED for the root zone, 0 answers, recursion on",
    ),
    (Service::Tftp, "0005000166696c6500", "TFTP answers \"not found\" for a test file name"),
    (
        Service::Ntp,
        "240800e700000000000000007f7f0101eed8b0daf171fa727a8b9aca40f55757eed8b0dc315ef6cfeed8b0dc3164097c",
        "NTP v4, stratum 8",
    ),
    (
        Service::Snmp,
        "303402010104067075626c6963a227020101020100020100301c301a06082b06010201010100040e6120736d616c6c20726f75746572",
        "SNMP v2c, \"a small router\"",
    ),
    (
        Service::Quic,
        "fa00000000080176c71f7ef7cdc70880fb312de4e57064caaaaa3a00000001",
        "QUIC, version 1",
    ),
    (
        Service::Stun,
        "010100482112a442460c7fcdc269a917c318596c0020000800018f632b12a540000100080001ae710a000102",
        "STUN sees this host as 10.0.1.2:44657",
    ),
];

fn bytes(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

#[test]
fn real_replies_are_summed_up_by_their_own_service_alone() {
    for (service, reply, reply_summary) in RECORDED {
        let understood: Vec<_> = Service::BY_NAME
            .iter()
            .filter_map(|(_, other)| Some((*other, other.summary_of(&bytes(reply))?)))
            .collect();
        assert_eq!(understood, [(service, reply_summary.to_owned())]);
    }
}

#[test]
fn an_echo_of_the_request_is_not_the_service() {
    for (name, service) in Service::BY_NAME {
        assert_eq!(service.name(), name);
        for request in (0..2).filter_map(|attempt| service.request(attempt)) {
            assert_eq!(service.summary_of(&request), None, "{name}");
        }
    }
}

#[test]
fn a_damaged_reply_gives_a_short_gist_or_none() {
    let mut random = fastrand::Rng::with_seed(1);
    for (service, reply, _) in RECORDED.repeat(5000) {
        let mut reply = bytes(reply);
        for _ in 0..random.u8(..4) {
            let at = random.usize(..reply.len());
            reply[at] = random.u8(..);
        }
        reply.truncate(random.usize(..reply.len() * 2));
        assert!(service.summary_of(&reply).is_none_or(|reply_summary| reply_summary.len() < 300));
    }
}
