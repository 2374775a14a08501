//! A sandbox's way to its one repository, with its owner's token added on the way.
//!
//! Inside, git is pointed at `http://HOST/PATH.git`, which reaches the proxy in the clear, and `gh`
//! at a Unix socket. `service` takes both, and hands each request to `git`, `push`, `lfs` or `gh`.
//! Those build the request that the forge gets: nothing is passed on that they have not listed.
//! `access` holds the token and dials. `pulls` is for the gateway's own calls to the forge's API.

mod access;
mod exchange;
mod failure;
mod gh;
mod git;
mod lfs;
mod pulls;
mod push;
mod service;

pub use access::ForgeClient;
pub use gh::prepare as prepare_gh;
pub use pulls::Proposal;
pub use service::ForgeProxy;
