//! `ls`, `profiles` and `inspect`.

use serde_json::{Value, json};

use super::CommandContext;
use super::console::{table, yes_or_no};
use crate::config::{Home, Profile, Size};
use crate::engine::{Filter, State, WORKSPACE};
use crate::model::error::{Error, failure};
use crate::model::names::ProfileName;
use crate::sandbox::{SandboxStatus, image_source};
use crate::session::describe_exit;

fn state_name(state: &State) -> &'static str {
    match state {
        State::Starting => "starting",
        State::Running => "running",
        State::Stopped => "stopped",
        State::Broken | State::Unknown(_) | State::TooNew => "failed",
    }
}

pub(super) fn summary(it: &SandboxStatus) -> Value {
    let terminal = super::terminal::terminal_fields(it.terminal.as_ref());
    json!({
        "terminal": terminal["terminal"],
        "last_output": terminal["last_output"],
        "exit": terminal["exit"],
        "id": it.sandbox.meta.id,
        "name": it.sandbox.meta.name.to_string(),
        "profile": it.sandbox.meta.name.profile,
        "owner": it.sandbox.owner,
        "state": state_name(&it.sandbox.state),
        "pending": it.pending,
        "ephemeral": it.sandbox.meta.ephemeral,
        "channels": it.sandbox.channels,
    })
}

fn describe(name: &ProfileName, profile: &Profile) -> Value {
    match &profile.container {
        Some(container) => json!({ "name": name, "kind": profile.kind(), "container": container }),
        None => json!({
            "name": name,
            "kind": profile.kind(),
            "image": image_source(profile),
            "cpus": profile.cpus,
            "memory": profile.memory,
            "max_cpus": profile.max_cpus(),
            "max_memory": profile.max_memory(),
        }),
    }
}

impl CommandContext<'_> {
    pub(super) async fn ls(&self, all: bool) -> Result<(), Error> {
        if all && !self.caller.is_admin() {
            return Err(failure!("only an admin may use --all"));
        }
        let caller = self.caller.name();
        let filter = if all {
            Filter::All
        } else {
            Filter::Owner(caller)
        };
        let sandboxes = &self.control.sandboxes;
        let listed = sandboxes
            .describe(caller, sandboxes.list(caller, filter).await?)
            .await;
        let name = |it: &SandboxStatus| {
            if all {
                format!("{}/{}", it.sandbox.owner, it.sandbox.meta.name)
            } else {
                it.sandbox.meta.name.to_string()
            }
        };
        let rows = listed.iter().map(|it| {
            let fields = summary(it);
            let shown = |key: &str| fields[key].as_str().unwrap_or("-").to_owned();
            let note = if it.pending { "changes pending" } else { "" };
            [
                name(it),
                state_name(&it.sandbox.state).into(),
                it.sandbox.channels.to_string(),
                shown("terminal"),
                shown("last_output"),
                it.sandbox.meta.id.to_string(),
                note.into(),
            ]
        });
        let heading = [
            "NAME",
            "STATE",
            "CHANNELS",
            "TERMINAL",
            "LAST-OUTPUT",
            "ID",
            "NOTE",
        ]
        .map(String::from);
        self.console
            .show(&listed.iter().map(summary).collect::<Vec<_>>(), || {
                table([heading].into_iter().chain(rows))
            })
            .await
    }

    pub(super) async fn profiles(&self) -> Result<(), Error> {
        let own: Vec<(&ProfileName, &Profile)> = self.caller.profiles().collect();
        let rows = own.iter().map(|(name, profile)| match &profile.container {
            Some(container) => [
                name.to_string(),
                profile.kind().into(),
                container.to_string(),
                "-".into(),
                "-".into(),
            ],
            None => [
                name.to_string(),
                profile.kind().into(),
                image_source(profile),
                profile.cpus.to_string(),
                profile.memory.to_string(),
            ],
        });
        let heading = ["NAME", "KIND", "FROM", "CPUS", "MEMORY"].map(String::from);
        let value: Vec<Value> = own
            .iter()
            .map(|(name, profile)| describe(name, profile))
            .collect();
        self.console
            .show(&value, || table([heading].into_iter().chain(rows)))
            .await
    }

    pub(super) async fn inspect(&self, word: &str) -> Result<(), Error> {
        let it = self.find(word).await?;
        let sandboxes = &self.control.sandboxes;
        let container = sandboxes.container_name(&it.sandbox.meta.id);
        let disk = sandboxes.disk_use(&it.sandbox).await;
        let image = match self
            .caller
            .config()
            .profiles
            .get(&it.sandbox.meta.name.profile)
        {
            Some(profile) if profile.container.is_none() => sandboxes.image_tag(profile).await,
            _ => None,
        };
        let (profile, spec) = (
            self.caller
                .config()
                .profiles
                .get(&it.sandbox.meta.name.profile),
            it.spec.as_ref(),
        );
        let mounted =
            spec.is_some_and(|spec| spec.mounts.iter().any(|mount| mount.target == WORKSPACE));
        let (workspace, home) = (
            disk.filter(|_| !mounted).map(|disk| disk.workspace),
            disk.and_then(|disk| disk.home),
        );
        let problem = match &it.sandbox.state {
            State::Broken => {
                Some("its container is gone; the next login makes a new one around its files")
            }
            other => other.problem(),
        };
        let more = json!({
            "problem": problem,
            "container": container,
            "image": image,
            "cpus": spec.map(|spec| spec.cpus),
            "memory": spec.map(|spec| spec.memory),
            "pids": spec.map(|spec| spec.pids),
            "network": spec.map(|spec| &spec.network),
            "runtime": spec.and_then(|spec| spec.runtime.as_ref()),
            "home": profile.map(|profile| if profile.home == Home::Shared { "shared" } else { "own" }),
            "disk": { "workspace": workspace, "home": home },
        });
        let mut value = summary(&it);
        value
            .as_object_mut()
            .into_iter()
            .zip(more.as_object())
            .for_each(|(value, more)| value.extend(more.clone()));
        let size =
            |bytes: Option<u64>| bytes.map_or("unknown".into(), |bytes| Size(bytes).to_string());
        let keys = [
            "name",
            "id",
            "owner",
            "profile",
            "state",
            "problem",
            "pending",
            "ephemeral",
            "channels",
            "terminal",
            "exit",
            "last_output",
            "container",
            "image",
            "runtime",
            "cpus",
            "memory",
            "pids",
            "network",
            "home",
            "disk",
        ];
        let rows = keys
            .into_iter()
            .filter(|key| !value[key].is_null())
            .map(|key| {
                let words = match (key, &value[key]) {
                    ("exit", _) => it
                        .terminal
                        .iter()
                        .filter_map(|status| status.exit.as_ref())
                        .map(describe_exit)
                        .collect(),
                    ("memory", memory) => size(memory.as_u64()),
                    ("disk", _) => format!("workspace {}, home {}", size(workspace), size(home)),
                    (_, Value::String(text)) => text.clone(),
                    (_, Value::Bool(yes)) => yes_or_no(*yes),
                    (_, other) => other.to_string(),
                };
                [key.to_owned(), words]
            });
        self.console.show(&value, || table(rows)).await
    }
}
