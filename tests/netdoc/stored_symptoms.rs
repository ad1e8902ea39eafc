//! Symptoms beyond one report: in watches, snapshots, recordings and metrics.

use std::fs;

use serde_json::{Value, json};

use crate::elsewhere::EXAMPLES;
use crate::fixtures;
use crate::lab::traffic::Load;
use crate::lab::{Lab, NETDOC, Run, lab};

const UNWATCHED: &str = "netdoc did not watch kernel events";

/// No counter shows this fault.
fn drop_own_datagrams(lab: &Lab) -> Load {
    lab.client.firewall("output", "udp dport 8125 drop");
    lab.client.keep_sending((lab.server.v4, 8125), 1, 2)
}

#[track_caller]
fn dropped_datagrams(report: &Value) -> u64 {
    assert!(report["events"]["watched"] == true && report["events"]["lost"] == 0, "{report:#}");
    let symptom = &report["symptoms"][0];
    assert_eq!(
        json!(["kind", "peer", "reason", "harmful", "explained_by"].map(|field| &symptom[field])),
        json!(["dropped", "10.0.2.2:8125", "NETFILTER_DROP", true, "firewall-drop"]),
        "{report:#}"
    );
    symptom["count"].as_u64().unwrap()
}

fn fixture(name: &str) -> String {
    fixtures::path(name).display().to_string()
}

#[test]
#[ignore = "needs nftables, and root on the host"]
fn a_watch_adds_up_the_symptoms_of_its_rounds() {
    lab(|lab| {
        let _fault = drop_own_datagrams(lab);
        for command in ["doctor", "drops"] {
            let run = lab.client.netdoc(&format!("--json {command} --watch -c 3 --interval 500ms"));
            let (rounds, summary) = (run.records("sample"), &run.records("summary")[0]);
            assert_eq!(
                dropped_datagrams(summary),
                rounds.iter().map(dropped_datagrams).sum::<u64>()
            );
            assert_eq!(summary["symptoms"][0]["first_at"], rounds[0]["symptoms"][0]["first_at"]);
            assert_eq!(summary["symptoms"][0]["last_at"], rounds[2]["symptoms"][0]["last_at"]);
        }
    });
}

#[test]
#[ignore = "needs nftables, and root on the host"]
fn a_snapshot_and_a_recording_keep_the_symptoms() {
    lab(|lab| {
        let fault = drop_own_datagrams(lab);
        lab.client.netdoc("snapshot -o /run/snapshot.json").expect(0);
        lab.client.netdoc("record --dir /run/recording --interval 500ms --for 2s").expect(0);
        drop(fault);
        assert!(dropped_datagrams(&lab.server.json("doctor --from /run/snapshot.json")) > 0);
        assert!(dropped_datagrams(&lab.server.json("doctor --from /run/recording")) > 0);
        let stored = fs::read_to_string("/run/snapshot.json").unwrap();
        assert!(stored.contains("NETFILTER_DROP") && !stored.contains("\"location\""));
    });
}

#[test]
fn the_stored_files_with_events_have_their_symptoms_and_flows() {
    lab(|lab| {
        let (snapshot, recording) =
            (fixture("snapshot-v1-events.json.gz"), fixture("recording-v1-events"));
        for file in [&snapshot, &recording] {
            assert!(dropped_datagrams(&lab.client.json(&format!("doctor --from {file}"))) > 0);
        }
        let flow = &lab.client.json(&format!("drops --from {snapshot}"))["flows"][0];
        assert_eq!(
            json!([flow["destination"], flow["rules"][0]["chain"], flow["location"]]),
            json!(["10.0.2.2:8125", "output", null])
        );
    });
}

#[test]
fn files_from_before_symptoms_open_with_them_unknown() {
    lab(|lab| {
        let of_faults = ["connects-refused", "healthy-idle", "syns-unanswered"];
        let of_faults = of_faults.map(|name| format!("snapshots-v1/{name}.json.gz"));
        for name in of_faults.iter().map(String::as_str).chain(["snapshot-v1.json", "recording-v1"])
        {
            let report = lab.client.json(&format!("doctor --from {}", fixture(name)));
            assert_eq!(report.get("symptoms"), Some(&Value::Null), "{name}");
            assert!(report["events"]["watched"] == false && report["events"]["lost"].is_null());
        }
    });
}

#[test]
fn each_closing_all_clear_first_says_that_events_were_not_watched() {
    lab(|lab| {
        lab.client.ip("netns add other");
        lab.client.netdoc("record --dir /run/recording --no-events --interval 100ms --for 300ms");
        for arguments in [
            "doctor --from /run/recording",
            "doctor --no-events --interval 100ms --all-netns",
            "drops --no-events --interval 100ms --all-netns",
        ] {
            let run = lab.client.netdoc(arguments).expect(0);
            assert!(run.stdout.lines().take(4).any(|line| line.starts_with(UNWATCHED)), "{run:?}");
        }
        let watch = "--watch -c 1 --interval 100ms";
        for command in ["doctor", "drops"] {
            let run = lab.client.netdoc(&format!("{command} --no-events {watch}")).expect(0);
            assert!(run.stdout.rsplit("\n\n").next().unwrap().starts_with(UNWATCHED), "{run:?}");
        }
        let of_cpu = lab.client.netdoc(&format!("--json cpu {watch}")).expect(0);
        assert_eq!(of_cpu.records("summary")[0].get("events"), None);
    });
}

#[test]
#[ignore = "needs root on the host"]
fn a_recording_says_how_many_of_its_samples_lack_events() {
    lab(|lab| {
        for flag in ["--no-events", ""] {
            let record = format!("record --dir /run/recording --interval 300ms --for 300ms {flag}");
            lab.client.netdoc(&record).expect(0);
        }
        let events = &lab.client.json("doctor --from /run/recording")["events"];
        assert_eq!(json!([events["watched"], events["unwatched_samples"]]), json!([false, 1]));
        lab.client.netdoc("doctor --from /run/recording").says("events in 1 of 2 samples");
    });
}

#[test]
fn metrics_have_each_kind_of_symptom_and_none_that_is_unknown() {
    lab(|lab| {
        for command in ["doctor", "drops"] {
            let metrics = |name| {
                let arguments = format!("{command} --format prometheus --from {}", fixture(name));
                let page = lab.client.netdoc(&arguments).expect(0).stdout;
                page.replace(&format!("command=\"{command}\""), "").replace("{,", "{")
            };
            let (new, old) = (metrics("snapshot-v1-events.json.gz"), metrics("snapshot-v1.json"));
            let dropped = r#"netdoc_symptoms{kind="dropped",harmful="true"} "#;
            assert!(new.contains(dropped) && !new.contains(&format!("{dropped}0")), "{new}");
            for line in [
                r#"netdoc_symptoms{kind="reset-sent",harmful="true"} 0"#,
                "netdoc_events_watched{} 1",
                "netdoc_events_lost{} 0",
            ] {
                assert!(new.contains(line), "{line}\n{new}");
            }
            assert!(old.contains("netdoc_events_watched{} 0"), "{old}");
            assert!(!old.contains("netdoc_symptoms") && !old.contains("netdoc_events_lost"));
        }
    });
}

#[test]
#[ignore = "needs nftables, setpriv, and root on the host"]
fn the_capabilities_of_the_unit_let_the_recorder_watch_events() {
    lab(|lab| {
        let unit = fs::read_to_string(format!("{EXAMPLES}/systemd/netdoc-record.service")).unwrap();
        let granted =
            unit.lines().find_map(|it| it.strip_prefix("CapabilityBoundingSet=")).unwrap();
        let all = granted.to_lowercase().replace("cap_", ",+").replace(' ', "");
        let _fault = drop_own_datagrams(lab);
        // CAP_SYS_ADMIN implies the right to load programs, and the unit says that it can go.
        for (dir, capabilities, flag) in
            [("all", all.clone(), "--all-netns"), ("own", all.replace(",+sys_admin", ""), "")]
        {
            let arguments = format!(
                "--no-new-privs --bounding-set=-all{capabilities} {NETDOC} \
                 record --dir /run/{dir} --interval 1s --for 1s {flag}"
            );
            Run::of(lab.client.command("setpriv", &arguments)).expect(0);
            assert!(dropped_datagrams(&lab.client.json(&format!("doctor --from /run/{dir}"))) > 0);
        }
    });
}
