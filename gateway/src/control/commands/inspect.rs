//! `inspect`: shows one sandbox in full.

use serde::Serialize;

use super::summary::Summary;
use crate::auth::Action;
use crate::config::{Cpus, Home, Size};
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, Table, View, age, yes_or_no};
use crate::control::words::Words;
use crate::engine::{Route, State, WORKSPACE};
use crate::model::error::Error;
use crate::model::names::{ImageName, ResourceName};
use crate::sandbox::Sandbox;

#[derive(clap::Args)]
pub struct Inspect {
    sandbox: NameArg,
}

#[derive(Serialize)]
pub struct Details {
    #[serde(flatten)]
    summary: Summary,
    problem: Option<String>,
    container: String,
    /// `None` unless it runs.
    link: Option<Route>,
    image: Option<ImageName>,
    runtime: Option<ResourceName>,
    cpus: Option<Cpus>,
    memory: Option<Size>,
    pids: Option<u32>,
    network: Option<ResourceName>,
    home: Option<&'static str>,
    disk: Disk,
    /// What its clone has left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
}

/// `None` is unknown.
#[derive(Serialize)]
struct Disk {
    workspace: Option<Size>,
    home: Option<Size>,
}

impl Command for Inspect {
    type Subject = Sandbox;
    type View = Details;
    const PROGRESS: &'static str = "inspecting the sandbox";
    const SKIPS_PENDING_LINE: bool = true;

    fn audit_words(&self, words: &mut Words) {
        words.name(&self.sandbox).rest();
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Sandbox>, Error> {
        gate.sandbox(Action::Inspect, &self.sandbox).await
    }

    async fn run(self, sandbox: Sandbox, context: Context<'_>) -> Result<Reply<Details>, Error> {
        let sandboxes = &context.services.sandboxes;
        let profile = context
            .permit
            .config()
            .profiles
            .get(&sandbox.meta.name.profile);
        let naming_image = async {
            let profile = profile.filter(|profile| profile.container.is_none())?;
            sandboxes.image_tag(&sandbox.meta, profile).await
        };
        let (status, used, image, link) = tokio::join!(
            context.describe(sandbox.clone()),
            sandboxes.disk_use(&context.caller.user, &sandbox),
            naming_image,
            sandboxes.link_of(&sandbox),
        );
        let status = status?;
        let spec = status.spec.as_ref();
        let is_mounted =
            spec.is_some_and(|it| it.mounts.iter().any(|mount| mount.target == WORKSPACE));
        Ok(Reply::Show(Details {
            summary: Summary::new(&status, &context),
            problem: problem_of(&sandbox.state).map(String::from),
            container: sandboxes.container_name(&sandbox.meta.id),
            link: link.map(|it| it.route().clone()),
            image,
            runtime: spec.and_then(|it| it.runtime.clone()),
            cpus: spec.map(|it| it.cpus),
            memory: spec.map(|it| it.memory),
            pids: spec.and_then(|it| it.pids),
            network: spec.map(|it| it.network.clone()),
            home: profile.map(|it| {
                if it.home == Home::Shared {
                    "shared"
                } else {
                    "own"
                }
            }),
            notes: sandbox
                .checkout
                .iter()
                .flat_map(|it| it.notes.clone())
                .collect(),
            disk: Disk {
                workspace: used.filter(|_| !is_mounted).map(|it| Size(it.workspace)),
                home: used.and_then(|it| it.home).map(Size),
            },
        }))
    }
}

fn problem_of(state: &State) -> Option<&str> {
    match state {
        State::Broken => {
            Some("its container is gone; the next login makes a new one around its files")
        }
        other => other.problem(),
    }
}

impl View for Details {
    fn text(&self, _: &Caller) -> String {
        fn shown(value: Option<impl ToString>) -> Option<String> {
            value.as_ref().map(ToString::to_string)
        }
        let size = |size: Option<Size>| shown(size).unwrap_or("unknown".into());
        let it = &self.summary;
        let disk = format!(
            "workspace {}, home {}",
            size(self.disk.workspace),
            size(self.disk.home)
        );
        let services = it
            .services
            .iter()
            .map(|it| format!("{} {}", it.name, it.state));
        let services = Vec::from_iter(services);
        let checkout = it.checkout.as_ref();
        let rows = [
            ("name", Some(it.name.to_string())),
            ("id", Some(it.id.to_string())),
            ("owner", Some(it.owner.to_string())),
            ("profile", Some(it.profile.to_string())),
            ("state", Some(it.state.into())),
            ("problem", self.problem.clone()),
            ("pending", Some(yes_or_no(it.pending).into())),
            ("ephemeral", Some(yes_or_no(it.ephemeral).into())),
            ("channels", Some(it.channels.to_string())),
            (
                "agent",
                it.agent
                    .as_ref()
                    .map(|it| format!("{} for {}", it.state.name(), age(it.since))),
            ),
            (
                "message",
                it.agent.as_ref().and_then(|it| it.message.clone()),
            ),
            ("tokens", shown(it.tokens)),
            ("repo", checkout.map(|it| it.repo.clone())),
            ("branch", checkout.map(|it| it.branch.clone())),
            ("base", checkout.and_then(|it| it.base.clone())),
            (
                "pull_request",
                checkout.and_then(|it| it.pull_request.clone()),
            ),
            ("terminal", shown(it.terminal.state)),
            ("exit", it.terminal.ending.clone()),
            (
                "out_of_memory",
                it.terminal.out_of_memory.then(|| "yes".into()),
            ),
            (
                "last_output",
                it.terminal.last_output.map(|time| age(time) + " ago"),
            ),
            ("container", Some(self.container.clone())),
            ("link", shown(self.link.as_ref())),
            ("image", shown(self.image.as_ref())),
            (
                "services",
                (!services.is_empty()).then(|| services.join(", ")),
            ),
            ("runtime", shown(self.runtime.as_ref())),
            ("cpus", shown(self.cpus)),
            ("memory", shown(self.memory)),
            ("pids", shown(self.pids)),
            ("network", shown(self.network.as_ref())),
            ("home", shown(self.home)),
            ("disk", Some(disk)),
        ];
        let mut table = Table::without_heading();
        let notes = self.notes.iter().cloned().chain(it.company());
        let notes = notes.map(|it| ("note", Some(it)));
        for (key, value) in rows.into_iter().chain(notes) {
            if let Some(value) = value {
                table.row([key, &value]);
            }
        }
        table.render()
    }
}
