//! Whole commands, from their line to their last byte, on the fake engine and a paused clock.

mod access;
mod fairness;
mod output;
mod record;
mod rig;
