//! Reads the text of one status report: `key=value` pairs, with colons between them.

use arq_wire::agent::{AgentState, Block, MAX_MESSAGE};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

const MAX_ID: usize = 128;

#[derive(Debug, PartialEq)]
pub struct Parsed {
    /// Names one of the program's tasks. `None` is the program itself.
    pub id: Option<String>,
    /// `None` clears the record.
    pub state: Option<AgentState>,
    pub kind: Option<Block>,
    pub message: Option<String>,
}

/// `None` if it has no state that is known here. Other keys and bad values are passed over.
pub fn parse(text: &str) -> Option<Parsed> {
    let value = |key| {
        let pairs = text.split(':').filter_map(|pair| pair.split_once('='));
        pairs
            .filter(|pair| pair.0.trim() == key)
            .map(|pair| pair.1.trim())
            .next_back()
    };
    let state = match value("state")? {
        "idle" => Some(AgentState::Idle),
        "working" => Some(AgentState::Working),
        "blocked" => Some(AgentState::Blocked),
        "done" => Some(AgentState::Done),
        "error" => Some(AgentState::Error),
        "clear" => None,
        _ => return None,
    };
    let kind = match value("kind").filter(|_| state == Some(AgentState::Blocked)) {
        Some("question") => Some(Block::Question),
        Some("permission") => Some(Block::Permission),
        Some("auth") => Some(Block::Auth),
        _ => None,
    };
    let id = value("id").filter(|id| !id.is_empty());
    id.is_none_or(|id| id.len() <= MAX_ID).then(|| Parsed {
        id: id.map(String::from),
        state,
        kind,
        message: value("msg").and_then(decode),
    })
}

fn decode(encoded: &str) -> Option<String> {
    let bytes = STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).ok()?;
    let mut text = String::from_utf8_lossy(&bytes).into_owned();
    text.truncate(text.floor_char_boundary(MAX_MESSAGE));
    (!text.is_empty()).then_some(text)
}
