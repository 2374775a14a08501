//! The black-box suite. Only the tests under `standalone` run without an engine.

mod agents;
mod clients;
mod conformance;
mod standalone;
mod terminals;
mod with_engine;
