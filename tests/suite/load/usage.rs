//! What a gateway holds at one moment, and claims about how that changes.

use std::time::Duration;
use std::{fmt, thread};

use arq_tests::{Gateway, eventually, eventually_same};

/// How many tasks and descriptors may come and go by themselves, such as those that serve a reading.
const TRANSIENT: u64 = 4;
/// Memory that the allocator may keep after it is freed, or take from the system in one step.
pub const SLACK_KIB: u64 = 4 << 10;
/// How many readings make one figure. The gateway also calls the engine in the background, so the
/// figure is the least of several, spread over longer than such a call takes.
const READINGS: u32 = 10;
const BETWEEN_READINGS: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub struct Usage {
    pub descriptors: u64,
    pub tasks: u64,
    pub memory_kib: u64,
}

impl Usage {
    /// Measures the gateway, once it has exactly that many connections.
    #[track_caller]
    pub fn with(connections: u64, gateway: &Gateway) -> Self {
        eventually(&format!("{connections} connections are open"), || {
            gateway.metric("arq_connections") == connections
        });
        (1..READINGS).fold(Self::of(gateway), |so_far, _| {
            thread::sleep(BETWEEN_READINGS);
            so_far.without_transient(Self::of(gateway))
        })
    }

    fn of(gateway: &Gateway) -> Self {
        Self {
            descriptors: gateway.descriptors(),
            memory_kib: gateway.memory_kib(),
            tasks: gateway.metric("arq_tasks"),
        }
    }

    /// Keeps the lower counts of descriptors and tasks from two readings under the same load.
    pub fn without_transient(self, other: Self) -> Self {
        Self {
            descriptors: self.descriptors.min(other.descriptors),
            tasks: self.tasks.min(other.tasks),
            ..self
        }
    }

    /// Waits until the gateway is back at these descriptors and tasks, and returns what it holds.
    #[track_caller]
    pub fn regained_by(self, gateway: &Gateway) -> Self {
        let mut now = self;
        eventually_same(|| {
            now = Self::of(gateway);
            let is_back = now.descriptors <= self.descriptors + TRANSIENT
                && now.tasks <= self.tasks + TRANSIENT;
            let shown = if is_back { self } else { now };
            (shown.to_string(), self.to_string())
        });
        now
    }

    /// Asserts that `whole`, read under `factor` times the load of `part`, has grown from this idle
    /// reading by no more than that factor.
    #[track_caller]
    pub fn assert_linear(self, part: Self, whole: Self, factor: u64) {
        let holds = |figure: fn(Self) -> u64, doubt: u64, slack: u64| {
            let cost = |usage| figure(usage).saturating_sub(figure(self));
            cost(whole) <= factor * (cost(part) + doubt) + slack
        };
        assert!(
            holds(|it| it.descriptors, 1, TRANSIENT)
                && holds(|it| it.tasks, 1, TRANSIENT)
                && holds(|it| it.memory_kib, 256, SLACK_KIB),
            "idle: {self}\na part: {part}\n{factor} times that: {whole}"
        );
    }

    /// Describes the growth from this reading to `loaded`, divided among `count` things.
    pub fn cost_of_each(self, count: u64, loaded: Self) -> String {
        let each =
            |figure: fn(Self) -> u64| (figure(loaded) as f64 - figure(self) as f64) / count as f64;
        format!(
            "{:.1} descriptors, {:.1} tasks, {:.0} KiB",
            each(|it| it.descriptors),
            each(|it| it.tasks),
            each(|it| it.memory_kib)
        )
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            descriptors,
            tasks,
            memory_kib,
        } = self;
        write!(
            f,
            "{descriptors} descriptors, {tasks} tasks, {memory_kib} KiB"
        )
    }
}
