//! The lines that wait to be written, in one lane for each account.
//!
//! The writer takes a little from every lane in each round, so a flood delays only its own lane.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::line::Draft;
use crate::audit::account::Account;
use crate::audit::counts::Counter;
use crate::audit::event::Event;
use crate::runtime::Share;

/// While a lane holds this many bytes, those who can wait do.
const HIGH_WATER: usize = 1 << 20;
/// While it holds this many, further lines are only counted.
const MAX_LANE: usize = 8 << 20;
/// The bytes after which a round goes on to the next lane.
const QUANTUM: usize = 128 << 10;
/// One account's steady rate. It is far below the speed of pruning, so no flood can fill the disk.
const BYTES_A_SECOND: f64 = (2 << 20) as f64;
/// How far an account may run ahead of that rate.
const BURST: Duration = Duration::from_secs(1);

/// Tells whether a line was written. It is closed unanswered if the line was only counted.
pub type Receipt = oneshot::Receiver<io::Result<()>>;

pub struct Item {
    pub draft: Draft,
    pub written: oneshot::Sender<io::Result<()>>,
    size: usize,
    /// Its place among the items of all lanes.
    order: u64,
}

pub struct Queue {
    lanes: Mutex<Lanes>,
    /// Keeps one account's waiting callers in order.
    turns: Share<Account>,
    pushed: Notify,
    taken: Notify,
    counter: Counter,
}

#[derive(Default)]
struct Lanes {
    by_account: HashMap<Account, Lane>,
    next_order: u64,
}

struct Lane {
    items: VecDeque<Item>,
    bytes: usize,
    /// The lines that found no room since the last round.
    skipped: u64,
    /// When all that was taken would have been written, at the steady rate.
    paid_at: Instant,
}

impl Queue {
    pub fn new(counter: Counter) -> Self {
        Self {
            lanes: Mutex::default(),
            turns: Share::new(1),
            pushed: Notify::new(),
            taken: Notify::new(),
            counter,
        }
    }

    pub fn push(&self, draft: Draft) -> Receipt {
        let (written, receipt) = oneshot::channel();
        let size = draft.size();
        let account = draft.account();
        self.counter.event(draft.event());

        let mut lanes = self.lanes.lock();
        lanes.next_order += 1;
        let order = lanes.next_order;
        let lane = lanes.by_account.entry(account).or_insert_with(Lane::new);
        if lane.bytes >= MAX_LANE {
            lane.skipped += 1;
            self.counter.failure();
        } else {
            lane.bytes += size;
            lane.items.push_back(Item {
                draft,
                written,
                size,
                order,
            });
            self.pushed.notify_one();
        }
        receipt
    }

    /// Returns when the lane of `account` is below its high-water mark, and the caller is next.
    pub async fn wait_for_room(&self, account: &Account) {
        let _turn = self.turns.acquire(account).await;
        loop {
            let taken = self.taken.notified();
            let bytes = self
                .lanes
                .lock()
                .by_account
                .get(account)
                .map(|lane| lane.bytes);
            if bytes.is_none_or(|bytes| bytes < HIGH_WATER) {
                return;
            }
            taken.await;
        }
    }

    /// Waits until some lane is due, and takes a round. Cancelling the call loses nothing.
    pub async fn next_round(&self) -> Vec<Item> {
        loop {
            let now = Instant::now();
            let round = self.take_round(|lane| lane.due_in(now).is_zero());
            if !round.is_empty() {
                return round;
            }
            match self.next_due_in(now) {
                Some(delay) => tokio::select! {
                    () = self.pushed.notified() => {}
                    () = tokio::time::sleep(delay) => {}
                },
                None => self.pushed.notified().await,
            }
        }
    }

    /// Takes a round from every lane, due or not.
    pub fn round_now(&self) -> Vec<Item> {
        self.take_round(|_| true)
    }

    fn next_due_in(&self, now: Instant) -> Option<Duration> {
        let lanes = self.lanes.lock();
        let waiting = lanes
            .by_account
            .values()
            .filter(|lane| !lane.items.is_empty());
        waiting.map(|lane| lane.due_in(now)).min()
    }

    fn take_round(&self, is_due: impl Fn(&Lane) -> bool) -> Vec<Item> {
        let now = Instant::now();
        let mut round = Vec::new();
        self.lanes.lock().by_account.retain(|account, lane| {
            if is_due(lane) {
                lane.take_quantum(now, &mut round);
                round.extend(lane.take_skipped_mark(account));
            }
            !lane.items.is_empty() || lane.paid_at > now
        });
        self.taken.notify_waiters();
        round.sort_by_key(|item| item.order);
        round
    }
}

impl Lane {
    fn new() -> Self {
        Self {
            items: VecDeque::new(),
            bytes: 0,
            skipped: 0,
            paid_at: Instant::now(),
        }
    }

    fn due_in(&self, now: Instant) -> Duration {
        self.paid_at.saturating_duration_since(now + BURST)
    }

    fn take_quantum(&mut self, now: Instant, round: &mut Vec<Item>) {
        let mut taken = 0;
        while taken < QUANTUM
            && let Some(item) = self.items.pop_front()
        {
            taken += item.size;
            round.push(item);
        }
        self.bytes -= taken;
        let cost = Duration::from_secs_f64(taken as f64 / BYTES_A_SECOND);
        self.paid_at = self.paid_at.max(now) + cost;
    }

    fn take_skipped_mark(&mut self, account: &Account) -> Option<Item> {
        let count = std::mem::take(&mut self.skipped);
        (count > 0).then(|| {
            let mark = Event::Skipped {
                reason: "events came faster than they could be written".into(),
                count: Some(count),
            };
            Item {
                draft: Draft::new(None, &mark).charged_to(account),
                written: oneshot::channel().0,
                size: 0,
                order: u64::MAX,
            }
        })
    }
}
