//! The black-box suite. Only the tests under `standalone` run without an engine.

mod agents;
mod clients;
mod conformance;
mod load;
mod standalone;
mod terminals;
mod with_engine;
