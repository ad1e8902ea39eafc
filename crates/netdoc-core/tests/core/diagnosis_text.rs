//! Diagnoses as text that is easy to read in a diff. The tests of `pcap` use this file too.

use std::collections::BTreeMap;

use serde_json::Value;

/// The id of a check, and why it was skipped.
type Skip = (String, String);

/// Each diagnosis is the JSON of a report. The checks that most of them skip are listed once.
pub(crate) fn of_all(diagnoses: &[(String, Value)]) -> String {
    let mut counts: BTreeMap<Skip, usize> = BTreeMap::new();
    for skip in diagnoses.iter().flat_map(|(_, diagnosis)| skips(diagnosis)) {
        *counts.entry(skip).or_default() += 1;
    }
    counts.retain(|_, count| *count * 2 > diagnoses.len());
    let usual: Vec<Skip> = counts.into_keys().collect();
    let mut lines = by_reason("usually skipped", &usual);
    for (name, diagnosis) in diagnoses {
        lines.push(format!("\n== {}", name.trim_end().replace('\n', "\\n")));
        lines.extend(items(&diagnosis["findings"]).flat_map(finding));
        lines.push(format!("checks: {}", diagnosis["checks"]));
        let mut skipped = skips(diagnosis);
        let others = usual.iter().filter(|(id, _)| skipped.iter().all(|skip| skip.0 != *id));
        let others: Vec<&str> = others.map(|(id, _)| id.as_str()).collect();
        lines.extend((!others.is_empty()).then(|| format!("not skipped: {}", others.join(" "))));
        skipped.retain(|skip| !usual.contains(skip));
        lines.extend(by_reason("skipped", &skipped));
    }
    lines.join("\n").trim_start().into()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(" "),
        Value::Object(fields) => {
            let known = fields.iter().filter(|(_, value)| !value.is_null());
            let known = known.map(|(name, value)| format!("{name}={}", plain(value)));
            known.collect::<Vec<_>>().join(" ")
        }
        other => other.to_string(),
    }
}

fn skips(diagnosis: &Value) -> Vec<Skip> {
    items(&diagnosis["skipped"]).map(|skip| (plain(&skip["id"]), plain(&skip["reason"]))).collect()
}

fn by_reason(label: &str, skips: &[Skip]) -> Vec<String> {
    let mut ids: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (id, reason) in skips {
        ids.entry(reason).or_default().push(id);
    }
    ids.iter().map(|(reason, ids)| format!("{label}: {}: {reason}", ids.join(" "))).collect()
}

/// Every field is written, so a new one shows in the diff.
fn finding(finding: &Value) -> Vec<String> {
    let mut fields = finding.as_object().unwrap().clone();
    let [id, severity, active, title] =
        ["id", "severity", "active", "title"].map(|name| plain(&fields.remove(name).unwrap()));
    let mut lines = vec![format!("{id} {severity} active={active}"), format!("  title: {title}")];
    for name in ["evidence", "subjects", "fix", "commands"] {
        let list = fields.remove(name).unwrap();
        lines.extend(items(&list).map(|item| format!("  {name}: {}", plain(item))));
    }
    let rest = fields.iter().map(|(name, value)| (name, plain(value)));
    let rest = rest.filter(|(_, text)| !text.is_empty());
    lines.extend(rest.map(|(name, text)| format!("  {name}: {text}")));
    lines
}
