//! The black-box suite. Only the tests under `standalone` run without an engine.

mod conformance;
mod standalone;
mod with_engine;
