use super::*;
use crate::lab::wait_until;

/// fail2ban runs its action a moment after it has answered.
fn ban(router: &Host, jail: &str, addresses: &[&str]) {
    let rules = || router.shell("nft -s list ruleset; ipset list");
    let counts = |rules: String| -> Vec<usize> {
        addresses.iter().map(|address| rules.matches(address).count()).collect()
    };
    let before = counts(rules());
    router.shell(&format!("fail2ban-client set {jail} banip {}", addresses.join(" ")));
    wait_until("the ban", || counts(rules()).iter().zip(&before).all(|(now, before)| now > before));
}

pub(super) fn lift_a_ban_made_through_a_tool(lab: &Lab, jail: &str, target: &str) {
    ban(&lab.router, jail, &[CLIENT]);
    let advice = blocked(lab, &lab.client, target);
    let commands = advice.first_says("may be one of its bans").quoted("may be one of its bans");
    assert!(lab.router.shell(commands[0]).contains(jail));
    lab.router.shell(commands[1]);
    assert_traffic(&[(&lab.client, CLIENT, target, true)]);
}

#[test]
#[ignore = "needs fail2ban"]
fn a_ban_is_named_with_its_jail_and_is_lifted_for_that_client_alone() {
    with_services(|lab @ Lab { client, router, .. }| {
        let jails = [
            ("web", "iptables-multiport", 80),
            ("mail-2", "nftables", 81),
            ("ssh", "iptables-ipset-proto6", 82),
        ];
        router.fail2ban(&jails);
        ban(router, "web", &[STRANGER]);
        assert_healthy(lab, client, "10.0.1.1:80");
        for (jail, _, port) in jails {
            ban(router, jail, if port == 80 { &[CLIENT] } else { &[CLIENT, STRANGER] });
            let advice = blocked(lab, client, &format!("10.0.1.1:{port}"))
                .mentions(&format!("(fail2ban's jail {jail})"))
                .has_no_raw_rule();
            let unban = format!("fail2ban-client set {jail} unbanip {CLIENT}");
            assert_eq!(advice.quoted("lift the ban"), [unban]);
            advice.run(router, "lift the ban");
        }

        // A rule for the admin's own policy must stand behind the bans.
        router.shell("iptables -P INPUT DROP");
        let commands = blocked(lab, client, "10.0.1.1:80").allow(router);
        assert!(commands[0].contains(" -A INPUT -s 10.0.1.2 "), "{commands:?}");
        assert_traffic(&[(client, CLIENT, "10.0.1.1:80", true)]);
        router.shell("iptables -P INPUT ACCEPT; fail2ban-client reload");
        for (_, _, port) in jails {
            let target = format!("10.0.1.1:{port}");
            assert_traffic(&[(client, CLIENT, &target, true), (client, STRANGER, &target, false)]);
        }
    });
}
