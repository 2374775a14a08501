//! The sizes that the server keeps to, and announces to clients.

/// The longest packet in either direction, without its length prefix.
pub const MAX_PACKET: usize = 256 * 1024;
/// The most file data in a packet, which leaves room for the other fields.
pub const MAX_DATA: usize = MAX_PACKET - 1024;
