//! The form of a line of the log, for writing and for reading.

use std::io;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::audit::account::Account;
use crate::audit::event::Event;
use crate::audit::json;
use crate::audit::sandbox_ref::SandboxRef;
use crate::model::names::{SandboxId, UserName};

const FORMAT: u32 = 1;

/// A line that lacks only its time. The writer adds that, so that the file is in order.
pub struct Draft {
    event: &'static str,
    fields: Map<String, Value>,
}

#[derive(Serialize)]
struct Line<'a> {
    format: u32,
    time: &'a str,
    event: &'a str,
    #[serde(flatten)]
    fields: &'a Map<String, Value>,
}

impl Draft {
    pub fn new(sandbox: Option<&SandboxRef>, event: &Event) -> Self {
        let mut fields = match json!(event) {
            Value::Object(fields) => fields,
            // An event without fields serializes as null.
            _ => Map::new(),
        };
        fields.retain(|_, value| !value.is_null());
        if let Some(sandbox) = sandbox {
            fields.insert("sandbox".into(), sandbox.name.to_string().into());
            fields.insert("sandbox_id".into(), json!(sandbox.id));
            fields.insert("owner".into(), json!(sandbox.owner));
        }
        Self {
            event: event.name(),
            fields,
        }
    }

    /// Names `account` in a line that stands for lines of that account.
    pub fn charged_to(mut self, account: &Account) -> Self {
        match account {
            Account::User(user) => self.fields.insert("user".into(), json!(user)),
            Account::SandboxesOf(owner) => self.fields.insert("owner".into(), json!(owner)),
            Account::Anonymous => None,
        };
        self
    }

    pub fn event(&self) -> &'static str {
        self.event
    }

    pub fn account(&self) -> Account {
        Account::of_line(self.field("user"), self.field("owner"))
    }

    pub fn sandbox_id(&self) -> Option<SandboxId> {
        self.field("sandbox_id")
    }

    fn field<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        self.fields.get(key)?.as_str()?.parse().ok()
    }

    /// The length that its line will have.
    pub fn size(&self) -> usize {
        self.line_now().map_or(0, |line| line.len())
    }

    pub fn line_now(&self) -> io::Result<Vec<u8>> {
        self.line_at(&format!("{:.3}", Timestamp::now()))
    }

    pub fn line_at(&self, time: &str) -> io::Result<Vec<u8>> {
        json::line(&Line {
            format: FORMAT,
            time,
            event: self.event,
            fields: &self.fields,
        })
    }
}

/// The fields of a stored line that say when it was written, and about whom.
#[derive(Deserialize)]
pub struct Header<'a> {
    format: u32,
    pub time: &'a str,
    pub event: &'a str,
    user: Option<UserName>,
    owner: Option<UserName>,
    sandbox: Option<&'a str>,
    pub sandbox_id: Option<SandboxId>,
}

impl<'a> Header<'a> {
    /// The names of the fields that every line of one sandbox's timeline has.
    pub const COMMON: [&'static str; 6] =
        ["format", "time", "event", "sandbox", "sandbox_id", "owner"];

    /// `None` for a line that is torn, or of a newer format.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let header: Self = serde_json::from_slice(line).ok()?;
        (header.format == FORMAT).then_some(header)
    }

    pub fn account(&self) -> Account {
        Account::of_line(self.user.clone(), self.owner.clone())
    }

    pub fn sandbox(&self) -> Option<SandboxRef> {
        Some(SandboxRef {
            id: self.sandbox_id.clone()?,
            owner: self.owner.clone()?,
            name: self.sandbox?.parse().ok()?,
        })
    }
}
