//! A path in the config that differs for each user or sandbox.

use std::fmt;

use serde::Deserialize;

use crate::model::names::UserName;
use crate::model::pattern;

/// An absolute path with no `.` or `..`, in which `{user}` and `{sandbox}` may stand.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Template(Vec<String>);

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(path: String) -> Result<Self, String> {
        let steps: Vec<String> = path
            .split('/')
            .filter(|step| !["", "."].contains(step))
            .map(String::from)
            .collect();
        if !path.starts_with('/') || steps.iter().any(|step| step == "..") || path.contains('\0') {
            return Err(format!("{path:?} must be an absolute path with no `..`"));
        }
        if path
            .replace("{user}", "")
            .replace("{sandbox}", "")
            .contains(['{', '}'])
        {
            return Err(format!(
                "{path:?} has an unknown placeholder; use {{user}} or {{sandbox}}"
            ));
        }
        Ok(Self(steps))
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/{}", self.0.join("/"))
    }
}

impl Template {
    /// Names hold no `/` and do not start with a dot, so they stay one step each.
    pub fn expand(&self, user: &str, sandbox: &str) -> String {
        self.to_string()
            .replace("{user}", user)
            .replace("{sandbox}", sandbox)
    }

    /// Whether two users whose sandboxes have the same name get the same path, though the
    /// placeholder suggests that each sandbox has its own.
    pub fn is_shared_by_name(&self) -> bool {
        let path = self.to_string();
        path.contains("{sandbox}") && !path.contains("{user}")
    }

    pub(super) fn steps(&self) -> &[String] {
        &self.0
    }

    /// The path of its first `depth` steps.
    pub(super) fn ancestor(&self, depth: usize) -> Self {
        Self(self.0.iter().take(depth).cloned().collect())
    }

    pub(super) fn join(&self, steps: &[impl AsRef<str>]) -> Self {
        Self(
            self.0
                .iter()
                .cloned()
                .chain(steps.iter().map(|step| step.as_ref().to_owned()))
                .collect(),
        )
    }

    /// The steps by which this lies beneath `dir`, for some user and sandbox.
    pub(super) fn beneath(&self, dir: &Self, users: &[&UserName]) -> Option<&[String]> {
        let spellings = |step: &str| -> Vec<String> {
            let step = step.replace("{sandbox}", "*");
            if step.contains("{user}") {
                users
                    .iter()
                    .map(|user| step.replace("{user}", user))
                    .collect()
            } else {
                vec![step]
            }
        };
        let overlap = |a: &String, b: &String| {
            pattern::matches(a, b) || pattern::matches(b, a) || (a.contains('*') && b.contains('*'))
        };
        let may_equal = |(a, b): (&String, &String)| {
            a == b
                || spellings(a)
                    .iter()
                    .any(|a| spellings(b).iter().any(|b| overlap(a, b)))
        };
        let (start, rest) = self.0.split_at_checked(dir.0.len())?;
        (!rest.is_empty() && start.iter().zip(&dir.0).all(may_equal)).then_some(rest)
    }
}
