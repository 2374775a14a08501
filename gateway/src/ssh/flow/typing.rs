//! Puts a user's keystrokes ahead of her own downloads.
//!
//! A download at full speed keeps her lane and her guest busy. The kernel runs a process that has
//! slept at once, but makes a busy one wait its turn, and an echo passes through each of them twice.
//! So while she types, her downloads are held to a speed at which both mostly sleep.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::model::names::UserName;

/// How long after a key its user still counts as typing.
const PAUSE: Duration = Duration::from_millis(300);
/// Her downloads' speed meanwhile, in bytes a second. Few networks are as fast.
const SPEED: f64 = 200e6;
/// Timers are this coarse, so a download may make up for as much lost time.
const SLACK: Duration = Duration::from_millis(2);
/// Less than this at once is no download, and never waits.
const BULK: usize = 8 << 10;

#[derive(Default)]
pub struct Typists(Mutex<HashMap<UserName, Arc<Typist>>>);

impl Typists {
    pub fn of(&self, user: &UserName) -> Arc<Typist> {
        self.0.lock().entry(user.clone()).or_default().clone()
    }
}

/// Shared by all of one user's connections.
#[derive(Default)]
pub struct Typist(Mutex<Option<Typing>>);

struct Typing {
    until: Instant,
    /// When her downloads may next send.
    next_turn: Instant,
}

impl Typist {
    pub fn pressed_a_key(&self) {
        let now = Instant::now();
        let mut typing = self.0.lock();
        let next_turn = typing.as_ref().map_or(now, |it| it.next_turn);
        *typing = Some(Typing {
            until: now + PAUSE,
            next_turn,
        });
    }

    /// Waits until `bytes` of output may be sent.
    pub async fn give_way(&self, bytes: usize) {
        if let Some(turn) = self.take_turn(bytes) {
            sleep_until(turn).await;
        }
    }

    /// `None` if it is now.
    fn take_turn(&self, bytes: usize) -> Option<Instant> {
        if bytes < BULK {
            return None;
        }
        let now = Instant::now();
        let mut typing = self.0.lock();
        let typing = typing.as_mut().filter(|it| now < it.until)?;
        let turn = typing.next_turn.max(now - SLACK);
        typing.next_turn = turn + Duration::from_secs_f64(bytes as f64 / SPEED);
        (turn > now).then_some(turn)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds that 20 MB take, in pieces of `size`.
    async fn download(typist: &Typist, size: usize) -> u128 {
        let began = Instant::now();
        for _ in 0..20_000_000 / size {
            typist.give_way(size).await;
        }
        began.elapsed().as_millis()
    }

    #[tokio::test(start_paused = true)]
    async fn only_her_own_bulk_output_waits_and_only_while_she_types() {
        let typists = Typists::default();
        let [alice, bob] = ["alice", "bob"].map(|it| typists.of(&it.parse().unwrap()));
        assert_eq!(download(&alice, 50_000).await, 0);

        typists.of(&"alice".parse().unwrap()).pressed_a_key();
        assert_eq!(download(&bob, 50_000).await, 0);
        assert_eq!(download(&alice, 1000).await, 0);
        assert_eq!(download(&alice, 50_000).await, 100);

        tokio::time::advance(PAUSE).await;
        assert_eq!(download(&alice, 50_000).await, 0);
    }
}
