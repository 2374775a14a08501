//! A sandbox's only ways out and in: the proxy, credentials, doors and previews.
//!
//! The guest only passes connections over the link, and everything is decided here. A request goes:
//!
//! 1. `listeners` takes its connection from the link, which says what sandbox is asking.
//! 2. `proxy` parses it, and hands a credential's route to `credentials` and a repository's to `forge`.
//! 3. `policy` decides, purely, and names the rule. `refusals` puts a denial into words.
//! 4. `route` checks its addresses and picks the way, `upstream` dials, and `http` carries the bytes.
//! 5. `record` tells the audit log, whichever way it ended.
//!
//! What stays open is a flow (`flows`), which `revocation` cuts when the policy no longer allows it.
//! A new kind of rule is a variant of `policy::Rule` or `policy::Denial`, and a step of a `decide_`
//! method.

mod addresses;
mod allow_file;
mod allow_files;
mod connection;
mod credentials;
mod doors;
mod file_cache;
mod flows;
mod forge;
mod grant_editor;
mod grants;
mod http;
mod lfs_links;
mod listeners;
mod metering;
mod policy;
mod policy_source;
mod previews;
mod proxy;
mod record;
mod refusals;
mod revocation;
mod route;
mod service;
mod traffic;
mod upstream;
mod webhook;

pub use allow_file::warnings as allow_file_warnings;
pub use forge::Proposal;
pub use grants::GrantScope;
pub use previews::PreviewStream;
pub use service::Egress;
pub use upstream::check_roots;
pub use webhook::{Poster, Webhook};
