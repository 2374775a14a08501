//! Tests of the rules as a whole, which need no file and no clock.

mod logins;
mod policy;
mod revocation;
