//! The one task that owns a sandbox: it turns what happens into events, and actions into I/O.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::activity::Activity;
use super::hooks::Transition;
use super::machine::{Action, Event, Limit, Machine, Operation, Ticket};
use super::mailbox::{Envelope, Mailbox, Message, Snapshot};
use super::operations::Operations;
use super::quota::Reservation;
use super::work::{Identity, Outcome, Work};
use super::{disk_limit, watchdog};
use crate::engine::SandboxMeta;
use crate::guest::Link;
use crate::model::error::Error;
use crate::model::names::UserName;

/// Senders wait when it is full. The actor never waits for anything before it reads on.
const MAILBOX_SIZE: usize = 32;

pub struct Actor {
    operations: Arc<Operations>,
    identity: Identity,
    activity: Arc<Activity>,
    machine: Machine,
    inbox: mpsc::Receiver<Envelope>,
    own_sender: mpsc::WeakSender<Envelope>,
    snapshot: watch::Sender<Snapshot>,

    next_ticket: u64,
    replies: HashMap<Ticket, oneshot::Sender<Result<Snapshot, Error>>>,
    /// Who gave each command.
    callers: HashMap<Ticket, UserName>,
    /// Each ends when a client leaves, or when an ephemeral sandbox is released.
    departures: FuturesUnordered<BoxFuture<'static, Event>>,

    operation: Option<BoxFuture<'static, Outcome>>,
    cancel_operation: CancellationToken,
    starting: Option<SandboxMeta>,
    /// With the time at which it was made.
    link: Option<(Arc<Link>, Instant)>,
    relink_at: Option<Instant>,
    watchdog: Option<BoxFuture<'static, Limit>>,
    reservation: Option<Reservation>,
}

impl Actor {
    /// The actor does nothing until it is [run](Self::run).
    pub fn new(operations: Arc<Operations>, identity: Identity) -> (Self, Mailbox) {
        let (sender, inbox) = mpsc::channel(MAILBOX_SIZE);
        let (snapshot, snapshots) = watch::channel(Snapshot::default());
        let departures = FuturesUnordered::new();
        if let Identity::Ephemeral(sandbox, released) = identity.clone() {
            let released = released.cancelled_owned();
            departures.push(released.map(|()| Event::Released(sandbox)).boxed());
        }
        let activity = Activity::new(identity.owner().cloned());
        let actor = Self {
            operations,
            machine: Machine::new(identity.name().clone()),
            identity,
            activity: activity.clone(),
            inbox,
            own_sender: sender.downgrade(),
            snapshot,
            next_ticket: 0,
            replies: HashMap::new(),
            callers: HashMap::new(),
            departures,
            operation: None,
            cancel_operation: CancellationToken::new(),
            starting: None,
            link: None,
            relink_at: None,
            watchdog: None,
            reservation: None,
        };
        let mailbox = Mailbox {
            sender,
            snapshot: snapshots,
            activity,
        };
        (actor, mailbox)
    }

    /// Runs until there is nothing to do or to watch, and nobody has the mailbox. `sender` is one
    /// of the actor's own, which it holds on to for as long as it has a reason to live.
    pub async fn run(mut self, sender: mpsc::Sender<Envelope>) {
        let stopping = self.operations.tasks.stopping().clone();
        let mut _keep_alive = Some(sender).filter(|_| self.has_reason_to_live());
        loop {
            let is_serving = !stopping.is_cancelled();
            let link = self.link.as_ref().map(|(link, _)| link.closed());
            // Losses and departures come first, so that no request is judged on a stale state.
            tokio::select! {
                biased;
                Some(()) = OptionFuture::from(link) => {
                    let lasted = self.link.take().map_or(Duration::ZERO, |(_, made)| made.elapsed());
                    self.step(Event::LinkLost(lasted));
                }
                Some(event) = self.departures.next() => self.step(event),
                Some((event, link)) = OptionFuture::from(self.operation.as_mut()) => {
                    self.operation = None;
                    self.starting = None;
                    self.link = link.map(|link| (link, Instant::now())).or(self.link.take());
                    self.step(event);
                }
                Some(()) = OptionFuture::from(self.relink_at.map(sleep_until)), if is_serving => {
                    self.relink_at = None;
                    self.step(Event::RelinkDue);
                }
                Some(limit) = OptionFuture::from(self.watchdog.as_mut()), if is_serving => {
                    self.watchdog = None;
                    self.step(Event::LimitReached(limit));
                }
                () = stopping.cancelled(), if is_serving => {}
                envelope = self.inbox.recv() => {
                    let Some(envelope) = envelope else { return };
                    // Taken while the envelope still holds a sender, or the mailbox could close.
                    _keep_alive = self.own_sender.upgrade();
                    self.receive(envelope.message);
                }
            }
            if !self.has_reason_to_live() {
                _keep_alive = None;
            }
        }
    }

    /// A persistent sandbox outlives the gateway, so shutdown waits only for its work in hand.
    fn has_reason_to_live(&self) -> bool {
        let is_serving = !self.operations.tasks.stopping().is_cancelled();
        self.machine.is_busy()
            || match self.identity {
                Identity::Persistent(..) => is_serving && self.machine.supervised().is_some(),
                Identity::Ephemeral(..) => !self.machine.is_released(),
            }
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Request {
                request,
                caller,
                reply,
                left,
            } => {
                self.next_ticket += 1;
                let ticket = Ticket(self.next_ticket);
                self.replies.insert(ticket, reply);
                self.callers.extend(caller.map(|caller| (ticket, caller)));
                let departure = left.cancelled_owned().map(move |()| Event::Left(ticket));
                self.departures.push(departure.boxed());
                self.step(Event::Requested(ticket, request));
            }
            Message::SeenRunning(sandbox) => self.step(Event::SeenRunning(sandbox)),
            Message::Assign(owner, reservation) => {
                self.reservation = Some(reservation);
                if self.activity.assign(owner) {
                    self.activity.reset();
                }
            }
        }
    }

    fn step(&mut self, event: Event) {
        if let Event::Left(ticket) = &event {
            self.replies.remove(ticket);
            self.callers.remove(ticket);
        }
        let was_supervised = self.machine.supervised().is_some();
        let mut answers = Vec::new();
        for action in self.machine.step(event) {
            match action {
                Action::Grant(ticket) => answers.push((ticket, Ok(()))),
                Action::Refuse(ticket, error) => answers.push((ticket, Err(error))),
                Action::Run(operation) => self.operation = Some(self.begin(operation)),
                Action::Cancel => self.cancel_operation.cancel(),
                Action::EndLink(why) => {
                    if let Some((link, _)) = self.link.take() {
                        link.end(why);
                    }
                }
                Action::RecordKilled(sandbox) => self.record_killed(sandbox),
                Action::RelinkAfter(delay) => self.relink_at = Some(Instant::now() + delay),
                Action::Resync => self.operations.gc_queue.request_resync(),
            }
        }
        if !was_supervised && self.machine.supervised().is_some() {
            self.activity.reset();
        }
        self.update_watchdog();
        // Published first, so that a client's next command sees what this one did.
        let snapshot = self.publish();
        for (ticket, answer) in answers {
            if let Some(reply) = self.replies.remove(&ticket) {
                let _ = reply.send(answer.map(|()| snapshot.clone()));
            }
        }
    }

    fn update_watchdog(&mut self) {
        if self.machine.supervised().is_none() {
            self.watchdog = None;
        } else if self.watchdog.is_none() {
            let watching = watchdog::until_limit(
                self.operations.config.clone(),
                self.identity.name().profile.clone(),
                self.activity.clone(),
                self.snapshot.subscribe(),
            );
            let measuring = disk_limit::until_full(
                self.operations.clone(),
                self.identity.name().profile.clone(),
                self.activity.clone(),
                self.snapshot.subscribe(),
            );
            let first = async {
                tokio::select! {
                    limit = watching => limit,
                    size = measuring => Limit::Disk(size),
                }
            };
            self.watchdog = Some(first.boxed());
        }
    }

    fn publish(&self) -> Snapshot {
        let snapshot = Snapshot {
            starting: self.starting.clone(),
            supervised: self.machine.supervised().cloned(),
            ephemeral: match &self.identity {
                Identity::Ephemeral(sandbox, _) => Some(sandbox.clone()),
                Identity::Persistent(..) => None,
            },
            link: self.link.as_ref().map(|(link, _)| link.clone()),
            sessions: self.machine.sessions(),
            is_released: self.machine.is_released(),
        };
        self.snapshot.send_replace(snapshot.clone());
        snapshot
    }

    fn record_killed(&self, sandbox: SandboxMeta) {
        let operations = self.operations.clone();
        let owner = self.activity.owner().cloned();
        let step = Transition::Stopped("it was killed, or its engine stopped".into());
        let recording = async move { operations.record(&sandbox, owner.as_ref(), step).await };
        self.operations.tasks.spawn(recording);
    }

    fn begin(&mut self, operation: Operation) -> BoxFuture<'static, Outcome> {
        // Shutdown cancels whatever can be cancelled.
        self.cancel_operation = self.operations.tasks.stopping().child_token();
        let work = Work {
            operations: self.operations.clone(),
            identity: self.identity.clone(),
            activity: self.activity.clone(),
            cancel: self.cancel_operation.clone(),
            caller: (self.machine.client()).and_then(|ticket| self.callers.get(&ticket).cloned()),
        };
        let no_link = |event| (event, None);
        match operation {
            Operation::Inspect => work.inspect().map(no_link).boxed(),
            Operation::InspectSettled => work.inspect_settled().map(no_link).boxed(),
            Operation::Create(source) => {
                let sandbox = self.starting.insert(self.identity.new_sandbox(&source));
                work.create(sandbox.clone(), source).map(no_link).boxed()
            }
            Operation::Start(observed) => {
                self.starting = Some(observed.sandbox.clone());
                work.start(observed, None).map(no_link).boxed()
            }
            Operation::StartAndSetUp(observed, command) => {
                self.starting = Some(observed.sandbox.clone());
                work.start(observed, Some(command)).map(no_link).boxed()
            }
            Operation::Connect(sandbox) => work.connect(sandbox).boxed(),
            Operation::CheckTerminal => {
                let link = self.link.as_ref().map(|(link, _)| link.clone());
                work.check_terminal(link).map(no_link).boxed()
            }
            Operation::Stop(sandbox, reason) => work.stop(sandbox, reason).map(no_link).boxed(),
            Operation::Remove(sandbox) => work.remove(sandbox).map(no_link).boxed(),
            Operation::Dispose(sandbox) => work.dispose(sandbox).map(no_link).boxed(),
        }
    }
}
