//! Gives orders to `peers/crowd.py`, which checks every answer that it gets.

use std::time::Duration;

use arq_tests::{Gateway, Process, peer};

/// The most actions in one order, so that each order is done well before a wait times out.
const LARGEST_ORDER: u64 = 1000;

/// Many SSH clients in one process. Their connections end when it is dropped.
pub struct Crowd {
    process: Process,
    orders: usize,
}

impl Crowd {
    pub fn new(gateway: &Gateway) -> Self {
        let port = gateway.address.port().to_string();
        let key = gateway.setup.key.path();
        let process = peer("crowd.py")
            .args([&port, "dev", &key])
            .deadline(Duration::from_secs(900))
            .spawn();
        Self { process, orders: 0 }
    }

    /// Returns once the script has done `action` that many times.
    #[track_caller]
    pub fn repeat(&mut self, action: &str, count: u64) {
        for done in (0..count).step_by(LARGEST_ORDER as usize) {
            let count = LARGEST_ORDER.min(count - done);
            self.orders += 1;
            self.process.send(format!("{action} {count}\n"));
            self.process.expect(&format!("<{}>", self.orders));
        }
    }
}
