//! Builds the exec that runs a session's program under `wrapper.sh`.

use arq_wire::{Program, Terminal};

use crate::engine::ExecSpec;
use crate::model::error::Error;
use crate::session::launch::ProcessSpec;

const WRAPPER: &str = include_str!("wrapper.sh");

/// `mark` starts each of the wrapper's notes to the gateway.
pub fn wrapped(spec: &ProcessSpec, mark: &str) -> Result<ExecSpec, Error> {
    let (mode, words) = match &spec.program {
        Program::Sftp => {
            return Err(Error::invalid("the direct transport has no SFTP").with_hint("use rsync"));
        }
        Program::LoginShell => ("login", Vec::new()),
        Program::Argv(argv) => ("argv", argv.clone()),
        Program::ShellCommand(command) => match String::from_utf8(command.clone()) {
            Ok(command) => ("shell", vec![command]),
            Err(_) => {
                return Err(
                    Error::invalid("the direct transport needs commands in UTF-8")
                        .with_hint("write other bytes with printf"),
                );
            }
        },
    };
    let size = spec
        .terminal
        .as_ref()
        .map(|terminal| format!("{}x{}", terminal.size.columns, terminal.size.rows));
    let workdir = spec.workdir.as_deref().unwrap_or_default();
    // The script travels in a variable, which keeps it out of `ps`.
    let argv = [
        "sh",
        "-c",
        "eval \"$ARQ_WRAPPER\"",
        "arq",
        mark,
        workdir,
        size.as_deref().unwrap_or_default(),
        mode,
    ];
    let mut env = spec.env.clone();
    env.insert("ARQ_WRAPPER".into(), WRAPPER.into());
    env.insert("ARQ_WORDS".into(), quoted(&words));
    env.insert(
        "ARQ_STTY".into(),
        quoted(&spec.terminal.as_ref().map(line_editing).unwrap_or_default()),
    );
    Ok(ExecSpec {
        argv: argv.map(String::from).into(),
        env: env.into_iter().collect(),
        user: spec.run_as.clone(),
        tty: size.is_some(),
    })
}

/// Quotes every word. `shell_words::join` leaves `{a,b}` bare, which bash expands even as `sh`.
fn quoted(words: &[String]) -> String {
    words
        .iter()
        .map(|word| format!("'{}' ", word.replace('\'', r"'\''")))
        .collect()
}

/// The two modes (RFC 4254 section 8, RFC 8160) that Backspace needs, as words for `stty`.
fn line_editing(terminal: &Terminal) -> Vec<String> {
    let words = terminal.modes.iter().flat_map(|mode| match *mode {
        (3, erase @ 1..128) => vec!["erase".into(), char::from(erase as u8).into()],
        (42, 1..) => vec!["iutf8".into()],
        _ => Vec::new(),
    });
    words.collect()
}
