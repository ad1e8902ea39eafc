use super::*;

#[track_caller]
fn fixed(lab: &Lab, words: &str) {
    let advice = Advice::from(&lab.client, DOCTOR, "mtu-mismatch").mentions(words);
    for line in advice.0["fix"].as_array().unwrap().iter().filter_map(Value::as_str) {
        line.split('`').skip(1).step_by(2).for_each(|command| _ = lab.client.tool(command));
    }
    assert_eq!(lab.client.json(DOCTOR)["findings"], json!([]));
}

#[test]
fn each_kind_of_mtu_mismatch_is_named_and_its_fix_ends_it() {
    lab(|lab| {
        let _web = named(lab, "web", 2);
        lab.client.sysctl("net.ipv4.ip_forward", "1");
        lab.client.ip("link set eth0 mtu 1450");
        fixed(
            lab,
            "eth0 in web has an MTU of 1500, but the default route's interface eth0 has only 1450",
        );
        lab.client.ip("link set veth2 mtu 1400");
        fixed(lab, "but its peer veth2 has only 1400");
        lab.client.ip("link add overlay type vxlan id 1 remote 10.0.2.2 dstport 4789\nlink set overlay mtu 1450 up");
        fixed(lab, "headers take 50 bytes, which leaves 1400");
        lab.client.ip("link set overlay mtu 1300 master br0");
        fixed(lab, "but overlay on the same bridge has only 1300");
    });
}

#[test]
fn a_link_that_flaps_is_named_and_a_container_that_starts_is_not() {
    lab(|lab| {
        let starting = lab.client.start("--json doctor --interval 2s");
        let web = named(lab, "web", 2);
        assert_eq!(starting.finish().json()["findings"], json!([]));
        let _flapping = web.every(20, || {
            for state in ["down", "up"] {
                std::process::Command::new("ip")
                    .args(["link", "set", "eth0", state])
                    .status()
                    .unwrap();
            }
        });
        await_finding(&lab.client, DOCTOR, "link-flapping", &json!({"interface": "veth2"}));
    });
}
