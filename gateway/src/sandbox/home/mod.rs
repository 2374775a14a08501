//! Each user's own files for every new home of theirs.
//!
//! `archive` reads the tar that they send, `screening` leaves their keys and logins out, `store` keeps
//! the rest, and `overlay` puts it over a profile's skeleton.

mod archive;
mod overlay;
mod screening;
mod store;

pub use archive::MAX_HOME;
pub use screening::LeftOut;
pub use store::Homes;
