//! A `[profiles.NAME]` table: where a login leads and what runs there.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::error::Problem;
use crate::names::{ContainerName, RunAs, VariableName};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub container: ContainerName,
    #[serde(default)]
    pub transport: Transport,
    pub run_as: Option<RunAs>,
    pub workdir: Option<String>,
    pub command: Option<Vec<String>>,
    #[serde(default)]
    pub bypass_args: Vec<String>,
    #[serde(default)]
    pub require_env: Vec<VariableName>,
    #[serde(default)]
    pub env: BTreeMap<VariableName, String>,
    #[serde(default = "locale_variables")]
    pub accept_env: Vec<String>,
    #[serde(default = "yes")]
    pub forwarding: bool,
    #[serde(default)]
    pub agent_forwarding: bool,
}

fn locale_variables() -> Vec<String> {
    vec!["LANG".into(), "LC_*".into()]
}

fn yes() -> bool {
    true
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    #[default]
    Auto,
    Direct,
    Guest,
}

impl Profile {
    pub(super) fn validate(&self) -> Result<(), Problem> {
        if let Some(folder) = &self.workdir
            && !(folder.starts_with('/') || folder == "~" || folder.starts_with("~/"))
        {
            return Err(Problem::at(
                &["workdir"],
                "must be an absolute path, `~` or `~/FOLDER`",
            ));
        }
        match self.command.as_deref() {
            Some([]) => {
                return Err(Problem::at(
                    &["command"],
                    "is empty; leave it out for the login shell",
                ));
            }
            None if !self.bypass_args.is_empty() => {
                return Err(Problem::at(&["bypass_args"], "needs `command`"));
            }
            None if !self.require_env.is_empty() => {
                return Err(Problem::at(&["require_env"], "needs `command`"));
            }
            _ => {}
        }
        let texts: [(&str, Vec<&String>); 4] = [
            ("workdir", self.workdir.iter().collect()),
            ("command", self.command.iter().flatten().collect()),
            ("bypass_args", self.bypass_args.iter().collect()),
            ("env", self.env.values().collect()),
        ];
        match texts
            .iter()
            .find(|(_, texts)| texts.iter().any(|text| text.contains('\0')))
        {
            Some((key, _)) => Err(Problem::at(&[key], "cannot hold a NUL character")),
            None => Ok(()),
        }
    }

    pub fn accepts(&self, variable: &str) -> bool {
        self.accept_env
            .iter()
            .any(|wanted| crate::pattern::matches(wanted, variable))
    }
}
