//! Runs git in a sandbox.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use arq_wire::machine::PROXY_URL;
use arq_wire::{Process, Program};
use bytes::Bytes;
use tokio::time::Instant;

use crate::config::{Config, Forge, Profile};
use crate::engine::{SandboxMeta, WORKSPACE};
use crate::guest::Link;
use crate::model::error::Error;
use crate::model::repository::Repository;
use crate::sandbox::tail::Tail;
use crate::sandbox::variables::variables;

const NO_SUCH_COMMAND: u8 = 127;
const SHOWN_LINES: usize = 12;
/// How often a line that git keeps redrawing is shown.
const METER_INTERVAL: Duration = Duration::from_secs(2);

/// Its caller gives it a deadline.
#[derive(Clone)]
pub struct Git<'a> {
    link: &'a Link,
    env: BTreeMap<String, String>,
    workdir: String,
    /// Takes inert lines of progress.
    pub show: &'a (dyn Fn(&str) + Sync),
}

struct Ran {
    status: Option<u8>,
    stdout: String,
    stderr: Vec<String>,
}

impl<'a> Git<'a> {
    pub fn new(
        link: &'a Link,
        config: &Config,
        profile: &Profile,
        sandbox: &SandboxMeta,
        show: &'a (dyn Fn(&str) + Sync),
    ) -> Self {
        let mut env = variables(profile, &sandbox.name, &config.host_alias);
        env.insert("GIT_TERMINAL_PROMPT".into(), "0".into());
        let workdir = profile.workdir.clone().unwrap_or(WORKSPACE.into());
        Self {
            link,
            env,
            workdir,
            show,
        }
    }

    /// The same in another folder, which may be relative to this one's.
    pub fn inside(&self, folder: &str) -> Self {
        let workdir = Path::new(&self.workdir).join(folder).display().to_string();
        Self {
            workdir,
            ..self.clone()
        }
    }

    /// Returns what it printed, less the final newline. That is the sandbox's text, and not inert.
    pub async fn run(&self, arguments: &[&str]) -> Result<String, Error> {
        self.run_with(&[], arguments).await
    }

    /// `settings` are `KEY=VALUE`, for this command and its children.
    pub async fn run_with(&self, settings: &[String], arguments: &[&str]) -> Result<String, Error> {
        let settings = settings.iter().flat_map(|it| ["-c", it]);
        let words = Vec::from_iter(
            ["git"]
                .into_iter()
                .chain(settings)
                .chain(arguments.iter().copied()),
        );
        let ran = self.execute(&words).await?;
        let last_lines = &ran.stderr[ran.stderr.len().saturating_sub(SHOWN_LINES)..];
        match ran.status {
            Some(0) => Ok(ran.stdout),
            Some(NO_SUCH_COMMAND) => Err(Error::invalid("the sandbox's image has no git")
                .with_hint("choose one that has, with --image")),
            _ => {
                Err(Error::conflict(format!("`git {}` failed", arguments[0]))
                    .with_output(last_lines))
            }
        }
    }

    /// For a question to which failing is an answer.
    pub async fn ask(&self, arguments: &[&str]) -> Result<Option<String>, Error> {
        self.ask_program(&[&["git"], arguments].concat()).await
    }

    pub async fn ask_program(&self, words: &[&str]) -> Result<Option<String>, Error> {
        let quiet = Self {
            show: &|_| {},
            ..self.clone()
        };
        let ran = quiet.execute(words).await?;
        Ok((ran.status == Some(0)).then_some(ran.stdout))
    }

    async fn execute(&self, words: &[&str]) -> Result<Ran, Error> {
        let process = Process {
            program: Program::ShellCommand(shell_words::join(words).into()),
            terminal: None,
            env: self.env.clone(),
            workdir: Some(self.workdir.clone()),
        };
        let (mut tail, mut shown_at) = (Tail::default(), Instant::now());
        let on_stderr = |bytes: &[u8]| {
            tail.push(bytes, self.show);
            if shown_at.elapsed() >= METER_INTERVAL {
                shown_at = Instant::now();
                tail.unfinished_line().inspect(|line| (self.show)(line));
            }
        };
        let finished = self.link.run(process, Bytes::new(), on_stderr).await?;
        Ok(Ran {
            status: finished.status,
            stdout: finished.stdout.trim_end_matches('\n').into(),
            stderr: tail.finish(self.show),
        })
    }
}

/// Git's settings, each `KEY=VALUE`, by which `repository` is reached through the gateway. Being the
/// longest, these rules win over any that a user's own config has for the host.
pub fn route_settings(forge: &Forge, repository: &Repository) -> Vec<String> {
    let inner = forge.inner_url(repository);
    let urls = [forge.clone_url(repository), inner.clone()];
    let rules = urls.iter().flat_map(|url| {
        ["insteadOf", "pushInsteadOf"].map(|key| format!("url.{inner}.{key}={url}"))
    });
    let host = forge.inner_host(&repository.forge);
    let others = [
        format!("http.http://{host}/.proxy={PROXY_URL}"),
        "lfs.locksverify=false".into(),
    ];
    rules.chain(others).collect()
}
