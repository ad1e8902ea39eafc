use super::*;

const FILES: [(&str, &str); 3] = [
    (
        "zones/office.xml",
        r#"<zone><source address="10.0.1.0/24"/><port port="89" protocol="tcp"/>
           <rule><port port="81" protocol="tcp"/><reject/></rule>
           <rule priority="-9"><port port="82" protocol="tcp"/><reject/></rule></zone>"#,
    ),
    ("zones/lan_pre.xml", r#"<zone><interface name="to-client"/></zone>"#),
    (
        "policies/egress.xml",
        r#"<policy target="CONTINUE"><ingress-zone name="HOST"/><egress-zone name="ANY"/>
           <rule><port port="84-85" protocol="tcp"/><reject/></rule></policy>"#,
    ),
];

#[test]
#[ignore = "needs firewalld and fail2ban"]
fn firewalld_is_named_with_its_zone_or_policy_and_its_commands_survive_a_reload() {
    with_services(|lab @ Lab { client, router, .. }| {
        router.firewalld(&FILES);
        assert_healthy(lab, client, "10.0.1.1:89");
        let fix = |from, target, words| {
            blocked(lab, from, target).mentions(words).has_no_raw_rule().allow(router)
        };
        let rule = "--zone=office '--add-rich-rule=rule family=ipv4 source address=10.0.1.2 \
                    destination address=10.0.1.1 port port=80 protocol=tcp accept'";
        assert_eq!(
            fix(client, "10.0.1.1:80", "(firewalld's zone office)"),
            [format!("firewall-cmd --permanent {rule}"), format!("firewall-cmd {rule}")]
        );
        assert_traffic(&[(client, CLIENT, "10.0.1.1:80", true)]);
        fix(client, "[fd00:1::1]:80", "(firewalld's zone lan_pre)");
        fix(client, "10.0.1.1:81", "priority=-1 ");
        fix(client, "10.0.1.1:82", "priority=-32768 ");
        fix(router, "10.0.2.2:84", "(firewalld's policy egress)");
        let routed = fix(client, "10.0.2.2:80", "--add-ingress-zone=office");
        assert_eq!(routed.last().unwrap(), "firewall-cmd --reload");
        assert_traffic(&[
            (client, CLIENT, "10.0.1.1:80", true),
            (client, STRANGER, "10.0.1.1:80", false),
            (client, CLIENT, "10.0.1.1:86", false),
            (client, CLIENT_V6, "[fd00:1::1]:80", true),
            (client, CLIENT_V6, "[fd00:1::1]:81", false),
            (client, CLIENT, "10.0.1.1:81", true),
            (client, STRANGER, "10.0.1.1:81", false),
            (client, CLIENT, "10.0.1.1:82", true),
            (client, STRANGER, "10.0.1.1:82", false),
            (router, "10.0.2.1", "10.0.2.2:84", true),
            (router, "10.0.2.1", "10.0.2.2:85", false),
            (client, CLIENT, "10.0.2.2:80", true),
            (client, STRANGER, "10.0.2.2:80", false),
            (client, CLIENT, "10.0.2.2:81", false),
        ]);

        // fail2ban bans in the default zone.
        router.shell("firewall-cmd --set-default-zone=office");
        router.fail2ban(&[("web", "firewallcmd-rich-rules", 89)]);
        fail2ban::lift_a_ban_made_through_a_tool(lab, "web", "10.0.1.1:89");
    });
}

#[test]
#[ignore = "needs nft"]
fn the_zone_is_found_where_its_target_follows_the_jump_as_in_firewalld_2() {
    with_services(|lab| {
        lab.router.shell(
            "nft -f - <<END
             table inet firewalld {
               chain filter_IN_public { tcp dport 22 accept; }
               chain filter_IN_work { tcp dport 22 accept; }
               chain filter_INPUT_POLICIES {
                 iifname to-client jump filter_IN_work
                 iifname to-client reject with icmpx admin-prohibited
                 jump filter_IN_public
                 reject with icmpx admin-prohibited
               }
               chain filter_INPUT { type filter hook input priority 10; jump filter_INPUT_POLICIES; }
             }\nEND",
        );
        blocked(lab, &lab.client, "10.0.1.1:80").mentions("--zone=work").has_no_raw_rule();
    });
}

#[test]
#[ignore = "needs firewalld and iptables"]
fn firewalld_is_recognised_with_its_iptables_backend() {
    with_services(|lab @ Lab { client, router, .. }| {
        router.firewalld(&[("firewalld.conf", "FirewallBackend=iptables\n"), FILES[0], FILES[2]]);
        blocked(lab, router, "10.0.2.2:84").mentions("--policy=egress").has_no_raw_rule();
        blocked(lab, client, "10.0.1.1:81").mentions("--zone=office").mentions("priority=-1 ");
        blocked(lab, client, "10.0.1.1:80").mentions("--zone=office").allow(router);
        assert_traffic(&[
            (client, CLIENT, "10.0.1.1:80", true),
            (client, STRANGER, "10.0.1.1:80", false),
        ]);
    });
}
