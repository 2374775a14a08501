//! Writes and reads trees as tar streams: pax, with GNU's sparse format 1.0 and `SCHILY.xattr`.
//!
//! Only the headers are the `tar` crate's. It reads no pax sparse file, and no pax record that holds
//! a newline, as a name or an attribute may.

mod pax;
mod reader;
mod writer;

pub use reader::TarReader;
pub use writer::TarWriter;
