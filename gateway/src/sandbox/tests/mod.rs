//! Races, timers, quotas and crashes, on the fake engine and a paused clock.

mod fairness;
mod lifecycle;
mod random;
mod recovery;
mod rig;
mod timers;
