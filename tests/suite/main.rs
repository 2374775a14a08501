//! The black-box suite. Only the tests under `standalone` run without an engine, and those under
//! `kubernetes` need a cluster.

mod agents;
mod clients;
mod conformance;
mod kubernetes;
mod load;
mod standalone;
mod terminals;
mod with_engine;
