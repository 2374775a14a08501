//! The claim that holds a workspace or a home.

use k8s_openapi::api::core::v1::{
    PersistentVolumeClaim, PersistentVolumeClaimSpec, VolumeResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::metadata::metadata;
use crate::config::EngineSettings;
use crate::engine::labels::{Labels, ROLE, label, role};

/// An empty claim, as large as `like` or else of `storage_size`.
pub fn claim(
    settings: &EngineSettings,
    name: &str,
    labels: Labels,
    like: Option<&PersistentVolumeClaim>,
) -> PersistentVolumeClaim {
    let (class, mode) = match label(&labels, ROLE) {
        role::SHARED_HOME => (&settings.shared_storage_class, "ReadWriteMany"),
        _ => (&settings.storage_class, "ReadWriteOnce"),
    };
    let size = Quantity(settings.storage_size.0.to_string());
    let configured = VolumeResourceRequirements {
        requests: Some([("storage".into(), size)].into()),
        limits: None,
    };
    let copied = like.and_then(|like| like.spec.as_ref()?.resources.clone());
    PersistentVolumeClaim {
        metadata: metadata(name, labels),
        spec: Some(PersistentVolumeClaimSpec {
            access_modes: Some(vec![mode.into()]),
            storage_class_name: class.as_ref().map(ToString::to_string),
            resources: Some(copied.unwrap_or(configured)),
            ..PersistentVolumeClaimSpec::default()
        }),
        status: None,
    }
}
