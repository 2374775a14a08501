//! What GitHub's `gh` may do from inside: look at its repository's issues, pull requests and checks,
//! and open, edit and comment on its own pull request.
//!
//! `graphql` and `rest` decide from a request's parsed content, with no I/O. Where that names a thing
//! only by its id, they return a [`Claim`], about which the forge is asked first.

mod claim;
mod graphql;
mod rest;
mod service;

pub use service::{answer, prepare};
