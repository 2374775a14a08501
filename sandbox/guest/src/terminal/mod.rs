//! A sandbox's main terminal, which belongs to the guest and outlives every link.
//!
//! Output goes untouched to each viewer, and into a model of the screen for those who come later.

mod agent;
pub mod screen;
mod stalls;
mod startup;
mod status;
mod streams;
mod typing;
mod viewer;
mod watch;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use arq_wire::agent::Ending;
use arq_wire::frame::HEADER;
use arq_wire::{AGENT_SOCKET, Event, Exit, Process, Program, Refusal, TerminalStatus, WindowSize};
use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::children::{Child, ChildKind, Children};
use crate::pty::{LAST_OUTPUT, Pty};
use crate::{oom, pipe, program, transcripts};
use screen::Screen;
use status::{Found, Scanner, Status};
use viewer::{Role, STALL_TIMEOUT, Viewer};

/// A few bytes can ask the model for much work, so it takes them in pieces, and for only so long.
const PIECE: usize = 1024;
const TURN: Duration = Duration::from_millis(2);
/// How long a client's terminal has to answer a query before the guest does. Codex waits two seconds.
const REPLY_TIMEOUT: Duration = Duration::from_millis(1500);
/// A client that was last heard longer ago may be a closed laptop.
const LIVENESS_WINDOW: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct MainTerminal {
    run: RefCell<Option<Run>>,
    /// In the order in which they last attached or typed, so the active client is the last.
    viewers: RefCell<Vec<Rc<Viewer>>>,
    last_id: Cell<u64>,
    /// Notified when a viewer has taken its queue, or has left.
    drained: Notify,
    /// Notified when the program prints.
    printed: Notify,
    ended: Notify,
    /// Wakes all who wait when the program prints.
    output_changed: Notify,
    /// Notified when the agent's status, or the terminal's, may have changed.
    changed: Notify,
    /// When the owner last attached, or fetched the answer.
    seen_ms: Cell<i64>,
    /// When the latest prompt was entered whose answer has been looked for.
    checked_prompt_ms: Cell<i64>,
    /// Held from a typed line's first key to its Enter.
    keyboard: Mutex<()>,
    /// The number of [`Held`]s.
    holds: Cell<usize>,
}

/// While there is one, no program starts. The one that was ended for it is then forgotten, as its
/// exit is no failure.
pub struct Held<'a>(&'a MainTerminal);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let terminal = self.0;
        terminal.holds.set(terminal.holds.get() - 1);
        terminal.run.borrow_mut().take_if(|run| run.exit.is_some());
        terminal.changed.notify_waiters();
    }
}

/// The latest program, running or not.
struct Run {
    /// `None` once it has ended.
    pty: Option<Rc<Pty>>,
    screen: Screen,
    size: WindowSize,
    exit: Option<Exit>,
    /// Whether an owner surely saw the exit.
    exit_seen: bool,
    /// How many processes had been killed for want of memory when it started.
    oom_kills_before: u64,
    /// Whether one more has been killed while it ran.
    out_of_memory: bool,
    /// Whether a gateway has been told of that, for its record.
    out_of_memory_followed: bool,
    /// Whether a gateway has been told of the exit, for its record.
    exit_followed: bool,
    /// The guest's replies to queries that an owner's terminal should answer, and since when.
    pending_replies: Option<(Instant, String)>,
    last_output: Option<SystemTime>,
    /// When it started, until it has been seen to wait for keys.
    starting: Option<Instant>,
    scanner: Scanner,
    status: Status,
    ended_ms: i64,
    /// The folders in which it keeps its conversations, if it is an agent.
    transcripts: [String; 2],
    /// Its command line, unless it is a shell.
    words: Vec<String>,
}

impl Run {
    fn ending(&self) -> Option<Ending> {
        Some(Ending {
            exit: self.exit.clone()?,
            at_ms: self.ended_ms,
        })
    }

    /// Answers at once, since an agent gives up on reports as soon as a later query is answered.
    fn take_in(&mut self, found: Found, pty: &Pty) {
        match found {
            Found::Query => drop(rustix::io::write(&pty.writer, status::SUPPORTED.as_bytes())),
            Found::Report(text) => self.status.read(&text),
            Found::FullReset => self.status.clear(),
        }
    }
}

impl MainTerminal {
    fn status(&self) -> Option<TerminalStatus> {
        let run = self.run.borrow();
        let Run {
            exit,
            exit_seen,
            last_output,
            ..
        } = run.as_ref()?;
        Some(TerminalStatus {
            attached: self
                .viewers
                .borrow()
                .iter()
                .any(|viewer| matches!(viewer.role, Role::Owner { .. })),
            exit: exit.clone(),
            exit_seen: *exit_seen,
            last_output_ms: last_output.and_then(|time| {
                time.duration_since(UNIX_EPOCH)
                    .ok()?
                    .as_millis()
                    .try_into()
                    .ok()
            }),
        })
    }

    fn pty(&self) -> Option<Rc<Pty>> {
        self.run.borrow().as_ref()?.pty.clone()
    }

    pub fn is_running(&self) -> bool {
        self.pty().is_some()
    }

    /// Also returns the words of the program, if one is running.
    pub fn hold(&self) -> (Option<Vec<String>>, Held<'_>) {
        self.holds.set(self.holds.get() + 1);
        self.changed.notify_waiters();
        let run = self.run.borrow();
        let running = run.as_ref().filter(|run| run.exit.is_none());
        (running.map(|run| run.words.clone()), Held(self))
    }

    fn start(self: &Rc<Self>, process: &Process, children: &Children) -> Result<(), Refusal> {
        if self.holds.get() > 0 {
            return Err(Refusal::Failed("the sandbox is being rewound".into()));
        }
        let terminal = process.terminal.as_ref().ok_or(Refusal::Unsupported)?;
        let command = program::command(process)?;
        let pty = Rc::new(Pty::open(terminal)?);
        let oom_kills_before = oom::kills();
        let child = program::spawn_on(&pty, command, ChildKind::MainProgram, children)?;
        let size = terminal.size;
        let screen = Screen::new(size);
        self.run.replace(Some(Run {
            pty: Some(pty.clone()),
            screen,
            size,
            exit: None,
            exit_seen: false,
            oom_kills_before,
            out_of_memory: false,
            out_of_memory_followed: false,
            exit_followed: false,
            pending_replies: None,
            last_output: None,
            starting: Some(Instant::now()),
            scanner: Scanner::default(),
            status: Status::new(),
            ended_ms: 0,
            transcripts: transcripts::folders(&process.env),
            words: match &process.program {
                Program::Argv(words) => words.clone(),
                _ => Vec::new(),
            },
        }));
        self.changed.notify_waiters();
        for follower in self.viewers.borrow().iter() {
            follower.event(Event::Began {
                size,
                resumed: false,
            });
        }
        tokio::task::spawn_local(self.clone().supervise(pty, child, oom_kills_before));
        Ok(())
    }

    /// Looks after a program from its start to its end.
    async fn supervise(self: Rc<Self>, pty: Rc<Pty>, child: Child, oom_kills_before: u64) {
        let ranking = oom::rank_new_processes(child.pid, &self.printed);
        let noticing = async {
            oom::wait_for_kill(oom_kills_before).await;
            self.check_memory();
            std::future::pending().await
        };
        let exit = tokio::select! {
            exit = self.copy_output(&pty, child) => exit,
            never = ranking => match never {},
            never = noticing => never,
            never = self.discount_stalls(&pty) => match never {},
        };
        self.check_memory();
        self.end(exit);
    }

    /// Notes a kill for want of memory while the program runs, and tells those who can be told now.
    fn check_memory(&self) {
        let Some(run) = &mut *self.run.borrow_mut() else {
            return;
        };
        if run.exit.is_some() || run.out_of_memory || oom::kills() <= run.oom_kills_before {
            return;
        }
        run.out_of_memory = true;
        self.changed.notify_waiters();
        // A line of ours would spoil a picture that the program draws, so then it waits for the exit.
        let is_plain = run.screen.is_plain();
        for viewer in self.viewers.borrow().iter() {
            if matches!(viewer.role, Role::Follower) {
                run.out_of_memory_followed = true;
                viewer.event(Event::OutOfMemory);
            } else if is_plain {
                viewer.tell_out_of_memory();
            }
        }
    }

    /// Shows all that the program prints, and returns its exit.
    async fn copy_output(&self, pty: &Pty, mut child: Child) -> Exit {
        let exit = loop {
            self.pace().await;
            let due = self.run.borrow().as_ref().and_then(|run| {
                run.pending_replies
                    .as_ref()
                    .map(|(since, _)| *since + REPLY_TIMEOUT)
            });
            tokio::select! {
                Some(output) = pipe::read(&pty.reader) => self.show(pty, &output[HEADER..]).await,
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => self.answer_queries(pty),
                exit = &mut child.exit => break exit.unwrap_or(Exit::Status(u8::MAX)),
            }
        };
        let mut drained = 0;
        while drained < LAST_OUTPUT
            && let Ok(Some(output)) = pipe::read_now(&pty.reader)
        {
            drained += output.len();
            self.show(pty, &output[HEADER..]).await;
        }
        exit
    }

    /// Waits for the fastest owner, for as long as it makes progress.
    async fn pace(&self) {
        loop {
            let present: Vec<_> = self
                .viewers
                .borrow()
                .iter()
                .filter(|viewer| viewer.is_present())
                .cloned()
                .collect();
            let due = present
                .iter()
                .map(|viewer| viewer.progress.get() + STALL_TIMEOUT)
                .max();
            match due.filter(|&due| {
                due > Instant::now() && present.iter().all(|viewer| viewer.is_behind())
            }) {
                Some(due) => drop(timeout_at(due, self.drained.notified()).await),
                None => return,
            }
        }
    }

    /// Gives output to the model of the screen and to each viewer.
    async fn show(&self, pty: &Pty, output: &[u8]) {
        self.printed.notify_one();
        let mut turn = Instant::now();
        for piece in output.chunks(PIECE) {
            if let Some(run) = &mut *self.run.borrow_mut() {
                let mut found = Vec::new();
                let piece = &*run.scanner.scan(piece, &mut found);
                for found in found {
                    run.take_in(found, pty);
                    self.changed.notify_waiters();
                }
                let answers = run.screen.process(piece);
                let viewers = self.viewers.borrow();
                run.last_output = Some(SystemTime::now());
                viewers
                    .iter()
                    .filter(|viewer| viewer.keeps_up())
                    .for_each(|viewer| viewer.output(piece));
                let is_attended = viewers
                    .iter()
                    .any(|viewer| viewer.is_present() && !viewer.silent.get());
                if !answers.is_empty() && is_attended {
                    run.pending_replies
                        .get_or_insert_with(|| (Instant::now(), String::new()))
                        .1 += &answers;
                } else if !answers.is_empty() {
                    let _ = rustix::io::write(&pty.writer, answers.as_bytes());
                }
            }
            self.output_changed.notify_waiters();
            if turn.elapsed() > TURN {
                tokio::task::yield_now().await;
                turn = Instant::now();
            }
        }
    }

    /// Answers the queries that the attached clients have left unanswered.
    fn answer_queries(&self, pty: &Pty) {
        if let Some((_, answers)) = self
            .run
            .borrow_mut()
            .as_mut()
            .and_then(|run| run.pending_replies.take())
        {
            self.viewers
                .borrow()
                .iter()
                .for_each(|viewer| viewer.silent.set(true));
            let _ = rustix::io::write(&pty.writer, answers.as_bytes());
        }
    }

    /// Notes the exit, and tells every viewer. Only followers stay for the next program.
    fn end(&self, exit: Exit) {
        self.ended.notify_waiters();
        let viewers = self.viewers.take();
        viewers.iter().for_each(|viewer| self.catch_up(viewer));
        let Some(run) = &mut *self.run.borrow_mut() else {
            return;
        };
        let is_plain = run.screen.is_plain();
        run.pty = None;
        run.exit = Some(exit.clone());
        for viewer in viewers {
            run.exit_seen |= viewer.is_present() && viewer.heard.get().elapsed() < LIVENESS_WINDOW;
            if matches!(viewer.role, Role::Follower) {
                run.exit_followed = true;
                self.viewers.borrow_mut().push(viewer.clone());
            } else {
                if !is_plain {
                    viewer.output(run.screen.reset().as_bytes());
                }
                if run.out_of_memory {
                    viewer.tell_out_of_memory();
                }
            }
            viewer.event(Event::Exited(exit.clone()));
        }
        run.status.end();
        run.ended_ms = status::now_ms();
        if run.exit_seen {
            self.seen_ms.set(run.ended_ms);
        }
        self.changed.notify_waiters();
    }

    /// Repaints a viewer that has lost output.
    fn catch_up(&self, viewer: &Viewer) {
        if let (true, Some(run)) = (viewer.lost.replace(false), &mut *self.run.borrow_mut()) {
            if matches!(viewer.role, Role::Follower) {
                viewer.event(Event::Skipped);
                viewer.event(Event::Resized(run.size));
            }
            viewer.output(&run.screen.repaint(false));
        }
    }

    /// Gives the terminal the size of the last owner, and the program the last forwarded agent.
    fn sync_to_active_client(&self) {
        let viewers = self.viewers.borrow();
        let mut owners = viewers
            .iter()
            .rev()
            .filter_map(|viewer| match &viewer.role {
                Role::Owner { size, agent } => Some((size.get(), agent)),
                _ => None,
            });
        if let (Some((size, _)), Some(run)) = (owners.clone().next(), &mut *self.run.borrow_mut())
            && size != run.size
            && size.columns.min(size.rows) > 0
        {
            run.size = size;
            run.screen.resize(size);
            if let Some(pty) = &run.pty {
                let _ = pty.resize(size);
            }
            let followers = viewers
                .iter()
                .filter(|viewer| matches!(viewer.role, Role::Follower) && viewer.keeps_up());
            followers.for_each(|follower| follower.event(Event::Resized(size)));
        }
        if let Some(agent) = owners.find_map(|(_, agent)| agent.as_ref()) {
            let _ = std::fs::remove_file(AGENT_SOCKET);
            let _ = std::os::unix::fs::symlink(agent, AGENT_SOCKET);
        }
    }
}
