//! Who gets in, and what they may do.
//!
//! A [`Keyring`] turns a key into a [`Principal`]. `policy::authorize` is the one pure function
//! that says whether a principal may do an [`Action`] to a [`Resource`]. A connection asks it
//! through its [`Identity`], and gets a [`Permit`], which the layers below need and which tells
//! when the answer has changed. Only `files` does I/O.

mod action;
mod certificate;
mod files;
mod identity;
mod key_line;
mod key_store;
mod keyring;
mod krl;
mod options;
mod pasted;
mod policy;
mod principal;
mod restrictions;
mod revoked;
mod route;
mod source;
#[cfg(test)]
mod tests;

pub use action::{Action, Resource};
pub use identity::{Identity, Permit};
pub use key_store::{KeyFiles, KeyStore};
pub use keyring::{AuthError, Keyring};
pub use options::check_key_line;
pub use pasted::PastedKey;
pub use policy::no_such_sandbox;
pub use principal::{Principal, fingerprint};
pub use route::{Route, Target, sandbox_name};
