//! Finds the last prompts and answers in the records that Claude Code and Codex keep of their conversations.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use arq_wire::agent::MAX_ANSWER;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use walkdir::WalkDir;

use crate::accounts::Account;

/// How many of the newest conversations are read, and how much of the end of each.
pub const MAX_FILES: usize = 8;
const TAIL: u64 = 8 << 20;
const PROMPT_CHARS: usize = 200;
const CUT: &str = "\n[arq: the answer is cut here, at 1 MiB]";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub text: String,
    pub at_ms: i64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    /// Its start.
    pub prompt: String,
    pub is_answered: bool,
}

/// A line of either agent's record, as far as it matters here.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Line {
    timestamp: String,
    /// Claude Code's.
    message: Option<Message>,
    is_sidechain: bool,
    is_api_error_message: bool,
    /// Codex's.
    payload: Option<Payload>,
}

/// One message takes a line for each of its blocks.
#[derive(Deserialize)]
struct Message {
    id: String,
    content: Vec<Block>,
    stop_reason: Option<String>,
}

#[derive(Deserialize)]
struct Block {
    text: Option<String>,
}

#[derive(Deserialize)]
struct Payload {
    last_agent_message: Option<String>,
}

/// Where Claude Code and Codex keep them, for a program with these further variables.
pub fn folders(variables: &BTreeMap<String, String>) -> [String; 2] {
    let home = Account::own().home;
    [
        ("CLAUDE_CONFIG_DIR", ".claude", "projects"),
        ("CODEX_HOME", ".codex", "sessions"),
    ]
    .map(|(name, usual, inner)| {
        let set = variables
            .get(name)
            .cloned()
            .or_else(|| std::env::var(name).ok());
        let folder = set.map_or_else(|| home.join(usual), PathBuf::from);
        folder.join(inner).to_string_lossy().into_owned()
    })
}

/// `arq-guest answers FOLDER...`: prints the last answer of each of the newest conversations, as JSON.
pub fn print_answers(folders: &[&str]) -> io::Result<()> {
    print_last_answers(newest(folders))
}

/// `arq-guest answers-to END FOLDER...`: as `answers`, but only of the conversations that have had a
/// prompt with this [`end_of`].
pub fn print_answers_to(end: &str, folders: &[&str]) -> io::Result<()> {
    let own = newest(folders).filter(|path| tail_of(path).is_ok_and(|it| has_prompt(it, end)));
    print_last_answers(own)
}

fn print_last_answers(paths: impl Iterator<Item = PathBuf>) -> io::Result<()> {
    let answers = Vec::from_iter(paths.filter_map(|path| last_answer(tail_of(&path).ok()?)));
    Ok(serde_json::to_writer(
        io::BufWriter::new(io::stdout().lock()),
        &answers,
    )?)
}

/// What a prompt is known by in a record. Agents change its white space.
pub fn end_of(prompt: &str) -> String {
    let visible = without_space(prompt);
    let start = visible.char_indices().rev().take(PROMPT_CHARS).last();
    visible[start.map_or(0, |(at, _)| at)..].into()
}

fn without_space(text: &str) -> String {
    text.split_whitespace().collect()
}

fn has_prompt(record: impl BufRead, end: &str) -> bool {
    own_lines(record)
        .any(|line| user_texts(message_in(&line)).any(|it| without_space(it).contains(end)))
}

/// Without those of an agent's helpers, and of the program itself.
fn own_lines(record: impl BufRead) -> impl Iterator<Item = Value> {
    let lines = record.split(b'\n').map_while(Result::ok);
    let lines = lines.filter_map(|line| serde_json::from_slice::<Value>(&line).ok());
    lines.filter(|it| it["isSidechain"] != true && it["isMeta"] != true)
}

fn message_in(line: &Value) -> &Value {
    line.get("message").unwrap_or(&line["payload"])
}

fn user_texts(message: &Value) -> impl DoubleEndedIterator<Item = &str> {
    let content = &message["content"];
    let blocks = content.as_array().into_iter().flatten();
    let texts = blocks.map(|it| &it["text"]).chain([content]);
    texts
        .filter_map(Value::as_str)
        .filter(|_| message["role"] == "user")
}

/// `arq-guest last-turn FOLDER...`: prints the last [`Turn`] of the newest conversation, or `null`.
pub fn print_last_turn(folders: &[&str]) -> io::Result<()> {
    let turn = newest(folders).find_map(|path| last_turn(tail_of(&path).ok()?));
    Ok(serde_json::to_writer(io::stdout().lock(), &turn)?)
}

fn newest(folders: &[&str]) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folders
        .iter()
        .flat_map(|it| WalkDir::new(it).max_depth(4))
        .flatten();
    let files = entries
        .filter(|it| it.file_type().is_file())
        .map(|it| it.into_path());
    let records = files.filter(|path| path.extension().is_some_and(|it| it == "jsonl"));
    let dated = records.filter_map(|path| Some((fs::metadata(&path).ok()?.modified().ok()?, path)));
    let mut dated = Vec::from_iter(dated);
    dated.sort();
    dated
        .into_iter()
        .rev()
        .take(MAX_FILES)
        .map(|(_, path)| path)
}

fn last_turn(record: impl BufRead) -> Option<Turn> {
    let mut last: Option<Turn> = None;
    for line in own_lines(record) {
        let message = message_in(&line);
        // Both agents also speak as the user, in tags.
        let typed = user_texts(message).rfind(|it| !it.starts_with('<'));
        if let Some(text) = typed {
            last = Some(Turn {
                prompt: text.chars().take(PROMPT_CHARS).collect(),
                is_answered: false,
            });
        } else if let Some(turn) = &mut last {
            turn.is_answered |= message["type"] == "task_complete"
                || (message["stop_reason"].as_str()).is_some_and(|why| why != "tool_use");
        }
    }
    last
}

fn tail_of(path: &Path) -> io::Result<impl BufRead> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL)))?;
    Ok(BufReader::new(file.take(TAIL)))
}

/// Lines that are torn, or of another kind, are passed over.
fn last_answer(record: impl BufRead) -> Option<Answer> {
    let lines = record.split(b'\n').map_while(Result::ok);
    let lines = lines.filter_map(|line| serde_json::from_slice::<Line>(&line).ok());
    let mut last = None;
    let (mut id, mut blocks) = (String::new(), Vec::new());
    for line in lines.filter(|it| !it.is_sidechain && !it.is_api_error_message) {
        if let Some(message) = line.message {
            if std::mem::replace(&mut id, message.id) != id {
                blocks.clear();
            }
            blocks.extend(message.content.into_iter().filter_map(|block| block.text));
            if message.stop_reason.is_some_and(|why| why != "tool_use") && !blocks.is_empty() {
                last = Some((blocks.join("\n\n"), line.timestamp));
            }
        } else if let Some(text) = line.payload.and_then(|it| it.last_agent_message) {
            last = Some((text, line.timestamp));
        }
    }
    let (mut text, time) = last?;
    if text.len() > MAX_ANSWER {
        text.truncate(text.floor_char_boundary(MAX_ANSWER - CUT.len()));
        text += CUT;
    }
    let since = humantime::parse_rfc3339(&time)
        .ok()?
        .duration_since(UNIX_EPOCH)
        .ok()?;
    let at_ms = since.as_millis().try_into().ok()?;
    Some(Answer { text, at_ms })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_answer_is_every_block_of_the_last_message_that_ended_a_turn() {
        let line = |id: &str, text: &str, why: Option<&str>, is_sidechain: bool| {
            let message = json!({ "id": id, "content": [{ "text": text }], "stop_reason": why });
            let time = "1970-01-01T00:00:01.5Z";
            json!({ "timestamp": time, "message": message, "isSidechain": is_sidechain })
                .to_string()
        };
        let record = [
            "torn\"}".into(),
            line("a", "earlier", Some("end_turn"), false),
            line("b", "one", None, false),
            line("b", "two", Some("end_turn"), false),
            line("c", "a helper's", Some("end_turn"), true),
            line("d", "let me look", Some("tool_use"), false),
        ];
        let expected = Answer {
            text: "one\n\ntwo".into(),
            at_ms: 1500,
        };
        assert_eq!(last_answer(record.join("\n").as_bytes()), Some(expected));
    }
}
