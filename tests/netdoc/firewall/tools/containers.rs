//! The rules of Docker and Kubernetes, loaded by hand, and rules that no tool manages.

use super::*;

fn load(host: &Host, rules: &str) {
    let lines: Vec<&str> = rules.lines().map(str::trim).collect();
    host.shell(&format!("iptables-restore <<END\n{}\nEND", lines.join("\n")));
}

/// The server's link plays a bridge of Docker.
const DOCKER: &str = "*filter
    :FORWARD DROP
    :DOCKER -
    :DOCKER-USER -
    :DOCKER-ISOLATION-STAGE-2 -
    -A FORWARD -j DOCKER-USER
    -A FORWARD -p tcp --dport 82 -j DOCKER-ISOLATION-STAGE-2
    -A FORWARD -p tcp --dport 83 -j DOCKER
    -A DOCKER ! -i to-server -o to-server -j REJECT
    -A DOCKER-ISOLATION-STAGE-2 -o to-server -j REJECT
    -A DOCKER-USER -p tcp --dport 82:84 -s 10.0.1.3 -j DROP
    -A DOCKER-USER -p tcp --dport 85 -j REJECT
    COMMIT";

#[test]
#[ignore = "needs iptables"]
fn dockers_policy_is_passed_in_its_admins_chain_and_its_protection_is_never_opened() {
    with_services(|lab @ Lab { client, router, .. }| {
        load(router, DOCKER);
        let advice = blocked(lab, client, "10.0.2.2:80").mentions("(managed by Docker)");
        let options: Vec<String> =
            advice.allow(router).iter().map(|it| it.split_once(' ').unwrap().1.into()).collect();
        assert_eq!(
            options,
            [
                "-I DOCKER-USER -s 10.0.1.2 -d 10.0.2.2 -p tcp --dport 80 -j ACCEPT",
                "-I DOCKER-USER -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT"
            ]
        );
        assert_traffic(&[
            (client, CLIENT, "10.0.2.2:80", true),
            (client, STRANGER, "10.0.2.2:80", false),
            (client, CLIENT, "10.0.2.2:81", false),
        ]);
        for target in ["10.0.2.2:82", "10.0.2.2:83"] {
            blocked(lab, client, target).mentions("docker network connect").has_no_raw_rule();
        }
        router.tool("iptables -A FORWARD -p tcp --dport 85 -j ACCEPT");
        blocked(lab, client, "10.0.2.2:85").mentions("-j RETURN").has_no_raw_rule().allow(router);
        assert_traffic(&[
            (client, CLIENT, "10.0.2.2:85", true),
            (client, STRANGER, "10.0.2.2:85", false),
        ]);
        router.tool("iptables -t raw -A PREROUTING -d 10.0.2.2 ! -i to-server -j DROP");
        blocked(lab, client, "10.0.2.2:80")
            .mentions("table raw")
            .mentions("publish the port")
            .has_no_raw_rule();
    });
}

#[test]
#[ignore = "needs iptables"]
fn a_rule_of_kubernetes_leads_to_its_object() {
    with_services(|lab| {
        let cases = [
            ("KUBE-SERVICES", "shop/db:sql has no endpoints", "service-name=db"),
            ("KUBE-EXTERNAL-SERVICES", "shop/db:sql has no local endpoints", "policy Local"),
            ("KUBE-PROXY-FIREWALL", "shop/db traffic not accepted", "describe service -n shop db"),
            ("cali-tw-cali0123", "cali:x", "globalnetworkpolicies"),
            ("KUBE-POD-FW-ABC", "rule to REJECT", "kubectl get networkpolicies"),
            ("NETAVARK_ISOLATION_2", "isolation", "podman network connect"),
        ];
        for (port, (chain, comment, words)) in (80..).zip(cases) {
            lab.router.shell(&format!(
                "iptables -N {chain}; iptables -A FORWARD -j {chain}
                 iptables -A {chain} -p tcp --dport {port} -m comment --comment '{comment}' -j REJECT"
            ));
            blocked(lab, &lab.client, &format!("10.0.2.2:{port}"))
                .mentions(words)
                .has_no_raw_rule();
        }
    });
}

#[test]
#[ignore = "needs nft and iptables"]
fn one_rule_lets_all_replies_in_except_before_connection_tracking() {
    with_services(|lab @ Lab { client, router, .. }| {
        let odd_name = r#"nft -j '{"nftables":[{"add":{"table":{"family":"ip","name":"a b"}}},
            {"add":{"chain":{"family":"ip","table":"a b","name":"in","type":"filter",
            "hook":"input","prio":0,"policy":"drop"}}}]}'"#;
        let early = "nft 'add table ip t; add chain ip t c { type filter hook prerouting priority -300; policy drop; }'";
        for (rules, words, opens_other_replies) in [
            ("iptables -P INPUT DROP", "--ctstate ESTABLISHED,RELATED", true),
            (odd_name, "established", true),
            (early, "tcp sport 80", false),
        ] {
            router.shell(&format!("nft flush ruleset; {rules}"));
            assert_eq!(blocked(lab, router, "10.0.2.2:80").mentions(words).allow(router).len(), 1);
            assert_traffic(&[
                (router, "10.0.2.1", "10.0.2.2:80", true),
                (router, "10.0.2.1", "10.0.2.2:81", opens_other_replies),
                (client, CLIENT, "10.0.1.1:80", false),
            ]);
        }
    });
}
