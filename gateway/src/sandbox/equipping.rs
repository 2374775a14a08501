//! Makes a running sandbox fit for work: waits for its services, and runs its set-up.

use std::sync::Arc;
use std::time::Duration;

use arq_wire::{Address, Process, Program, Request};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::activity::Activity;
use super::hooks::Transition;
use super::operations::{Operations, unless_cancelled};
use super::setup::{self, SetupReport, SetupRun, SetupWindow};
use super::shares::Call;
use super::spec;
use super::variables::variables;
use crate::audit::Outcome;
use crate::config::{Profile, Service};
use crate::engine::{Filter, SandboxMeta, ServiceState, WORKSPACE};
use crate::guest::Link;
use crate::model::error::Error;
use crate::model::names::ServiceName;
use crate::store::markers::Marker;

const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// How often the engine is asked whether a service that does not listen yet has ended.
const STATE_INTERVAL: Duration = Duration::from_secs(1);

const SHARES_FILES: &str =
    "the sandbox shares files with others, so only `setup --wide` opens setup_allow";

/// Which hosts a set-up may reach.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Those of the sandbox.
    Narrow,
    /// The profile's `setup_allow` too.
    Wide,
}

pub struct Equipping<'a> {
    pub operations: &'a Operations,
    pub sandbox: &'a SandboxMeta,
    pub profile: &'a Profile,
    pub activity: &'a Arc<Activity>,
    /// Fires when nobody waits any more.
    pub cancel: &'a CancellationToken,
}

impl Equipping<'_> {
    /// For a sandbox that has just started, and that no login can reach yet.
    pub async fn before_logins(&self, setup: Option<(&SetupRun, Reach)>) -> Result<(), Error> {
        let has_services = self.services().next().is_some();
        if setup.is_none() && !has_services {
            return Ok(());
        }
        let is_wide = matches!(setup, Some((_, Reach::Wide))) && self.has_wider_network();
        let window = Arc::new(SetupWindow::closed(has_services));
        let on_link = is_wide.then_some(&window);
        let connecting = (self.operations).connect(self.sandbox, self.activity, on_link);
        let link = unless_cancelled(self.cancel, connecting).await?;
        let equipped = self.on_own_link(&link, &window, setup).await;
        link.end(Error::conflict("the set-up has ended"));
        equipped
    }

    /// Runs the set-up as any command would run, whatever else goes on in the sandbox.
    pub async fn beside_logins(&self, link: &Link, run: &SetupRun) -> Result<(), Error> {
        let report = self.run_setup(link, run, Reach::Narrow, false).await;
        self.conclude(report).await
    }

    async fn on_own_link(
        &self,
        link: &Link,
        window: &SetupWindow,
        setup: Option<(&SetupRun, Reach)>,
    ) -> Result<(), Error> {
        let waiting = unless_cancelled(self.cancel, self.wait_for_services(link));
        let Some((run, reach)) = setup else {
            return waiting.await;
        };
        if let Err(error) = unless_cancelled(&run.interrupted, waiting).await {
            self.mark_outcome(false).await;
            let hint = format!(
                "{}; the set-up has not run, so {}",
                error.hint().unwrap_or_default(),
                self.how_to_retry()
            );
            return Err(if self.sandbox.ephemeral {
                error
            } else {
                error.with_hint(hint)
            });
        }
        window.open();
        let mut report = self.run_setup(link, run, reach, true).await;
        let reached = window.close().into_iter().map(Into::into).collect();
        let checkout = self.operations.checkouts.get(&self.sandbox.id);
        if checkout.is_some_and(|it| it.devcontainer.is_some()) {
            report.offered_hosts = reached;
        } else if self.profile.egress.keep_setup_hosts {
            report.kept_hosts = reached;
        }
        if reach == Reach::Narrow && self.has_wider_network() && report.failure().is_some() {
            report.output.push(format!("arq: {SHARES_FILES}"));
        }
        let is_over = report.is_over;
        let concluded = self.conclude(report).await;
        if !is_over {
            let (owner, reason) = (self.activity.owner(), "its set-up could not be ended");
            let stopping = (self.operations).stop(owner, owner, self.sandbox, reason.into());
            stopping.await?;
        }
        concluded
    }

    fn services(&self) -> impl Iterator<Item = (&ServiceName, &Service)> {
        spec::services(&self.sandbox.recipe, self.profile)
    }

    fn has_wider_network(&self) -> bool {
        !self.profile.egress.setup_allow.is_empty()
    }

    fn how_to_retry(&self) -> String {
        let host = self.operations.config.get().host_alias.clone();
        let wide = match self.has_wider_network() {
            true => ", and --wide if it needs more hosts",
            false => "",
        };
        let name = self.full_name();
        format!(
            "run it with `ssh arq@{host} setup {name}`, adding --command for another command{wide}"
        )
    }

    /// Has `ls` tell of a failed set-up until one succeeds.
    async fn mark_outcome(&self, has_succeeded: bool) {
        let (markers, id) = (&self.operations.markers, &self.sandbox.id);
        let marked = match has_succeeded || self.sandbox.ephemeral {
            true => markers.clear(id, Marker::SetupFailed).await,
            false => markers.set(id, Marker::SetupFailed).await,
        };
        if let Err(error) = marked {
            tracing::warn!(%error, "cannot note how the set-up ended");
        }
    }

    fn tell(&self, line: &str) {
        self.operations.progress.tell(self.sandbox, line);
    }

    /// The sandbox as a control command takes it, from its owner or an admin.
    fn full_name(&self) -> String {
        match self.activity.owner() {
            Some(owner) => format!("{owner}/{}", self.sandbox.name),
            None => self.sandbox.name.to_string(),
        }
    }

    /// Waits for all, and fails with the first that is not ready.
    async fn wait_for_services(&self, link: &Link) -> Result<(), Error> {
        let began = Instant::now();
        let mut first_failure = Ok(());
        for (name, service) in self.services() {
            self.tell(&format!("waiting for the service {name}"));
            let ready = self.wait_for_service(link, name, service, began).await;
            first_failure = first_failure.and(ready);
        }
        first_failure
    }

    async fn wait_for_service(
        &self,
        link: &Link,
        name: &ServiceName,
        service: &Service,
        began: Instant,
    ) -> Result<(), Error> {
        let mut ask_at = Instant::now();
        let problem = loop {
            if Instant::now() >= ask_at {
                if !self.is_running(name).await? {
                    break "has ended".to_owned();
                }
                ask_at = Instant::now() + STATE_INTERVAL;
            }
            let Some(port) = service.port.map(u16::from) else {
                return Ok(());
            };
            let host = "localhost".into();
            let probe = Request::Connect(Address::Tcp { host, port });
            if let Ok(mut probe) = link.request(&probe).await {
                // A reset would show as an error in the server's log.
                probe.sender.finish();
                let _ = timeout(PROBE_INTERVAL, probe.receiver.chunk()).await;
                return Ok(());
            }
            if began.elapsed() >= service.start_timeout.0 {
                break format!(
                    "does not listen on port {port} after {}",
                    service.start_timeout
                );
            }
            sleep(PROBE_INTERVAL).await;
        };
        let owner = self.activity.owner();
        let output = (self.operations).service_output(owner, &self.sandbox.id, name);
        let error = Error::unavailable(format!("the service {name} {problem}"));
        let host = self.operations.config.get().host_alias.clone();
        let hint = format!("see `ssh arq@{host} services {}`", self.full_name());
        Err(error.with_output(&output.await).with_hint(self.stays(hint)))
    }

    async fn is_running(&self, service: &ServiceName) -> Result<bool, Error> {
        let Operations { engine, shares, .. } = self.operations;
        let listing = engine.list(Filter::Id(&self.sandbox.id));
        let listed = shares
            .run(self.activity.owner(), Call::Query, listing)
            .await?;
        let mut states = listed.iter().filter_map(|it| it.services.get(service));
        Ok(states.next() == Some(&ServiceState::Running))
    }

    async fn run_setup(
        &self,
        link: &Link,
        run: &SetupRun,
        reach: Reach,
        alone: bool,
    ) -> SetupReport {
        let Self {
            operations,
            sandbox,
            profile,
            ..
        } = *self;
        let command = run.command.as_str();
        let started = Transition::SetupStarted {
            command: command.into(),
            is_wide: reach == Reach::Wide && self.has_wider_network(),
        };
        operations
            .record(sandbox, self.activity.owner(), started)
            .await;
        self.tell("running the set-up");
        let process = Process {
            program: Program::ShellCommand(command.into()),
            terminal: None,
            env: variables(profile, &sandbox.name, &operations.config.get().host_alias),
            workdir: Some(profile.workdir.clone().unwrap_or(WORKSPACE.into())),
        };
        let limit = profile.setup_timeout;
        let cut_short = async {
            tokio::select! {
                () = self.cancel.cancelled() => Outcome::Disconnected,
                () = run.interrupted.cancelled() => Outcome::Error("a control command ended it".into()),
                () = sleep(limit.0) => Outcome::Error(format!("it reached its setup_timeout of {limit}")),
            }
        };
        let show = |line: &str| self.tell(&format!("| {line}"));
        setup::run(link, process, alone, cut_short, show).await
    }

    /// Puts the report on record, which also makes the grants, and fails if the set-up did.
    async fn conclude(&self, report: SetupReport) -> Result<(), Error> {
        let Self {
            operations,
            sandbox,
            ..
        } = *self;
        let ended = Transition::SetupEnded(report.clone().into());
        operations
            .record(sandbox, self.activity.owner(), ended)
            .await;
        self.mark_outcome(report.failure().is_none()).await;
        let hosts = Vec::from_iter(report.kept_hosts.iter().map(ToString::to_string));
        let kept = (!hosts.is_empty()).then(|| kept_hosts_line(&hosts));
        let Some(failure) = report.failure() else {
            kept.inspect(|line| self.tell(line));
            return Ok(());
        };
        // What was ignored of the repository's wishes may be the cause.
        let checkout = operations.checkouts.get(&sandbox.id);
        let notes = checkout
            .iter()
            .flat_map(|it| &it.notes)
            .map(|it| format!("arq: {it}"));
        let output = Vec::from_iter(report.last_lines().iter().cloned().chain(kept).chain(notes));
        let error = Error::invalid(format!("the set-up of {} {failure}", sandbox.name));
        Err(error
            .with_output(&output)
            .with_hint(self.stays(self.how_to_retry())))
    }

    /// `hint`, for a sandbox that can still be entered.
    fn stays(&self, hint: String) -> String {
        match self.sandbox.ephemeral {
            true => "ask the gateway's operator".into(),
            false => format!("the sandbox stays and can be entered; {hint}"),
        }
    }
}

pub fn kept_hosts_line(hosts: &[String]) -> String {
    format!(
        "the set-up reached these hosts, which stay granted: {}",
        hosts.join(" ")
    )
}
