//! The black-box suite. Each test says which engine it runs on with a mark, as in `#[test(docker)]`.

// This replaces the standard `#[test]` in every module, so that no test can go without a mark.
#[macro_use]
extern crate arq_test_marks;

mod agents;
mod clients;
mod conformance;
mod kubernetes;
mod load;
mod standalone;
mod terminals;
mod upgrade;
mod with_engine;
