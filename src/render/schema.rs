//! The JSON Schema of what a command prints, made from the types that print it.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::json::Failure;
use super::{Record, Report, SCHEMA};

/// The kinds of object that one command can print.
pub(crate) struct Shapes {
    generator: SchemaGenerator,
    objects: Vec<Value>,
}

impl Shapes {
    pub(crate) fn new() -> Self {
        let generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
        Self { generator, objects: Vec::new() }
    }

    pub(crate) fn report<R: Report>(&mut self) -> &mut Self {
        self.report_of::<R>(R::COMMAND)
    }

    /// For a report that is written piece by piece, and that `T` only describes.
    pub(crate) fn report_of<T: JsonSchema>(&mut self, command: &str) -> &mut Self {
        self.object::<T>(&[("schema", json!(SCHEMA)), ("command", json!(command))])
    }

    pub(crate) fn record<R: Record>(&mut self) -> &mut Self {
        self.object::<R>(&[("schema", json!(SCHEMA))])
    }

    fn object<T: JsonSchema>(&mut self, envelope: &[(&str, Value)]) -> &mut Self {
        let mut object = T::json_schema(&mut self.generator).to_value();
        let mut required = object["required"].as_array().cloned().unwrap_or_default();
        for (field, value) in envelope {
            object["properties"][field] = json!({"const": value});
            required.push(json!(field));
        }
        (object["type"], object["required"]) = (json!("object"), required.into());
        self.objects.push(object);
        self
    }

    pub(crate) fn finish(mut self, command: &str) -> Value {
        self.object::<Failure>(&[("schema", json!(SCHEMA))]);
        json!({
            "$schema": self.generator.settings().meta_schema,
            "title": format!("netdoc {command} --json"),
            "description": "One report, or one line of a stream. Later releases may add fields and values.",
            "anyOf": self.objects,
            "$defs": self.generator.take_definitions(true),
        })
    }
}
