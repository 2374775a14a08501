//! The requests that concern the main terminal.

use std::cell::Cell;
use std::io;
use std::rc::Rc;

use arq_wire::frame::{HEADER, Kind};
use arq_wire::{Event, Process, Receiver, Refusal, Reply, Sender, Stream, View, WindowSize};
use tokio::time::Instant;

use super::MainTerminal;
use super::viewer::{Item, Role, Viewer};
use crate::children::Children;
use crate::outcome::StreamOutcome;
use crate::pipe;

/// Keeps a viewer in the terminal's list until it is dropped.
struct ViewerGuard<'a>(&'a MainTerminal, Rc<Viewer>);

impl Drop for ViewerGuard<'_> {
    fn drop(&mut self) {
        self.0
            .viewers
            .borrow_mut()
            .retain(|viewer| viewer.id != self.1.id);
        self.0.sync_to_active_client();
        self.0.drained.notify_one();
        self.0.changed.notify_waiters();
    }
}

/// Whether input is a terminal's own report, such as its focus or its cursor, and not a key.
fn is_report(input: &[u8]) -> bool {
    matches!(
        input,
        [0x1b, b']' | b'P', _, ..]
            | [0x1b, b'[', b'?', ..]
            | [0x1b, b'[', .., b'I' | b'O' | b'R' | b'c' | b'n' | b't']
    )
}

impl MainTerminal {
    fn add_viewer(&self, role: Role) -> ViewerGuard<'_> {
        self.last_id.set(self.last_id.get() + 1);
        let viewer = Rc::new(Viewer::new(self.last_id.get(), role));
        self.viewers.borrow_mut().push(viewer.clone());
        self.sync_to_active_client();
        self.changed.notify_waiters();
        ViewerGuard(self, viewer)
    }

    /// Starts the program unless it runs, and attaches `view`: in one step, so that no output is lost.
    pub async fn open(
        self: &Rc<Self>,
        children: &Children,
        start: Option<Process>,
        view: Option<View>,
        stream: &mut Stream,
    ) -> Result<StreamOutcome, Refusal> {
        let started = self.pty().is_none();
        if started {
            self.start(&start.ok_or(Refusal::NotRunning)?, children)?;
        }
        let Some(view) = view else {
            return Ok(StreamOutcome::With(Reply::Terminal { started, viewer: 0 }));
        };
        if matches!(view, View::Owner { .. }) {
            self.note_seen();
        }
        let guard = self.add_viewer(match view {
            View::Owner { size, agent } => Role::Owner {
                size: Cell::new(size),
                agent,
            },
            View::Watcher => Role::Watcher,
        });
        if let Some(run) = self.run.borrow_mut().as_mut().filter(|_| !started) {
            guard.1.output(&run.screen.repaint(true));
        }
        let viewer = guard.1.id;
        let reply = Reply::Terminal { started, viewer };
        let Stream { sender, receiver } = stream;
        Ok(tokio::select! {
            shown = self.deliver(&guard.1, reply, sender) => shown.into(),
            never = self.take_keys(&guard.1, receiver) => match never {},
        })
    }

    /// Answers [`Request::TerminalStatus`](arq_wire::Request::TerminalStatus).
    pub async fn send_status(&self, sender: &mut Sender) -> io::Result<()> {
        self.check_memory();
        let out_of_memory = (self.run.borrow().as_ref()).is_some_and(|run| run.out_of_memory);
        let reply = Reply::TerminalStatus(self.status());
        sender.message(&reply).await?;
        if out_of_memory {
            sender.message(&Event::OutOfMemory).await?;
        }
        Ok(())
    }

    /// Sends the gateway the output and events of this program and every later one.
    pub async fn follow(&self, stream: &mut Stream) -> StreamOutcome {
        let guard = self.add_viewer(Role::Follower);
        if let Some(run) = self
            .run
            .borrow_mut()
            .as_mut()
            .filter(|run| !run.exit_followed)
        {
            guard.1.event(Event::Began {
                size: run.size,
                resumed: true,
            });
            guard.1.output(&run.screen.repaint(false));
            if run.out_of_memory && !run.out_of_memory_followed {
                guard.1.event(Event::OutOfMemory);
                run.out_of_memory_followed = true;
            }
            if let Some(exit) = &run.exit {
                guard.1.event(Event::Exited(exit.clone()));
                run.exit_followed = true;
            }
        }
        self.deliver(&guard.1, Reply::Done, &mut stream.sender)
            .await
            .into()
    }

    /// Sends `reply`, and then the viewer's queue as it fills.
    async fn deliver(&self, viewer: &Viewer, reply: Reply, sender: &mut Sender) -> io::Result<()> {
        sender.message(&reply).await?;
        loop {
            self.catch_up(viewer);
            let items = viewer.take();
            self.drained.notify_one();
            for item in items {
                match item {
                    Item::Output(frame) => sender.frame(Kind::Stdout, frame).await?,
                    Item::Event(event @ Event::Exited(_))
                        if !matches!(viewer.role, Role::Follower) =>
                    {
                        return sender.message(&event).await;
                    }
                    Item::Event(event) => sender.message(&event).await?,
                }
                viewer.progress.set(Instant::now());
            }
            tokio::select! {
                () = viewer.wake.notified() => {}
                () = sender.abandoned() => return Err(io::ErrorKind::ConnectionReset.into()),
            }
        }
    }

    /// Writes an owner's input to the terminal.
    async fn take_keys(
        &self,
        viewer: &Rc<Viewer>,
        receiver: &mut Receiver,
    ) -> std::convert::Infallible {
        // Weak, so that a viewer never keeps the terminal of an ended program open.
        let pty = self
            .pty()
            .filter(|_| matches!(viewer.role, Role::Owner { .. }))
            .as_ref()
            .map(Rc::downgrade)
            .unwrap_or_default();
        while let Ok(Some(keys)) = receiver.chunk().await
            && let Some(pty) = pty.upgrade()
        {
            viewer.heard.set(Instant::now());
            // The guest has given this answer already.
            if viewer.silent.replace(false) && is_report(&keys) {
                continue;
            }
            if let Some(run) = &mut *self.run.borrow_mut() {
                run.pending_replies = None;
            }
            let leads = self
                .viewers
                .borrow()
                .last()
                .is_some_and(|last| last.id == viewer.id);
            if !leads && !is_report(&keys) {
                self.viewers
                    .borrow_mut()
                    .sort_by_key(|other| other.id == viewer.id);
                self.sync_to_active_client();
            }
            let _ = pipe::write(&pty.writer, &keys).await;
        }
        std::future::pending().await
    }

    pub fn resize_view(&self, id: u64, new: WindowSize) {
        for viewer in self
            .viewers
            .borrow()
            .iter()
            .filter(|viewer| viewer.id == id)
        {
            if let Role::Owner { size, .. } = &viewer.role {
                size.set(new);
            }
        }
        self.sync_to_active_client();
    }

    pub async fn peek(&self, sender: &mut Sender) -> Result<StreamOutcome, Refusal> {
        let text = self
            .run
            .borrow_mut()
            .as_mut()
            .ok_or(Refusal::NotRunning)?
            .screen
            .text();
        let sending = async {
            sender.message(&Reply::Done).await?;
            sender
                .frame(
                    Kind::Stdout,
                    [&[0; HEADER], text.as_bytes(), b"\n"].concat(),
                )
                .await
        };
        Ok(sending.await.into())
    }
}
