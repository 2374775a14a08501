//! A profile's `git`: the forges that its sandboxes may clone from, and the refs that they may push.

use serde::Deserialize;

use crate::model::git_ref::{self, BRANCHES};
use crate::model::names::{CredentialName, SandboxName, UserName};
use crate::model::pattern;

const OWN_BRANCH: &str = "arq/{user}/{sandbox}";

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct GitSettings {
    pub forges: Vec<CredentialName>,
    push: Vec<PushRule>,
}

impl Default for GitSettings {
    fn default() -> Self {
        Self {
            forges: Vec::new(),
            // No sandbox's name holds `_`, so the second matches no other sandbox's branch.
            push: vec![
                PushRule(OWN_BRANCH.into()),
                PushRule(format!("{OWN_BRANCH}_*")),
            ],
        }
    }
}

/// A branch, or a whole ref if it starts with `refs/`. `*`, `{user}` and `{sandbox}` may stand in it.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
struct PushRule(String);

impl TryFrom<String> for PushRule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let sample = expand(&text, "x", "x").replace('*', "x");
        if !git_ref::is_valid(&sample) || sample.contains(['{', '}']) {
            return Err(format!(
                "{text:?} is not a rule; write it like \"{OWN_BRANCH}_*\""
            ));
        }
        Ok(Self(text.strip_prefix(BRANCHES).unwrap_or(&text).into()))
    }
}

fn expand(rule: &str, user: &str, sandbox: &str) -> String {
    rule.replace("{user}", user).replace("{sandbox}", sandbox)
}

impl GitSettings {
    pub fn rules_for(&self, user: &UserName, sandbox: &SandboxName) -> PushRules {
        let expand = |rule: &str| expand(rule, user, &sandbox.to_string());
        PushRules {
            own_branch: expand(self.push.first().map_or(OWN_BRANCH, |it| &it.0)),
            patterns: self.push.iter().map(|it| expand(&it.0)).collect(),
        }
    }

    pub(super) fn begins_with_a_branch(&self) -> bool {
        (self.push.first()).is_none_or(|it| !it.0.contains('*') && !it.0.starts_with("refs/"))
    }
}

/// What one sandbox may push.
#[derive(Debug, Clone, PartialEq)]
pub struct PushRules {
    /// The branch that `--repo` makes.
    pub own_branch: String,
    patterns: Vec<String>,
}

impl PushRules {
    pub fn allows_ref(&self, name: &str) -> bool {
        let matches = |rule: &String| match rule.starts_with("refs/") {
            true => pattern::matches(rule, name),
            false => (name.strip_prefix(BRANCHES)).is_some_and(|it| pattern::matches(rule, it)),
        };
        git_ref::is_valid(name) && self.patterns.iter().any(matches)
    }

    pub fn allows_branch(&self, branch: &str) -> bool {
        self.allows_ref(&format!("{BRANCHES}{branch}"))
    }
}

impl std::fmt::Display for PushRules {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.patterns.join(", ").as_str() {
            "" => f.write_str("this sandbox may not push"),
            patterns => write!(f, "this sandbox may push only to {patterns}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn by_default_a_sandbox_has_its_own_branches_and_nothing_else() {
        let (user, sandbox) = ("al".parse().unwrap(), "dev.a".parse().unwrap());
        let rules = GitSettings::default().rules_for(&user, &sandbox);
        assert!(rules.allows_branch("arq/al/dev.a") && rules.allows_branch("arq/al/dev.a_try/2"));
        for branch in [
            "main",
            "arq/al/dev.ab",
            "arq/al/dev.a/b",
            "arq/al/dev.a_/../b",
            "arq/a/dev.a",
        ] {
            assert!(!rules.allows_branch(branch), "{branch}");
        }
        assert!(!rules.allows_ref("refs/tags/arq/al/dev.a"));

        let settings: GitSettings = toml::from_str("push = ['x', 'refs/tags/{user}-*']").unwrap();
        let rules = settings.rules_for(&user, &sandbox);
        assert!(rules.allows_ref("refs/tags/al-1") && !rules.allows_branch("refs/tags/al-1"));
    }
}
