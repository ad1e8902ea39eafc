use std::fmt::Write;

use netdoc_core::descriptions;

use crate::lab::offline;

#[test]
fn findings_and_counters_are_explained_by_the_names_people_have() {
    for (rule, _) in descriptions() {
        assert_eq!(
            offline(&["explain", rule.id, "--json"]).expect(0).json()["rules"][0]["id"],
            rule.id
        );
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
    let mut page = "# Findings\n\n`netdoc explain ID` prints an entry. \
        [diagnosis.md](diagnosis.md) says how they are judged.\n\n\
        <!-- Made from the descriptions in netdoc-core by `UPDATE_DOCS=1 cargo test explain`. -->\n\n\
        | id | Cause | Fires when | Remedy | Shown by |\n|---|---|---|---|---|\n"
        .to_owned();
    for (rule, commands) in descriptions() {
        let row = [rule.cause, rule.fires_when, rule.remedy, &commands.join(", ")]
            .join(" | ")
            .replace('*', r"\*");
        writeln!(page, "| `{}` | {row} |", rule.id).unwrap();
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
