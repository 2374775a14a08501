//! `log`: prints a sandbox's timeline.

use jiff::Timestamp;

use crate::audit::{Entry, SandboxRef, Subject};
use crate::auth::Action;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Console, Format, NoView, age, hanging};
use crate::control::shares::Span;
use crate::control::words::Words;
use crate::model::error::{Error, ErrorKind};
use crate::session::Stream;

/// The fields that say who did it. They follow those that say what was done.
const WHO: [&str; 4] = ["user", "address", "key", "session"];

#[derive(clap::Args)]
pub struct Log {
    sandbox: NameArg,
    /// Go on with new events
    #[arg(long, short)]
    follow: bool,
}

impl Command for Log {
    type Subject = SandboxRef;
    type View = NoView;
    const PROGRESS: &'static str = "searching the audit log";
    const SKIPS_PENDING_LINE: bool = true;

    fn audit_words(&self, words: &mut Words) {
        words.name(&self.sandbox).rest();
    }

    fn span(&self, _: &Console) -> Span {
        if self.follow {
            Span::Lasting
        } else {
            Span::Bounded
        }
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<SandboxRef>, Error> {
        gate.past_or_present_sandbox(Action::ReadLog, &self.sandbox)
            .await
    }

    async fn run(self, sandbox: SandboxRef, context: Context<'_>) -> Result<Reply<NoView>, Error> {
        let command = format!("log {}", context.caller.name(&sandbox.owner, &sandbox.name));
        print_timeline(
            &Subject::Sandbox(sandbox.id),
            self.follow,
            &command,
            context,
        )
        .await
    }
}

/// A timeline can be of any length, so it is printed as it is read.
pub async fn print_timeline(
    subject: &Subject,
    follow: bool,
    command: &str,
    context: Context<'_>,
) -> Result<Reply<NoView>, Error> {
    let history = context.services.audit.history(&context.caller.user);
    let mut timeline = if follow {
        // Only looking is not refused for want of a record.
        let _ = context.entry.write_early().await;
        history.follow(subject).await?
    } else {
        history.timeline(subject).await?
    };
    let with_remedy = |error: Error| match error.kind() {
        ErrorKind::Limit => {
            let again = context.caller.command(format!("{command} --follow"));
            error.with_hint(format!("run `{again}` again"))
        }
        _ => error,
    };
    let layout = Layout {
        follow,
        names_sandbox: matches!(subject, Subject::Owner(_)),
    };
    loop {
        let next = tokio::select! {
            next = timeline.next() => next.map_err(with_remedy)?,
            () = context.console.interrupted() => None,
        };
        let Some(entry) = next else {
            return Ok(Reply::DONE);
        };
        let text = match context.console.format() {
            Format::Json => entry.line + "\n",
            Format::Text => layout.row(entry),
        };
        context.console.write(Stream::Stdout, text).await;
    }
}

struct Layout {
    follow: bool,
    names_sandbox: bool,
}

impl Layout {
    fn row(&self, mut entry: Entry) -> String {
        let when = match entry.time.parse::<Timestamp>() {
            // Every new event would be `0s` old, and stay so on the screen.
            Ok(time) if self.follow => time.strftime("%m-%d %H:%M:%SZ").to_string(),
            Ok(time) => age(time),
            Err(_) => "-".into(),
        };
        entry
            .details
            .sort_by_key(|(key, _)| WHO.iter().position(|who| who == key));
        // A set-up's output is shown as its lines.
        let output = entry
            .details
            .extract_if(.., |(key, _)| key == "output")
            .next();
        let output = output.and_then(|(_, json)| serde_json::from_str::<Vec<String>>(&json).ok());
        let details = entry
            .details
            .iter()
            .map(|(key, value)| format!("{key}={value}"));
        let name = if self.names_sandbox {
            format!("{:16}  ", entry.sandbox)
        } else {
            String::new()
        };
        let mut text = hanging(&format!("{when:>4}  {name}{:16}", entry.event), details);
        text.extend(
            output
                .iter()
                .flatten()
                .map(|line| hanging("      |", [line])),
        );
        text
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    fn row(follow: bool, time: Timestamp, details: &[(&str, &str)]) -> String {
        Layout {
            follow,
            names_sandbox: false,
        }
        .row(Entry {
            sandbox_id: "0123456789ab".parse().unwrap(),
            sandbox: "dev".into(),
            line: String::new(),
            time: time.to_string(),
            event: "session".into(),
            details: details
                .iter()
                .map(|&(key, value)| (key.into(), value.into()))
                .collect(),
        })
    }

    #[test]
    fn a_row_has_an_age_or_when_following_a_time_and_says_what_before_who() {
        let details = [("user", "alice"), ("command", "make")];
        assert_eq!(
            row(
                false,
                Timestamp::now() - SignedDuration::from_secs(250),
                &details
            ),
            "  4m  session          command=make user=alice\n"
        );
        assert_eq!(
            row(true, Timestamp::UNIX_EPOCH, &[]),
            "01-01 00:00:00Z  session\n"
        );
    }

    #[test]
    fn a_long_command_is_folded_whole_and_cannot_pass_for_a_row() {
        let text = row(
            false,
            Timestamp::now(),
            &[("command", &"x\n\x1b".repeat(200))],
        );
        assert!(text.lines().all(|line| line.len() <= 100), "{text}");
        assert!(
            text.lines()
                .skip(1)
                .all(|line| line.starts_with(&" ".repeat(23))),
            "{text}"
        );
        assert!(
            text.matches('x').count() == 200 && !text.contains('\x1b'),
            "{text}"
        );
    }
}
