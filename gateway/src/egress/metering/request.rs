//! Reads a request to a model's API: its model, and whether the provider would fetch or run anything.
//!
//! The JSON is walked and never built, so it costs no memory, and a key that is given twice is
//! judged twice.

use std::fmt;

use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::config::Api;

const MAX_NAME: usize = 100;
/// The types of the tools that the client itself runs, or that only search the other tools. Any
/// other is the provider's, so one that is new is refused too.
const OWN_TOOLS: [&str; 6] = [
    "custom",
    "function",
    "namespace",
    "local_shell",
    "apply_patch",
    "tool_search",
];
const OWN_TOOL_PREFIXES: [&str; 5] = [
    "bash_",
    "text_editor_",
    "computer_",
    "memory_",
    "tool_search_",
];
/// Beneath these, JSON is the client's own data, in any shape.
const OPAQUE_KEYS: [&str; 5] = [
    "input_schema",
    "input_examples",
    "parameters",
    "output_schema",
    "schema",
];

#[derive(Debug, Default, PartialEq)]
pub struct Findings {
    pub model: String,
    /// The first thing that would have the provider fetch or run something.
    pub server_tool: Option<String>,
    /// Its reply would come later, by another request.
    pub is_background: bool,
}

pub fn read(api: Api, body: &[u8]) -> serde_json::Result<Findings> {
    let mut findings = Findings::default();
    let mut parser = serde_json::Deserializer::from_slice(body);
    let root = Place {
        api,
        findings: &mut findings,
        depth: 0,
        key: "",
        parent: "",
    };
    root.deserialize(&mut parser)?;
    parser.end()?;
    Ok(findings)
}

/// A value, with the two keys that lead to it. The elements of an array are in its place.
struct Place<'a> {
    api: Api,
    findings: &'a mut Findings,
    depth: usize,
    key: &'a str,
    parent: &'a str,
}

impl Place<'_> {
    fn found(&mut self, what: String) {
        self.findings.server_tool.get_or_insert(what);
    }

    /// For any value but null and an empty array.
    fn note_presence(&mut self) {
        // A stored prompt brings tools of its own.
        if self.depth == 1 && ["mcp_servers", "container", "prompt"].contains(&self.key) {
            self.found(format!("`{}`", self.key));
        }
    }
}

impl<'de> DeserializeSeed<'de> for Place<'_> {
    type Value = ();

    fn deserialize<D: serde::Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        value.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Place<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_str<E>(mut self, text: &str) -> Result<(), E> {
        self.note_presence();
        let is_own_tool =
            || OWN_TOOLS.contains(&text) || OWN_TOOL_PREFIXES.iter().any(|it| text.starts_with(it));
        match (self.parent, self.key) {
            (_, "model") if self.depth == 1 => self.findings.model = format!("{text:.MAX_NAME$}"),
            (_, "background") if self.depth == 1 => self.findings.is_background = true,
            ("tools" | "tool" | "definition", "type")
                if !is_own_tool() && !text.ends_with("_reference") && text != "tool_definition" =>
            {
                self.found(format!("the tool {text:.MAX_NAME$}"));
            }
            ("source" | "image_url", "url") | (_, "image_url" | "file_url")
                if !text.starts_with("data:") =>
            {
                self.found("media that is given by its URL".into());
            }
            _ => {}
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        self.note_presence();
        while let Some(key) = map.next_key::<String>()? {
            // Some servers read keys in any letter case.
            let key = key.to_uppercase().to_lowercase();
            let is_tools_input = self.api == Api::Anthropic && self.depth > 0 && key == "input";
            if is_tools_input || OPAQUE_KEYS.contains(&key.as_str()) {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            map.next_value_seed(Place {
                api: self.api,
                findings: self.findings,
                depth: self.depth + 1,
                key: &key,
                parent: self.key,
            })?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        loop {
            let findings = &mut *self.findings;
            if items
                .next_element_seed(Place { findings, ..self })?
                .is_none()
            {
                return Ok(());
            }
        }
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.findings.is_background |= value && (self.depth, self.key) == (1, "background");
        Ok(())
    }

    fn visit_i64<E: serde::de::Error>(self, value: i64) -> Result<(), E> {
        self.visit_bool(value != 0)
    }

    fn visit_u64<E: serde::de::Error>(self, value: u64) -> Result<(), E> {
        self.visit_bool(value != 0)
    }

    fn visit_f64<E: serde::de::Error>(self, value: f64) -> Result<(), E> {
        self.visit_bool(value != 0.0)
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_has_the_provider_fetch_or_run_something_is_found() {
        use Api::{Anthropic, Openai};
        let image = r#"{"type":"image","source":{"type":"url","url":"https://example.com/a"}}"#;
        for (api, body, expected) in [
            (
                Anthropic,
                r#"{"tools":[{"name":"a"},{"type":"bash_20250124"}],"mcp_servers":[],"container":null}"#,
                None,
            ),
            (
                Anthropic,
                r#"{"tools":[{"type":"web_fetch_20250910"}]}"#,
                Some("web_fetch_2"),
            ),
            (
                Anthropic,
                r#"{"tools":[{"type":"web_search_1","type":"custom"}],"tools":[]}"#,
                Some("web_search"),
            ),
            (
                Anthropic,
                r#"{"TOOL\u017f":[{"typ\u0065":"code_execution_1"}]}"#,
                Some("code_execution"),
            ),
            (
                Anthropic,
                r#"{"mcp_servers":[{"url":"a"}]}"#,
                Some("mcp_servers"),
            ),
            (
                Anthropic,
                &format!(r#"{{"messages":[{{"content":[{{"content":[{image}]}}]}}]}}"#),
                Some("URL"),
            ),
            (
                Anthropic,
                &format!(r#"{{"messages":[{{"content":[{{"input":{image}}}]}}]}}"#),
                None,
            ),
            (
                Anthropic,
                r#"{"tools":[{"input_schema":{"tools":{"type":"array"}}}]}"#,
                None,
            ),
            (
                Openai,
                r#"{"tools":[{"type":"namespace","tools":[{"type":"function"}]}]}"#,
                None,
            ),
            (
                Openai,
                r#"{"input":[{"tools":[{"type":"mcp"}]}]}"#,
                Some("the tool mcp"),
            ),
            (
                Openai,
                r#"{"input":[{"content":[{"image_url":"data:image/png;base64,"}]}]}"#,
                None,
            ),
            (
                Openai,
                r#"{"input":[{"content":[{"image_url":"https://example.com"}]}]}"#,
                Some("URL"),
            ),
            (
                Openai,
                r#"{"input":[{"content":[{"file_url":"https://example.com"}]}]}"#,
                Some("URL"),
            ),
            (Openai, r#"{"prompt":{"id":"stored"}}"#, Some("prompt")),
        ] {
            let found = read(api, body.as_bytes()).unwrap().server_tool;
            match expected {
                Some(part) => assert!(found.is_some_and(|it| it.contains(part)), "{body}"),
                None => assert_eq!(found, None, "{body}"),
            }
        }
    }

    #[test]
    fn what_is_not_one_whole_value_is_refused() {
        let deep = "[".repeat(100_000);
        for body in ["", "{}{}", "{\"a\":", "\u{feff}{}", &deep] {
            assert!(read(Api::Openai, body.as_bytes()).is_err(), "{body:.20}");
        }
        let found = read(Api::Openai, br#"{"model":"m","background":true}"#).unwrap();
        assert!(found.is_background && found.model == "m");
    }
}
