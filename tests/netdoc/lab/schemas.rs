//! Holds all the JSON that any test sees to the schema of its command.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Mutex;

use serde_json::Value;

use super::run::NETDOC;

/// Of a long stream, at each end.
const RECORDS_CHECKED: usize = 50;

static SEEN: Mutex<BTreeMap<String, Vec<Value>>> = Mutex::new(BTreeMap::new());

/// Which of netdoc's commands it runs, if that prints JSON.
pub(super) fn printing_json(command: &Command) -> Option<String> {
    let words: Vec<&str> = command
        .get_args()
        .filter_map(|word| word.to_str())
        .take_while(|word| *word != "--")
        .collect();
    let is_flag = |at: usize| {
        words[at].starts_with('-')
            || at > 0 && ["--netns", "--format", "-o"].contains(&words[at - 1])
    };
    let name = words[(0..words.len()).find(|&at| !is_flag(at))?];
    (command.get_program() == NETDOC && words.contains(&"--json")).then(|| name.to_owned())
}

/// The check comes later, so that it does not disturb a test's timing.
pub(super) fn note(command: String, stdout: &str) {
    let values = serde_json::Deserializer::from_str(stdout).into_iter().map_while(Result::ok);
    let mut values: Vec<Value> = values.collect();
    if values.len() > 2 * RECORDS_CHECKED {
        values.drain(RECORDS_CHECKED..values.len() - RECORDS_CHECKED);
    }
    SEEN.lock().unwrap().entry(command).or_default().extend(values);
}

pub(super) fn check_all_seen() {
    let seen = std::mem::take(&mut *SEEN.lock().unwrap());
    for (command, values) in seen {
        assert_eq!(violations(&command, &values), [""; 0]);
    }
}

/// Users' validators must let new fields pass. This one does not, so that none goes undescribed.
pub(crate) fn violations(command: &str, values: &[Value]) -> Vec<String> {
    let printed = Command::new(NETDOC).args(["schema", command]).output().unwrap();
    let mut schema: Value = serde_json::from_slice(&printed.stdout).expect(command);
    schema["unevaluatedProperties"] = false.into();
    for part in schema["$defs"].as_object_mut().unwrap().values_mut() {
        part["unevaluatedProperties"] = false.into();
    }
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("urn:netdoc", schema).unwrap();
    let index = compiler.compile("urn:netdoc", &mut schemas).unwrap();
    let errors = values.iter().filter_map(|value| {
        schemas.validate(value, index).err().map(|error| format!("{command}: {error:#}\n{value}"))
    });
    errors.collect()
}
