use std::fmt::Write;

use netdoc_core::finding::RuleId;

use crate::lab::offline;

#[test]
fn findings_and_counters_are_explained_by_the_names_people_have() {
    for id in RuleId::ALL.iter().map(|id| id.name()) {
        assert_eq!(offline(&["explain", id, "--json"]).expect(0).json()["rules"][0]["id"], id);
    }
    for name in ["TcpExtListenOverflows", "listenoverflows", "TcpExt:ListenOverflows"] {
        offline(&["explain", name])
            .expect(0)
            .says("accept queue was full")
            .says("Also in TcpExtListenDrops");
    }
    offline(&["explain", "RcvbufErrors"]).says("UdpRcvbufErrors").says("Udp6RcvbufErrors");
    offline(&["explain", "eth0:rx_dropped"]).expect(0).says("Dropped on arrival");
    offline(&["explain", "acept-queue-overflow"])
        .expect(2)
        .says("Did you mean accept-queue-overflow");
}

#[test]
fn the_page_of_findings_is_the_registry() {
    let mut page = "# Findings\n\nEach finding ends with its id in brackets. `netdoc explain ID` prints the same entry as this page.\n\
        [diagnosis.md](diagnosis.md) explains the severities.\n\n\
        <!-- Made from the rules in netdoc-core by `UPDATE_DOCS=1 cargo test explain`. -->\n"
        .to_owned();
    for id in RuleId::ALL {
        let rule = id.rule();
        let commands: Vec<String> =
            rule.shown_by().iter().map(|name| format!("`{name}`")).collect();
        let entry = format!(
            "{}\n\n- __Reported when:__ {}\n- __What to do:__ {}\n- __Reported by:__ {}",
            rule.cause,
            rule.fires_when,
            rule.remedy,
            commands.join(", ")
        );
        writeln!(page, "\n## {id}\n\n{}", entry.replace('*', r"\*")).unwrap();
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/findings.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == page,
        "run: UPDATE_DOCS=1 cargo test explain"
    );
}
