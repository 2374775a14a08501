//! The states of one sandbox, and the rules that lead from each to the next.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::time::Duration;

use super::protocol::{
    Action, Command, CreateSource, Event, Force, Limit, Operation, Request, Teardown, Ticket,
};
use crate::engine::{ObservedSandbox, SandboxMeta, State};
use crate::model::error::Error;
use crate::model::names::SandboxName;

/// The pause before linking again starts at this and doubles, so that a guest that keeps
/// dropping its link cannot keep the engine busy.
const MIN_RELINK_DELAY: Duration = Duration::from_millis(500);
const MAX_RELINK_DELAY: Duration = Duration::from_secs(15);

/// Whether the sandbox runs, as far as the gateway knows.
#[derive(Debug, Clone, PartialEq)]
enum Phase {
    /// Stopped, missing or not looked at yet.
    Down,
    /// It may run: the reconciler saw it, or a stop failed. The next look at the engine decides.
    Unconfirmed(SandboxMeta),
    /// It runs, and the gateway has no link to its guest.
    Unlinked(SandboxMeta),
    Linked(SandboxMeta),
}

/// The one operation that is under way, and what its outcome is for.
#[derive(Debug, Clone, PartialEq)]
enum Job {
    None,
    Inspecting(Goal),
    /// Whoever wanted the look at the engine has left, so its outcome is ignored.
    Abandoned,
    Starting(Waiter),
    Connecting(SandboxMeta, Waiter),
    CheckingTerminal(SandboxMeta, Ticket, Teardown),
    TearingDown(SandboxMeta, Waiter),
}

/// Why the engine is being asked about the sandbox.
#[derive(Debug, Clone, PartialEq)]
enum Goal {
    /// For all the logins in the queue.
    Login,
    Serve(Ticket, Command),
    Relink,
}

/// Who is told how a job ended.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Waiter {
    /// All the logins in the queue.
    Logins,
    Client(Ticket),
    Nobody,
}

/// How far an ephemeral sandbox is from being gone. A persistent one is always `Held`.
#[derive(Debug, Clone, PartialEq)]
enum Lease {
    Held,
    Released(SandboxMeta),
    Disposed,
}

/// The state of one sandbox's name.
#[derive(Debug, Clone)]
pub struct Machine {
    name: SandboxName,
    phase: Phase,
    job: Job,
    lease: Lease,
    /// Requests that have not been begun or answered, oldest first.
    queue: VecDeque<(Ticket, Request)>,
    sessions: BTreeSet<Ticket>,
    readers: BTreeSet<Ticket>,
    /// A limit that has been reached. The sandbox is stopped as soon as the job ends.
    overdue: Option<Limit>,
    is_relink_due: bool,
    relink_delay: Duration,
    /// Collects the result of one step, and is empty between steps.
    actions: Vec<Action>,
}

impl Machine {
    pub fn new(name: SandboxName) -> Self {
        Self {
            name,
            phase: Phase::Down,
            job: Job::None,
            lease: Lease::Held,
            queue: VecDeque::new(),
            sessions: BTreeSet::new(),
            readers: BTreeSet::new(),
            overdue: None,
            is_relink_due: false,
            relink_delay: MIN_RELINK_DELAY,
            actions: Vec::new(),
        }
    }

    /// Takes one event, and returns what is to be done about it, in order.
    pub fn step(&mut self, event: Event) -> Vec<Action> {
        match event {
            Event::Requested(ticket, request) => self.queue.push_back((ticket, request)),
            Event::Left(ticket) => self.on_left(ticket),
            Event::SeenRunning(sandbox) => self.on_seen_running(sandbox),
            Event::Released(sandbox) => self.lease = Lease::Released(sandbox),
            Event::LinkLost(lasted) => self.on_link_lost(lasted),
            Event::RelinkDue => self.is_relink_due = true,
            Event::LimitReached(limit) => self.on_limit(limit),
            outcome => self.on_outcome(outcome),
        }
        self.answer_logins();
        if self.job == Job::None {
            self.begin_next_job();
        }
        mem::take(&mut self.actions)
    }

    /// The sandbox, while it runs or may be running.
    pub fn supervised(&self) -> Option<&SandboxMeta> {
        match &self.phase {
            Phase::Down => None,
            Phase::Unconfirmed(sandbox) | Phase::Unlinked(sandbox) | Phase::Linked(sandbox) => {
                Some(sandbox)
            }
        }
    }

    /// The client whose command the operation under way is for.
    pub fn client(&self) -> Option<Ticket> {
        match self.job {
            Job::Inspecting(Goal::Serve(ticket, _))
            | Job::Starting(Waiter::Client(ticket))
            | Job::Connecting(_, Waiter::Client(ticket))
            | Job::CheckingTerminal(_, ticket, _)
            | Job::TearingDown(_, Waiter::Client(ticket)) => Some(ticket),
            _ => None,
        }
    }

    /// Whether anything is under way, or waits.
    pub fn is_busy(&self) -> bool {
        self.job != Job::None || !self.queue.is_empty() || !self.readers.is_empty()
    }

    pub fn is_released(&self) -> bool {
        self.lease != Lease::Held
    }

    /// The number of open channels.
    pub fn sessions(&self) -> usize {
        self.sessions.len()
    }

    fn on_left(&mut self, ticket: Ticket) {
        self.queue.retain(|(queued, _)| *queued != ticket);
        self.sessions.remove(&ticket);
        self.readers.remove(&ticket);
        let no_logins = !self.queue.iter().any(|(_, it)| *it == Request::Login);
        self.job = match self.job {
            Job::Inspecting(Goal::Login) if no_logins => Job::Abandoned,
            Job::Inspecting(Goal::Serve(own, _)) if own == ticket => Job::Abandoned,
            Job::Starting(Waiter::Logins) if no_logins => Job::Starting(Waiter::Nobody),
            Job::Starting(Waiter::Client(own)) if own == ticket => Job::Starting(Waiter::Nobody),
            _ => return,
        };
        self.actions.push(Action::Cancel);
    }

    fn on_seen_running(&mut self, sandbox: SandboxMeta) {
        if self.phase == Phase::Down {
            self.phase = Phase::Unconfirmed(sandbox);
            self.is_relink_due = true;
        }
    }

    fn on_link_lost(&mut self, lasted: Duration) {
        if let Phase::Linked(sandbox) = &self.phase {
            self.phase = Phase::Unlinked(sandbox.clone());
            if lasted >= MAX_RELINK_DELAY {
                self.relink_delay = MIN_RELINK_DELAY;
            }
            self.relink_later();
        }
    }

    /// Reading its files is no use of it, or a script that polls `inspect` would keep it running.
    fn is_in_use(&self) -> bool {
        let only_reads = matches!(
            self.job,
            Job::None | Job::Abandoned | Job::Inspecting(Goal::Serve(_, Command::ReadFiles(_)))
        );
        let login_waits = self.queue.iter().any(|(_, it)| *it == Request::Login);
        !only_reads || login_waits || !self.sessions.is_empty()
    }

    fn on_limit(&mut self, limit: Limit) {
        match limit {
            Limit::IdleStop(_) if self.is_in_use() => {}
            _ if self.phase == Phase::Down => {}
            _ => self.overdue = Some(limit),
        }
    }

    fn on_outcome(&mut self, outcome: Event) {
        match (mem::replace(&mut self.job, Job::None), outcome) {
            (Job::Abandoned, Event::Inspected(_)) => {}
            (Job::Inspecting(goal), Event::Inspected(Ok(observed))) => {
                self.notice_if_stopped(observed.as_ref());
                self.pursue(goal, observed);
            }
            (Job::Inspecting(goal), Event::Inspected(Err(error))) => match goal {
                Goal::Login => self.refuse(Waiter::Logins, error),
                Goal::Serve(ticket, _) => self.refuse(Waiter::Client(ticket), error),
                Goal::Relink => self.relink_later(),
            },
            (Job::Starting(waiter), Event::Started(Ok(sandbox))) => self.connect(sandbox, waiter),
            (Job::Starting(waiter), Event::Started(Err(error))) => {
                self.actions.push(Action::Resync);
                self.refuse(waiter, error);
            }
            (Job::Connecting(sandbox, waiter), Event::Connected(Ok(()))) => {
                self.phase = Phase::Linked(sandbox);
                self.grant(waiter);
            }
            (Job::Connecting(_, waiter), Event::Connected(Err(error))) => {
                self.relink_later();
                self.refuse(waiter, error);
            }
            (Job::CheckingTerminal(sandbox, ticket, how), Event::TerminalChecked { is_busy }) => {
                if is_busy {
                    let name = &self.name;
                    let message = format!("a program is running on the main terminal of {name}");
                    let error = Error::conflict(message).with_hint("end it, or add --force");
                    self.refuse(Waiter::Client(ticket), error);
                } else {
                    self.tear_down_if_unused(sandbox, ticket, how);
                }
            }
            (Job::TearingDown(_, waiter), Event::TornDown(Ok(()))) => {
                self.set_down();
                self.grant(waiter);
            }
            (Job::TearingDown(sandbox, waiter), Event::TornDown(Err(error))) => {
                self.phase = Phase::Unconfirmed(sandbox);
                self.relink_later();
                self.refuse(waiter, error);
            }
            // Not the outcome of this job, which therefore goes on.
            (job, _) => self.job = job,
        }
    }

    /// Ends the run of a sandbox that the engine no longer runs.
    fn notice_if_stopped(&mut self, observed: Option<&ObservedSandbox>) {
        let Some(sandbox) = self.supervised().cloned() else {
            return;
        };
        let may_run = observed.is_some_and(|observed| {
            observed.sandbox.id == sandbox.id
                && !matches!(observed.state, State::Stopped | State::Broken)
        });
        if may_run {
            return;
        }
        if !matches!(self.phase, Phase::Unconfirmed(_)) {
            self.actions.push(Action::RecordKilled(sandbox));
        }
        let message = format!("the sandbox {} stopped", self.name);
        self.end_run(Error::unavailable(message).with_hint("connect again"));
    }

    /// Takes the next step towards `goal`, now that the engine has said what exists.
    fn pursue(&mut self, goal: Goal, observed: Option<ObservedSandbox>) {
        match (goal, observed) {
            (Goal::Login, None) => {
                let source = CreateSource::Image {
                    cpus: None,
                    memory: None,
                    recipe: Default::default(),
                };
                self.run(Job::Starting(Waiter::Logins), Operation::Create(source));
            }
            (Goal::Login, Some(observed)) => self.log_in(observed),
            (Goal::Relink, Some(observed)) if observed.state == State::Running => {
                self.connect(observed.sandbox, Waiter::Nobody);
            }
            (Goal::Relink, Some(observed)) if observed.has_stray_services() => {
                let reason = "its services had outlived it".into();
                let job = Job::TearingDown(observed.sandbox.clone(), Waiter::Nobody);
                self.run(job, Operation::Stop(observed.sandbox, reason));
            }
            (Goal::Relink, _) => self.relink_later(),
            (Goal::Serve(ticket, command), observed) => {
                if let Err(error) = self.serve(ticket, command, observed) {
                    self.refuse(Waiter::Client(ticket), error);
                }
            }
        }
    }

    fn log_in(&mut self, observed: ObservedSandbox) {
        match observed.state {
            State::Running => self.connect(observed.sandbox, Waiter::Logins),
            State::Stopped | State::Broken => {
                self.run(Job::Starting(Waiter::Logins), Operation::Start(observed));
            }
            State::Starting | State::Unknown(_) | State::TooNew => {
                let error = observed.state.refusal(&self.name).unwrap_or_else(|| {
                    let name = &self.name;
                    Error::unavailable(format!(
                        "the sandbox {name} is still not ready after two minutes"
                    ))
                    .with_hint("try again later")
                });
                self.refuse(Waiter::Logins, error);
            }
        }
    }

    fn serve(
        &mut self,
        ticket: Ticket,
        command: Command,
        observed: Option<ObservedSandbox>,
    ) -> Result<(), Error> {
        let name = &self.name;
        let existing = |id| {
            let observed = observed.clone().filter(|it| it.sandbox.id == id);
            let observed = observed
                .ok_or_else(|| Error::not_found(format!("the sandbox {name} has been removed")))?;
            match observed.state.refusal(name) {
                Some(error) if observed.state == State::TooNew => Err(error),
                _ => Ok(observed),
            }
        };
        match command {
            Command::Create(_) if observed.is_some() => {
                let error = Error::conflict(format!("the sandbox {name} exists already"));
                return Err(error.with_hint("choose another name, or remove it"));
            }
            Command::Create(source) => {
                let job = Job::Starting(Waiter::Client(ticket));
                self.run(job, Operation::Create(source));
            }
            Command::ReadFiles(id) => {
                existing(id)?;
                self.readers.insert(ticket);
                self.grant(Waiter::Client(ticket));
            }
            Command::SetUp(id, command) => {
                let observed = existing(id)?;
                // Whatever ran there could use the set-up's network.
                if !matches!(observed.state, State::Stopped | State::Broken) {
                    let error =
                        Error::conflict(format!("the sandbox {name} was started meanwhile"));
                    return Err(error.with_hint("try again"));
                }
                let job = Job::Starting(Waiter::Client(ticket));
                self.run(job, Operation::StartAndSetUp(observed, command));
            }
            Command::TearDown(id, how, force) => {
                let ObservedSandbox { sandbox, state, .. } = existing(id)?;
                match (force, state) {
                    (Force::Yes, _) => self.tear_down(sandbox, ticket, how),
                    (Force::No, State::Running) => {
                        let job = Job::CheckingTerminal(sandbox, ticket, how);
                        self.run(job, Operation::CheckTerminal);
                    }
                    (Force::No, _) => self.tear_down_if_unused(sandbox, ticket, how),
                }
            }
        }
        Ok(())
    }

    fn tear_down_if_unused(&mut self, sandbox: SandboxMeta, ticket: Ticket, how: Teardown) {
        if self.sessions.is_empty() {
            return self.tear_down(sandbox, ticket, how);
        }
        let error = Error::conflict(format!("the sandbox {} is in use", self.name))
            .with_hint("end its sessions, or add --force");
        self.refuse(Waiter::Client(ticket), error);
    }

    fn tear_down(&mut self, sandbox: SandboxMeta, ticket: Ticket, how: Teardown) {
        let (done, operation) = match how {
            Teardown::Stop => (
                "stopped",
                Operation::Stop(sandbox.clone(), "a control command".into()),
            ),
            Teardown::Remove => ("removed", Operation::Remove(sandbox.clone())),
        };
        let message = format!("the sandbox {} was {done} by a control command", self.name);
        self.end_run(Error::conflict(message));
        self.run(Job::TearingDown(sandbox, Waiter::Client(ticket)), operation);
    }

    /// Logins need no turn: while there is a link, they are granted whatever else goes on.
    fn answer_logins(&mut self) {
        if self.is_released() {
            let message = format!("the sandbox {} has ended", self.name);
            let error = Error::not_found(message).with_hint("connect again");
            for (ticket, _) in self.queue.drain(..) {
                self.actions.push(Action::Refuse(ticket, error.clone()));
            }
        }
        // A login during the check could start a program that the stop would then kill.
        let is_checking = matches!(self.job, Job::CheckingTerminal(..));
        if matches!(self.phase, Phase::Linked(_)) && !is_checking {
            for ticket in self.take_logins() {
                self.sessions.insert(ticket);
                self.actions.push(Action::Grant(ticket));
            }
        }
    }

    /// The gateway's own duties come before the queue, so that no stream of requests can dodge them.
    fn begin_next_job(&mut self) {
        if let Lease::Released(sandbox) = self.lease.clone() {
            return self.dispose(sandbox);
        }
        if let (Some(limit), Some(sandbox)) = (self.overdue, self.supervised().cloned()) {
            return self.stop_at(limit, sandbox);
        }
        let lacks_link = matches!(self.phase, Phase::Unconfirmed(_) | Phase::Unlinked(_));
        if mem::take(&mut self.is_relink_due) && lacks_link {
            return self.run(Job::Inspecting(Goal::Relink), Operation::Inspect);
        }
        let Some(index) = self.next_in_queue() else {
            return;
        };
        match self.queue[index].clone() {
            (_, Request::Login) => {
                self.run(Job::Inspecting(Goal::Login), Operation::InspectSettled)
            }
            (ticket, Request::Command(command)) => {
                self.queue.remove(index);
                let job = Job::Inspecting(Goal::Serve(ticket, command));
                self.run(job, Operation::Inspect);
            }
        }
    }

    /// The oldest request that can begin. A removal waits for the readers, and new readers for it.
    fn next_in_queue(&self) -> Option<usize> {
        let mut removal_waits = false;
        self.queue.iter().position(|(_, request)| match request {
            Request::Command(Command::TearDown(_, Teardown::Remove, _))
                if !self.readers.is_empty() =>
            {
                removal_waits = true;
                false
            }
            Request::Command(Command::ReadFiles(_)) => !removal_waits,
            _ => true,
        })
    }

    fn dispose(&mut self, sandbox: SandboxMeta) {
        if self.readers.is_empty() {
            self.lease = Lease::Disposed;
            let message = format!("the sandbox {} has ended", self.name);
            self.end_run(Error::not_found(message));
            let job = Job::TearingDown(sandbox.clone(), Waiter::Nobody);
            self.run(job, Operation::Dispose(sandbox));
        }
    }

    fn stop_at(&mut self, limit: Limit, sandbox: SandboxMeta) {
        let stopped = format!("the sandbox {} was stopped at its", self.name);
        let error = match limit {
            Limit::IdleStop(period) => Error::limit(format!("{stopped} idle_stop of {period}")),
            Limit::MaxRuntime(period) => Error::limit(format!("{stopped} max_runtime of {period}"))
                .with_hint("connect again to start it"),
            Limit::Disk(size) => Error::limit(format!("{stopped} disk of {size}")).with_hint(
                match sandbox.ephemeral {
                    true => "it was ephemeral, so its files are gone",
                    false => "connect again, which empties /tmp, and remove files",
                },
            ),
        };
        let operation = Operation::Stop(sandbox.clone(), error.to_string());
        self.end_run(error);
        self.run(Job::TearingDown(sandbox, Waiter::Nobody), operation);
    }

    fn connect(&mut self, sandbox: SandboxMeta, waiter: Waiter) {
        self.phase = Phase::Unlinked(sandbox.clone());
        let job = Job::Connecting(sandbox.clone(), waiter);
        self.run(job, Operation::Connect(sandbox));
    }

    fn run(&mut self, job: Job, operation: Operation) {
        self.job = job;
        self.actions.push(Action::Run(operation));
    }

    fn relink_later(&mut self) {
        if self.phase != Phase::Down {
            self.actions.push(Action::RelinkAfter(self.relink_delay));
            self.relink_delay = (self.relink_delay * 2).min(MAX_RELINK_DELAY);
        }
    }

    fn end_run(&mut self, why: Error) {
        self.actions.push(Action::EndLink(why));
        self.set_down();
    }

    fn set_down(&mut self) {
        self.phase = Phase::Down;
        self.overdue = None;
        self.relink_delay = MIN_RELINK_DELAY;
        // Their channels have been cut, so they keep nothing in use.
        self.sessions.clear();
    }

    /// Logins are granted by [`Self::answer_logins`].
    fn grant(&mut self, waiter: Waiter) {
        if let Waiter::Client(ticket) = waiter {
            self.actions.push(Action::Grant(ticket));
        }
    }

    fn refuse(&mut self, waiter: Waiter, error: Error) {
        let tickets = match waiter {
            Waiter::Logins => self.take_logins(),
            Waiter::Client(ticket) => vec![ticket],
            Waiter::Nobody => Vec::new(),
        };
        for ticket in tickets {
            self.actions.push(Action::Refuse(ticket, error.clone()));
        }
    }

    fn take_logins(&mut self) -> Vec<Ticket> {
        let (logins, others): (VecDeque<_>, _) = mem::take(&mut self.queue)
            .into_iter()
            .partition(|(_, request)| *request == Request::Login);
        self.queue = others;
        logins.into_iter().map(|(ticket, _)| ticket).collect()
    }
}
