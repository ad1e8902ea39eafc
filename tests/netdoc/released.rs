//! Holds each build to the released interface. Anything may be added to it, and nothing removed.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

use crate::fixtures;
use crate::lab::{NETDOC, Run, offline};

const FIXTURE: &str = "released-interface.txt";

/// What a program can rely on, with one item on each line.
struct Interface<'a> {
    binary: &'a str,
    items: BTreeSet<String>,
}

impl<'a> Interface<'a> {
    fn of(binary: &'a str) -> BTreeSet<String> {
        let mut interface = Self { binary, items: BTreeSet::new() };
        interface.add_arguments();
        interface.add_fields();
        interface.add_findings();
        interface.add_metrics();
        interface.items
    }

    fn output(&self, arguments: &[&str]) -> String {
        let mut command = Command::new(self.binary);
        command.args(arguments);
        Run::of(command).expect(0).stdout
    }

    /// The completions list each command's flags and subcommands, and each flag's values.
    fn add_arguments(&mut self) {
        let (mut command, mut case) = (String::new(), "");
        let script = self.output(&["completions", "bash"]);
        for line in script.lines().map(str::trim) {
            let words = line.split('"').nth(1).unwrap_or_default().split_whitespace();
            if line.starts_with("opts=") {
                command = case.replace("__subcmd__", " ");
                let words = words.filter(|word| !word.starts_with(['<', '[']));
                self.items.extend(words.map(|word| format!("argument: {command} {word}")));
            } else if line.starts_with("COMPREPLY=($(compgen -W") {
                self.items.extend(words.map(|word| format!("argument: {command} {case} {word}")));
            } else if let Some(label) = line.strip_suffix(')').filter(|label| !label.contains(' '))
            {
                case = label;
            }
        }
        self.items.retain(|item| !item.contains(" help "));
    }

    fn add_fields(&mut self) {
        let commands =
            self.items.iter().filter_map(|item| item.strip_prefix("argument: netdoc schema "));
        let commands: Vec<String> =
            commands.filter(|word| !word.starts_with('-')).map(Into::into).collect();
        for command in commands {
            let schema: Value = self.output(&["schema", &command]).parse().unwrap();
            self.add_fields_of(&schema, &schema, &format!("field: {command} "));
        }
    }

    fn add_fields_of(&mut self, root: &Value, schema: &Value, path: &str) {
        let each = |key: &str| match &schema[key] {
            Value::Array(values) => values.clone(),
            Value::Null => Vec::new(),
            value => vec![value.clone()],
        };
        // A field that can no longer be null breaks no reader.
        let kinds = [each("type"), each("const"), each("enum")].concat();
        let kinds =
            kinds.iter().filter(|kind| !kind.is_null() && *kind != "null" && *kind != "object");
        self.items
            .extend(kinds.map(|kind| format!("{path} {}", kind.to_string().replace('"', ""))));

        let record = schema["properties"]["type"]["const"].as_str();
        let path = record.map_or(path.to_owned(), |record| format!("{path}({record})"));
        if let Some(reference) = schema["$ref"].as_str() {
            self.add_fields_of(root, root.pointer(&reference[1..]).unwrap(), &path);
        }
        for part in [each("oneOf"), each("anyOf"), each("allOf")].concat() {
            self.add_fields_of(root, &part, &path);
        }
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            self.add_fields_of(root, field, &format!("{path}.{name}"));
        }
        for element in [each("items"), each("prefixItems"), each("additionalProperties")].concat() {
            self.add_fields_of(root, &element, &format!("{path}[]"));
        }
    }

    fn add_findings(&mut self) {
        let manual: Value = self.output(&["explain", "--json"]).parse().unwrap();
        let ids =
            manual["rules"].as_array().unwrap().iter().map(|rule| rule["id"].as_str().unwrap());
        self.items.extend(ids.map(|id| format!("finding: {id}")));
    }

    fn add_metrics(&mut self) {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (command, snapshot) in [
            ("doctor", "conntrack-full"),
            ("drops", "veth-mtu-receiver"),
            ("portcalc", "ports-in-time-wait"),
        ] {
            std::fs::write(&file, fixtures::snapshot(snapshot)).unwrap();
            let metrics = self.output(&[
                command,
                "--format",
                "prometheus",
                "--from",
                file.path().to_str().unwrap(),
            ]);
            for series in metrics.lines().filter(|line| !line.starts_with('#')) {
                // What is outside the quotes, less the value: the metric's name and its labels' names.
                let names: String =
                    series.rsplit_once(' ').unwrap().0.split('"').step_by(2).collect();
                self.items.insert(format!("metric: {command} {names}"));
            }
        }
    }
}

/// At a release, `RELEASED_BINARY=PATH` adds that binary's interface to the fixture.
#[test]
fn every_released_flag_field_finding_and_metric_is_still_there() {
    let stored = String::from_utf8(fixtures::bytes(FIXTURE)).unwrap();
    let mut released: BTreeSet<String> = stored.lines().map(Into::into).collect();
    if let Ok(binary) = std::env::var("RELEASED_BINARY") {
        released.extend(Interface::of(&binary));
        let lines: Vec<&str> = released.iter().map(String::as_str).collect();
        std::fs::write(fixtures::path(FIXTURE), lines.join("\n") + "\n").unwrap();
    }
    for kind in ["argument: ", "field: ", "finding: ", "metric: "] {
        assert!(released.iter().any(|item| item.starts_with(kind)), "{kind}");
    }
    let current = Interface::of(NETDOC);
    let missing: Vec<_> = released.difference(&current).collect();
    assert!(missing.is_empty(), "{missing:#?}");
}

#[test]
fn the_released_aliases_that_completions_leave_out_still_parse() {
    offline(&["conns", "--processes", "--help"]).expect(0);
    offline(&["udp", "-w", "3", "--help"]).expect(0);
    offline(&["udp", "--unheard-of", "--help"]).expect(2);
}
