use super::*;

#[test]
#[ignore = "needs ufw"]
fn ufw_is_named_and_its_commands_survive_a_reload() {
    with_services(|lab @ Lab { client, router, .. }| {
        router.ufw();
        router.shell(
            "ufw allow proto tcp to 10.0.1.1 port 89
             ufw reject 81/tcp
             ufw reject proto tcp from 10.0.1.2 to 10.0.1.1 port 82
             ufw reject from 10.0.1.2 to 10.0.1.1 port 87
             ufw limit proto tcp to 10.0.1.1 port 83
             ufw reject out proto tcp to 10.0.2.2 port 84:85",
        );
        assert_healthy(lab, client, "10.0.1.1:89");
        let fix = |from, target, words| {
            let advice = blocked(lab, from, target).mentions("(managed by ufw)").mentions(words);
            advice.has_no_raw_rule().allow(router).join("; ")
        };
        assert_eq!(
            fix(client, "10.0.1.1:80", "the policy of chain INPUT"),
            "ufw allow proto tcp from 10.0.1.2 to 10.0.1.1 port 80"
        );
        assert_eq!(
            fix(client, "10.0.2.2:80", "the policy of chain FORWARD"),
            "ufw route allow proto tcp from 10.0.1.2 to 10.0.2.2 port 80"
        );
        assert_eq!(
            fix(client, "[fd00:1::1]:81", "ufw6-user-input"),
            "ufw prepend allow proto tcp from fd00:1::2 to fd00:1::1 port 81"
        );
        for target in ["10.0.1.1:82", "10.0.1.1:87"] {
            fix(client, target, "ufw skips one of these");
        }
        (0..5).for_each(|_| drop(client.connect(([10, 0, 1, 1], 83))));
        fix(client, "10.0.1.1:83", "6 or more connections");
        router.netdoc("ping -c 1 --tcp 84 10.0.2.2").expect(1).says("(managed by ufw)");
        assert_eq!(
            fix(router, "10.0.2.2:84", "ufw-user-output"),
            "ufw prepend allow out proto tcp to 10.0.2.2 port 84"
        );
        router.shell("ufw default deny outgoing");
        let pending = router.tcp_socket(router.v4);
        pending.set_nonblocking(true).unwrap();
        pending.connect(&SocketAddr::new(lab.server.v4, 86).into()).unwrap_err();
        assert_eq!(
            Advice::from(router, "doctor --interval 200ms", "firewall-drop").allow(router),
            ["ufw allow out proto tcp to 10.0.2.2 port 86"]
        );
        router.shell("ufw reload");
        assert_traffic(&[
            (client, CLIENT, "10.0.1.1:80", true),
            (client, STRANGER, "10.0.1.1:80", false),
            (client, CLIENT, "10.0.1.1:86", false),
            (client, CLIENT, "10.0.2.2:80", true),
            (client, STRANGER, "10.0.2.2:80", false),
            (client, CLIENT, "10.0.2.2:81", false),
            (client, CLIENT_V6, "[fd00:1::1]:81", true),
            (client, CLIENT, "10.0.1.1:81", false),
            (client, CLIENT, "10.0.1.1:82", true),
            (client, STRANGER, "10.0.1.1:82", false),
            (client, CLIENT, "10.0.1.1:87", true),
            (router, "10.0.2.1", "10.0.2.2:84", true),
            (router, "10.0.2.1", "10.0.2.2:85", false),
            (router, "10.0.2.1", "10.0.2.2:86", true),
            (router, "10.0.2.1", "10.0.2.2:87", false),
        ]);
        assert_traffic(&[(client, CLIENT, "10.0.1.1:83", true); 8]);

        router.tool("iptables -I INPUT -p tcp --dport 89 -j REJECT");
        blocked(lab, client, "10.0.1.1:89").mentions("not one of ufw's").has_no_raw_rule();

        router.fail2ban(&[("web", "ufw", 80)]);
        fail2ban::lift_a_ban_made_through_a_tool(lab, "web", "10.0.1.1:80");
    });
}
