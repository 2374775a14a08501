//! The names and labels of a sandbox's volumes on Docker.

use arq_wire::pod::service_key;
use bollard::models::Mount;

use super::mounts::{self, Seed};
use super::volume_paths::{Base, Place};
use crate::engine::SandboxMeta;
use crate::engine::labels::{BASE, Labels, Naming, PATH, ROLE, SERVICE, label, role};
use crate::model::digest;
use crate::model::names::{Instance, SandboxId, ServiceName};

/// Whose a nested volume is, and so whether `rm` or `rm --home` removes it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VolumeOwner {
    Sandbox,
    SharedHome,
}

/// Names the objects of one instance.
#[derive(Clone)]
pub struct Names(pub Instance);

impl Naming for Names {
    fn instance(&self) -> &Instance {
        &self.0
    }
}

impl Names {
    /// Mounts the sandbox's own volume of this role.
    pub fn mount(&self, sandbox: &SandboxMeta, role: &str, target: &str, seed: Seed) -> Mount {
        let name = self.volume_name(&sandbox.id, role);
        mounts::volume(name, target, self.labels(sandbox, role), seed)
    }

    /// The name of a service's container, and of the volume with its data.
    pub fn service_name(&self, sandbox: &SandboxId, service: &ServiceName) -> String {
        self.volume_name(sandbox, &service_key(service))
    }

    pub fn service_labels(
        &self,
        sandbox: &SandboxMeta,
        role: &str,
        service: &ServiceName,
    ) -> Labels {
        let mut labels = self.labels(sandbox, role);
        labels.insert(SERVICE.into(), service.to_string());
        labels
    }

    pub fn data_mount(
        &self,
        sandbox: &SandboxMeta,
        service: &ServiceName,
        target: &str,
        seed: Seed,
    ) -> Mount {
        let labels = self.service_labels(sandbox, role::DATA, service);
        mounts::volume(
            self.service_name(&sandbox.id, service),
            target,
            labels,
            seed,
        )
    }

    pub fn base_name(&self, sandbox: &SandboxMeta, base: Base) -> String {
        match (base, &sandbox.owner) {
            (Base::SharedHome, Some(owner)) => self.shared_home_name(owner, &sandbox.name.profile),
            _ => self.volume_name(&sandbox.id, base.role()),
        }
    }

    pub fn nested_name(
        &self,
        sandbox: &SandboxMeta,
        place: &Place,
        owned_by: VolumeOwner,
    ) -> String {
        let prefix = match owned_by {
            VolumeOwner::Sandbox => self.volume_name(&sandbox.id, place.base.role()),
            VolumeOwner::SharedHome => self.base_name(sandbox, place.base),
        };
        format!(
            "{prefix}-{}",
            digest::short([&*place.path.to_string_lossy()])
        )
    }

    pub fn nested_labels(
        &self,
        sandbox: &SandboxMeta,
        place: &Place,
        owned_by: VolumeOwner,
        role: &str,
    ) -> Labels {
        let mut labels = match owned_by {
            VolumeOwner::Sandbox => self.labels(sandbox, role),
            VolumeOwner::SharedHome => self.labels(sandbox, role::SHARED_HOME),
        };
        labels.insert(ROLE.into(), role.into());
        labels.insert(BASE.into(), place.base.role().into());
        labels.insert(PATH.into(), place.path.to_string_lossy().into_owned());
        labels
    }
}

/// The name of the empty volume which says that the nested `volume` is not whole yet.
pub fn marker_of(volume: &str) -> String {
    format!("{volume}-{}", role::FILLING)
}

/// The place that a nested volume's labels name.
pub fn place_in(labels: &Labels) -> Option<Place> {
    let mut bases = Base::ALL.into_iter();
    Some(Place {
        base: bases.find(|base| base.role() == label(labels, BASE))?,
        path: labels.get(PATH)?.into(),
    })
}
