//! One thread for each core, each with a runtime of its own, and one of them for each user.
//!
//! A byte passes through four tasks between a client and a guest. A runtime that shares its tasks
//! among threads wakes another thread at many of those steps, which costs more than the step itself.
//! So a user's connections and sandboxes all run on one lane. A user who keeps hers busy leaves the
//! others free, and logins too, which stay on the main runtime until their user is known.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::{io, thread};

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};

use crate::model::names::UserName;

/// The default has no lanes, and leaves all work where it is.
#[derive(Debug, Default)]
pub struct Lanes {
    runtimes: Vec<Handle>,
    /// Each user's number, in the order that they came.
    users: Mutex<HashMap<UserName, usize>>,
}

/// An unoptimised build needs nearly the default 2 MiB to make a sandbox. Only what is used takes memory.
pub const STACK_SIZE: usize = 8 << 20;

impl Lanes {
    /// The threads last as long as the process.
    pub fn start(count: NonZeroUsize) -> io::Result<Self> {
        let start = |_| {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let handle = runtime.handle().clone();
            let running = move || runtime.block_on(std::future::pending::<()>());
            let thread = thread::Builder::new().name("lane".into());
            thread.stack_size(STACK_SIZE).spawn(running)?;
            Ok(handle)
        };
        Ok(Self {
            runtimes: (0..count.get()).map(start).collect::<io::Result<_>>()?,
            users: Mutex::default(),
        })
    }

    pub fn of(&self, user: &UserName) -> Option<&Handle> {
        let mut users = self.users.lock();
        let next = users.len();
        let number = *users.entry(user.clone()).or_insert(next);
        self.runtimes.get(number.checked_rem(self.runtimes.len())?)
    }

    pub fn alive_tasks(&self) -> usize {
        let counts = self
            .runtimes
            .iter()
            .map(|it| it.metrics().num_alive_tasks());
        counts.sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_user_keeps_her_thread_and_the_next_gets_another() {
        let lanes = Lanes::start(NonZeroUsize::new(2).unwrap()).unwrap();
        let thread_of = async |user: &str| {
            let lane = lanes.of(&user.parse().unwrap()).unwrap();
            lane.spawn(async { thread::current().id() }).await.unwrap()
        };
        let first = thread_of("alice").await;
        assert_ne!(first, thread::current().id());
        assert_ne!(first, thread_of("bob").await);
        assert_eq!(first, thread_of("alice").await);
    }
}
