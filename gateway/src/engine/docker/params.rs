//! A sandbox as its next container will be: its user, and where its volumes go.

use arq_wire::account::Account;
use bollard::models::Mount;

use super::mounts::{self, RUNTIME_DIR, Seed};
use super::names::Names;
use super::resolver;
use super::volume_paths::{Base, Layout};
use crate::engine::labels::{Naming, role};
use crate::engine::machine::{self, EtcFile};
use crate::engine::{ContainerSpec, SandboxMeta, WORKSPACE};

pub struct ContainerParams<'a> {
    pub names: &'a Names,
    pub sandbox: &'a SandboxMeta,
    pub spec: &'a ContainerSpec,
    pub account: Account,
    pub has_resolver: bool,
    pub is_on_podman: bool,
    /// The mounts that add the agents of `tools`.
    pub tools: &'a [Mount],
}

/// What a container needs at the paths where the engine would put anonymous volumes.
#[derive(Default)]
pub struct NestedMounts {
    pub mounts: Vec<Mount>,
    /// The paths that lie in a hidden folder, and must be hidden too.
    pub hidden: Vec<String>,
}

impl ContainerParams<'_> {
    pub fn layout(&self) -> Layout {
        Layout::new(Some((self.home(), &self.account.home)))
    }

    /// The name of the volume that has the user's home.
    pub fn home_volume(&self) -> String {
        let base = if self.account.home == WORKSPACE {
            Base::Workspace
        } else {
            self.home()
        };
        self.names.base_name(self.sandbox, base)
    }

    /// Mounts the volume with the guest, the files for /etc, and /tmp.
    pub fn runtime_mount(&self) -> Mount {
        self.names
            .mount(self.sandbox, role::RUNTIME, RUNTIME_DIR, Seed::Nothing)
    }

    /// Mounts the workspace, and the home unless the image's user lives in the workspace.
    pub fn base_mounts(&self, seed: Seed) -> Vec<Mount> {
        let mut mounts = vec![
            self.names
                .mount(self.sandbox, role::WORKSPACE, WORKSPACE, seed),
        ];
        let home = &self.account.home;
        if home != WORKSPACE {
            let labels = self.names.labels(self.sandbox, self.home().role());
            mounts.push(mounts::volume(self.home_volume(), home, labels, seed));
        }
        mounts
    }

    /// Those of every sandbox, and the user files if they had to change.
    pub fn etc_files(&self) -> Vec<EtcFile> {
        let user_files = [
            ("passwd", "/etc/passwd", &self.account.passwd),
            ("group", "/etc/group", &self.account.group),
        ];
        let amended = user_files.into_iter().filter_map(|(name, target, text)| {
            let text = text.clone()?;
            Some(EtcFile { name, target, text })
        });
        let name_server = (self.has_resolver && self.is_on_podman).then(|| EtcFile {
            name: "resolv.conf",
            target: "/etc/resolv.conf",
            text: resolver::resolv_conf(),
        });
        let all = amended.chain(machine::etc_files(self.sandbox, self.spec));
        all.chain(name_server).collect()
    }

    /// A spare has no owner, and so no home to share.
    fn home(&self) -> Base {
        if self.spec.shared_home && self.sandbox.owner.is_some() {
            Base::SharedHome
        } else {
            Base::Home
        }
    }
}
