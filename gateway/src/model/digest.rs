//! Names made from content.

use aws_lc_rs::digest::{Context, SHA256};

/// 16 hex digits of the SHA-256 of `parts`, each of which is hashed with its length.
pub fn short<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> String {
    let mut hash = Context::new(&SHA256);
    for part in parts {
        hash.update(&(part.as_ref().len() as u64).to_be_bytes());
        hash.update(part.as_ref());
    }
    hex::encode(&hash.finish().as_ref()[..8])
}
