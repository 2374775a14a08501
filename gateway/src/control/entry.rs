//! A control command's one line in the audit log.

use serde_json::{Value, json};

use crate::audit::{Audit, SandboxRef};
use crate::model::error::Error;
use crate::session::ConnectionContext;
use parking_lot::Mutex;

const MAX_WORDS: usize = 32;

pub struct AuditEntry<'a> {
    audit: &'a Audit,
    /// `None` once it is written.
    fields: Mutex<Option<Value>>,
    subject: Mutex<Option<SandboxRef>>,
}

impl<'a> AuditEntry<'a> {
    /// `understood` is whether the words make a command. If not, any of them may be a secret.
    pub fn new(
        audit: &'a Audit,
        connection: &ConnectionContext,
        words: &[String],
        understood: bool,
    ) -> Self {
        let words: Vec<&String> = words.iter().filter(|word| *word != "--json").collect();
        let kept = match words.first().map(|word| word.as_str()) {
            _ if !understood => 1,
            Some("secret") => 3,
            // What is typed is never recorded.
            Some("send") => 2,
            _ => MAX_WORDS,
        };
        let command: Vec<String> = words
            .iter()
            .take(kept)
            .map(|word| format!("{word:.1024}"))
            .collect();
        Self {
            audit,
            fields: Mutex::new(Some(connection.with(json!({ "command": command })))),
            subject: Mutex::default(),
        }
    }

    pub fn concerns(&self, subject: SandboxRef) {
        self.subject.lock().get_or_insert(subject);
    }

    /// For a command that may last, or that must not go ahead unrecorded.
    pub fn write_ahead(&self, subject: &SandboxRef) -> Result<(), Error> {
        self.fields.lock().take().map_or(Ok(()), |fields| {
            self.audit.try_record_json("control", Some(subject), fields)
        })
    }

    pub fn write(&self, error: Option<&Error>) {
        if let Some(mut fields) = self.fields.lock().take() {
            if fields["command"][0] == "send" && self.subject.lock().is_none() {
                // The word that named no sandbox may be the text.
                fields["command"] = json!(["send"]);
            }
            fields["error"] = error.map(ToString::to_string).into();
            self.audit
                .record_json("control", self.subject.lock().as_ref(), fields);
        }
    }
}
