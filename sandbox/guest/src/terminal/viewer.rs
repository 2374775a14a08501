//! One stream's view of the main terminal, with a bounded queue.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use arq_wire::frame::HEADER;
use arq_wire::{Event, WindowSize};
use tokio::sync::Notify;
use tokio::time::Instant;

/// Above this, a viewer asks the program to wait for it.
const BEHIND: usize = 256 << 10;
/// Above this, its queue is dropped, and it is repainted when it catches up.
const LOST: usize = 1 << 20;
/// A viewer that takes nothing for this long is waited for no more.
pub const STALL_TIMEOUT: Duration = Duration::from_millis(500);
const FRAME: usize = 64 << 10;
const EVENT_COST: usize = 64;

pub enum Role {
    /// Types, and may size the terminal.
    Owner {
        size: Cell<WindowSize>,
        agent: Option<String>,
    },
    Watcher,
    /// The gateway's own, which stays from one program to the next.
    Follower,
}

pub enum Item {
    /// After [`HEADER`] bytes of room.
    Output(Vec<u8>),
    Event(Event),
}

pub struct Viewer {
    pub id: u64,
    pub role: Role,
    queue: RefCell<Vec<Item>>,
    queued: Cell<usize>,
    /// Its queue was dropped, so it needs a repaint.
    pub lost: Cell<bool>,
    /// When it last took any of its queue.
    pub progress: Cell<Instant>,
    pub wake: Notify,
    /// When it attached or last sent input.
    pub heard: Cell<Instant>,
    /// It left a query unanswered, as a closed laptop does, and has sent nothing since.
    pub silent: Cell<bool>,
    told_out_of_memory: Cell<bool>,
}

impl Viewer {
    pub fn new(id: u64, role: Role) -> Self {
        Self {
            id,
            role,
            queue: RefCell::default(),
            queued: Cell::new(0),
            lost: Cell::new(false),
            progress: Cell::new(Instant::now()),
            wake: Notify::new(),
            heard: Cell::new(Instant::now()),
            silent: Cell::new(false),
            told_out_of_memory: Cell::new(false),
        }
    }

    /// Whether it is an owner that gets all output.
    pub fn is_present(&self) -> bool {
        matches!(self.role, Role::Owner { .. }) && !self.lost.get()
    }

    pub fn is_behind(&self) -> bool {
        self.queued.get() > BEHIND
    }

    /// Whether there is room for more. If not, the queue is dropped.
    pub fn keeps_up(&self) -> bool {
        if self.queued.get() > LOST {
            self.queue.borrow_mut().retain(|item| {
                matches!(
                    item,
                    Item::Event(Event::Began { .. } | Event::OutOfMemory | Event::Exited(_))
                )
            });
            self.queued.set(0);
            self.lost.set(true);
            self.wake.notify_one();
        }
        !self.lost.get()
    }

    pub fn output(&self, output: &[u8]) {
        let mut queue = self.queue.borrow_mut();
        for piece in output.chunks(FRAME) {
            match queue.last_mut() {
                Some(Item::Output(frame)) if frame.len() < FRAME => frame.extend_from_slice(piece),
                _ => queue.push(Item::Output([&[0; HEADER], piece].concat())),
            }
        }
        self.queued.set(self.queued.get() + output.len());
        self.wake.notify_one();
    }

    pub fn event(&self, event: Event) {
        self.queue.borrow_mut().push(Item::Event(event));
        self.queued.set(self.queued.get() + EVENT_COST);
        self.wake.notify_one();
    }

    /// Tells a client that memory ran out, unless it has been told.
    pub fn tell_out_of_memory(&self) {
        if !self.told_out_of_memory.replace(true) {
            self.event(Event::OutOfMemory);
        }
    }

    pub fn take(&self) -> Vec<Item> {
        self.queued.set(0);
        self.progress.set(Instant::now());
        self.queue.take()
    }
}
