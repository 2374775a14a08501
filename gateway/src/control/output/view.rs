//! What a command prints, as a type, and the wording that all views share.

use std::fmt::Display;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::model::names::{HostAlias, SandboxName, UserName};

/// A command's result. Its serialized form is what `--json` prints, and programs rely on it.
pub trait View: Serialize + Send + Sync {
    /// The same for people, in whole lines.
    fn text(&self, caller: &Caller) -> String;

    /// A line for stderr that follows the text. JSON has fields for the same.
    fn note(&self) -> Option<String> {
        None
    }
}

/// The view of a command that never shows one.
#[derive(Serialize)]
pub enum NoView {}

impl View for NoView {
    fn text(&self, _: &Caller) -> String {
        match *self {}
    }
}

/// Who reads the output, and how they reach the gateway: all that a suggested command needs.
#[derive(Clone)]
pub struct Caller {
    pub user: UserName,
    pub host: HostAlias,
}

impl Caller {
    /// A sandbox's name as this user must type it: with its owner, if that is someone else.
    pub fn name(&self, owner: &UserName, name: &SandboxName) -> String {
        name.as_typed_by(&self.user, owner)
    }

    /// A control command that is ready to paste.
    pub fn command(&self, words: impl Display) -> String {
        format!("ssh arq@{} {words}", self.host)
    }

    /// The same with an option for `ssh`, such as `-t`.
    pub fn command_with(&self, option: &str, words: impl Display) -> String {
        format!("ssh {option} arq@{} {words}", self.host)
    }
}

/// The time since then in its largest whole unit, such as `4m`.
pub fn age(then: Timestamp) -> String {
    in_largest_unit(Timestamp::now().duration_since(then).as_secs())
}

/// The same for the time until `end`.
pub fn time_left(end: Timestamp) -> String {
    in_largest_unit(Timestamp::now().duration_until(end).as_secs())
}

fn in_largest_unit(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds @ ..86_400 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// Writes a time as RFC 3339 to the millisecond, or `null`.
pub fn serialize_time<S: Serializer>(
    time: &(impl Copy + Into<Option<Timestamp>>),
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let time: Option<Timestamp> = (*time).into();
    time.map(|time| format!("{time:.3}")).serialize(serializer)
}

/// A count in at most four characters, such as `12k` or `1.5M`.
pub fn rounded(count: u64) -> String {
    let power = (count.max(1).ilog10() / 3).min(4);
    let amount = count as f64 / 1000f64.powi(power as i32);
    let unit = ["", "k", "M", "G", "T"][power as usize];
    match amount {
        ..10.0 if power > 0 => format!("{:.1}{unit}", (amount * 10.0).floor() / 10.0),
        _ => format!("{}{unit}", amount.floor()),
    }
}

/// The start of a text that is too long to show whole.
pub fn shortened(text: &str, most: usize) -> String {
    match text.chars().nth(most) {
        Some(_) => format!("{text:.*}…", most - 1),
        None => text.into(),
    }
}

pub fn yes_or_no(yes: bool) -> &'static str {
    if yes { "yes" } else { "no" }
}

#[cfg(test)]
impl Caller {
    /// alice, at the gateway `gw`.
    pub fn for_test() -> Self {
        Self {
            user: "alice".parse().unwrap(),
            host: "gw".parse().unwrap(),
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    #[test]
    fn an_age_is_in_its_largest_unit_and_never_negative() {
        for (seconds, shown) in [
            (-90, "0s"),
            (60, "1m"),
            (270, "4m"),
            (7300, "2h"),
            (900_000, "10d"),
        ] {
            assert_eq!(
                age(Timestamp::now() - SignedDuration::from_secs(seconds)),
                shown
            );
        }
    }
}
