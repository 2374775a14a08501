//! A `[profiles.NAME.services.NAME]` table: a server, such as a database, beside each sandbox.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::{Component, Path};
use std::time::Duration;

use arq_wire::PROXY_PORT;
use serde::Deserialize;

use super::error::ValidationError;
use super::units::{MIN_MEMORY, Period, Size};
use crate::model::names::{ImageName, RunAs, VariableName};

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Service {
    pub image: ImageName,
    /// In the place of the image's `CMD`. Its `ENTRYPOINT` stays.
    pub command: Option<Vec<String>>,
    /// Any names, as servers take such as `discovery.type`.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// It is ready once this listens.
    pub port: Option<NonZeroU16>,
    /// The folder that is kept until the sandbox is removed.
    pub data: Option<String>,
    /// Variables for the sandbox's programs.
    #[serde(default)]
    pub exports: BTreeMap<VariableName, String>,
    /// `None` is the sandbox's.
    pub memory: Option<Size>,
    /// `None` is as `"image"`.
    pub run_as: Option<RunAs>,
    /// Whether a sandbox has it without `--with`.
    #[serde(default)]
    pub default: bool,
    #[serde(default = "default_start_timeout")]
    pub start_timeout: Period,
}

fn default_start_timeout() -> Period {
    Period(Duration::from_secs(60))
}

/// Whether a volume can be mounted at `path` without covering what a container needs.
fn is_data_folder(path: &str) -> bool {
    let mut parts = Path::new(path).components();
    let is_own = |top: &str| !["proc", "sys", "dev"].contains(&top) && !top.starts_with(".arq");
    parts.next() == Some(Component::RootDir)
        && (parts.next()).is_some_and(|top| is_own(&top.as_os_str().to_string_lossy()))
        && !path.contains("..")
        && !["/tmp", "/run", "/etc"].contains(&path.trim_end_matches('/'))
}

impl Service {
    pub(super) fn validate(&self) -> Result<(), ValidationError> {
        const NUL: &str = "cannot hold a NUL character";
        let has_nul = |text: &String| text.contains('\0');
        let is_bad_name = |name: &String| name.is_empty() || name.contains(['=', '\0']);
        let rules = [
            (
                "command",
                self.command.iter().any(Vec::is_empty),
                "is empty; leave it out for the image's",
            ),
            ("command", self.command.iter().flatten().any(has_nul), NUL),
            (
                "env",
                self.env.keys().any(is_bad_name),
                "a variable's name cannot be empty or hold `=`",
            ),
            ("env", self.env.values().any(has_nul), NUL),
            ("exports", self.exports.values().any(has_nul), NUL),
            (
                "port",
                self.port.is_some_and(|port| port.get() == PROXY_PORT),
                "is the sandbox's proxy port; choose another",
            ),
            (
                "data",
                (self.data.iter()).any(|path| has_nul(path) || !is_data_folder(path)),
                "must be the absolute path of a folder of its own, like \"/var/lib/postgresql/data\"",
            ),
            (
                "memory",
                self.memory.is_some_and(|memory| memory < MIN_MEMORY),
                "must be at least 16MiB; write it with a unit, like \"1GiB\"",
            ),
            (
                "run_as",
                self.run_as.as_ref().is_some_and(RunAs::is_root),
                "a service cannot be root; name its own user, like \"999:999\"",
            ),
        ];
        match rules.into_iter().find(|(_, wrong, _)| *wrong) {
            Some((key, _, message)) => Err(ValidationError::at(&[key], message)),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    #[test]
    fn a_bad_service_is_refused_by_its_key() {
        let second = "default = true\nport = 1\n[profiles.a.services.z]\nimage = 'i'\nport = 1";
        for (lines, expected) in [
            (
                "data = 'relative'",
                "services.db.data: must be the absolute",
            ),
            ("data = '/'", "services.db.data: must be the absolute"),
            ("data = '/.arq/x'", "services.db.data: must be the absolute"),
            ("port = 3128", "services.db.port: is the sandbox's proxy"),
            ("run_as = '0:0'", "services.db.run_as: a service cannot be"),
            (
                "env = { 'a=b' = 'c' }",
                "services.db.env: a variable's name",
            ),
            ("prot = 1", "did you mean `port`?"),
            (second, "services.z.port: the service db has that port"),
        ] {
            let text =
                format!("profiles.a.image = 'i'\n[profiles.a.services.db]\nimage = 'i'\n{lines}");
            let error = Config::from_text(&text).unwrap_err();
            assert!(error.contains(expected), "{lines}: {error}");
        }
    }
}
