//! The kinds of mount that the gateway asks the engine for.

use std::collections::HashMap;

use bollard::models::{
    Mount, MountBindOptions, MountType, MountVolumeOptions, MountVolumeOptionsDriverConfig,
};

use crate::config::Mode;
use crate::engine::labels::Labels;

/// Where a sandbox has the volume with the guest, and a helper the volumes that it works on.
pub const RUNTIME_DIR: &str = "/.arq";

/// What a volume that is empty when it is mounted starts with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Seed {
    Nothing,
    /// What the image has at the mount's target.
    Image,
}

/// A named volume. The engine makes it, with `labels`, if there is none.
pub fn volume(name: String, target: &str, labels: Labels, seed: Seed) -> Mount {
    Mount {
        typ: Some(MountType::VOLUME),
        source: Some(name),
        target: Some(target.into()),
        volume_options: Some(MountVolumeOptions {
            no_copy: Some(seed == Seed::Nothing),
            labels: Some(labels),
            ..Default::default()
        }),
        ..Default::default()
    }
}

/// A path of the engine's host.
pub fn bind(source: String, target: String, mode: Mode) -> Mount {
    let read_only = mode != Mode::Rw;
    Mount {
        typ: Some(MountType::BIND),
        source: Some(source),
        target: Some(target),
        read_only: Some(read_only),
        // Older engines leave the mounts beneath a read-only source writable.
        bind_options: Some(MountBindOptions {
            non_recursive: Some(read_only),
            ..Default::default()
        }),
        ..Default::default()
    }
}

/// A `/dev/pts` that holds at most `limit` pseudo-terminals.
///
/// The engine's own has no limit, and all containers draw on the host's `kernel.pty.max`. The only
/// way to give mount options is an anonymous volume, which holds no file and goes with the container.
pub fn devpts(limit: u32) -> Mount {
    let options = format!("nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5,max={limit}");
    Mount {
        typ: Some(MountType::VOLUME),
        target: Some("/dev/pts".into()),
        volume_options: Some(MountVolumeOptions {
            no_copy: Some(true),
            driver_config: Some(MountVolumeOptionsDriverConfig {
                name: Some("local".into()),
                options: Some(HashMap::from([
                    ("type".into(), "devpts".into()),
                    ("device".into(), "devpts".into()),
                    ("o".into(), options),
                ])),
            }),
            ..Default::default()
        }),
        ..Default::default()
    }
}
