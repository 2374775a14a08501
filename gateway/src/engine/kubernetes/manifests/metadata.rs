//! An object's name, labels and annotations.

use kube::api::ObjectMeta;

use crate::engine::labels::{ID, Labels, ROLE, label};
use crate::model::digest;

/// The label by which one user's objects are selected.
pub const OWNER_HASH: &str = "arq.owner-hash";

/// The keys that are labels as well as annotations. A label's value cannot hold every name.
const SELECTABLE: [&str; 4] = ["arq.instance", "arq.format", ID, ROLE];

pub fn owner_hash(owner: &str) -> String {
    digest::short([owner])
}

pub fn metadata(name: &str, annotations: Labels) -> ObjectMeta {
    let mut labels = annotations.clone();
    labels.retain(|key, _| SELECTABLE.contains(&key.as_str()));
    labels.insert(
        OWNER_HASH.into(),
        owner_hash(label(&annotations, "arq.owner")),
    );
    ObjectMeta {
        name: Some(name.into()),
        labels: Some(labels.into_iter().collect()),
        annotations: Some(annotations.into_iter().collect()),
        ..ObjectMeta::default()
    }
}
