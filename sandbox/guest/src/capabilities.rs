//! Turns a guest that the engine has started as root, for the resolver's sake, into the sandbox's user.

use std::io;

use rustix::process::{Gid, Uid};
use rustix::thread::{
    CapabilitySet, capabilities, remove_capability_from_bounding_set, set_thread_groups,
    set_thread_res_gid, set_thread_res_uid,
};

/// Leaves this process, which has one thread, no capability and no way to get one back.
pub fn drop_to(uid: &str, gid: &str) -> io::Result<()> {
    let uid = Uid::from_raw(uid.parse().map_err(io::Error::other)?);
    let gid = Gid::from_raw(gid.parse().map_err(io::Error::other)?);
    for capability in capabilities(None)?.permitted {
        remove_capability_from_bounding_set(capability)?;
    }
    set_thread_groups(&[gid])?;
    set_thread_res_gid(gid, gid, gid)?;
    // The kernel takes the capabilities away with root.
    set_thread_res_uid(uid, uid, uid)?;
    if capabilities(None)?.permitted != CapabilitySet::empty() {
        return Err(io::Error::other("cannot drop the capabilities"));
    }
    Ok(())
}
