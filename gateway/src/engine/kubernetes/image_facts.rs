//! What is known of each image: the identity that it gives a `run_as`, and its `VOLUME`s.
//!
//! A Pod must name these before its image has been seen. The group becomes `fsGroup`, and under a
//! wrong one the kubelet regroups every file of the Pod's claims and opens it to that group. As all
//! users of an image share the answer, none of them may have a say in it.

use std::num::NonZeroUsize;

use arq_wire::account::ImageUsers;
use arq_wire::pod::{EXIT_OTHER_IMAGE, Identity, ImageFacts, OTHER_IDENTITY};
use lru::LruCache;
use parking_lot::Mutex;

use super::status::Termination;
use crate::engine::ContainerSpec;
use crate::model::names::{ImageName, RunAs};

pub const MAX_KNOWN_IMAGES: NonZeroUsize = NonZeroUsize::new(64).unwrap();

type Key = (ImageName, Option<RunAs>);

fn key(spec: &ContainerSpec) -> Key {
    (spec.image.clone(), spec.run_as.clone())
}

/// The facts with which a Pod has succeeded.
pub struct KnownImages(Mutex<LruCache<Key, ImageFacts>>);

impl KnownImages {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(MAX_KNOWN_IMAGES)))
    }

    /// The facts to try first. `None` if only the image knows the group.
    pub fn expected(&self, spec: &ContainerSpec) -> Option<ImageFacts> {
        let guessed = || guess(spec.run_as.as_deref()).map(ImageFacts::from);
        self.confirmed(spec).or_else(guessed)
    }

    pub fn confirmed(&self, spec: &ContainerSpec) -> Option<ImageFacts> {
        self.0.lock().get(&key(spec)).cloned()
    }

    pub fn confirm(&self, spec: &ContainerSpec, facts: ImageFacts) {
        self.0.lock().put(key(spec), facts);
    }

    pub fn forget(&self, spec: &ContainerSpec) {
        self.0.lock().pop(&key(spec));
    }
}

/// What an image that lacks the user would say, provided that no image could name another group.
fn guess(run_as: Option<&str>) -> Option<Identity> {
    if let Some(run_as) = run_as {
        let (_, group) = run_as.split_once(':')?;
        group.parse::<u32>().ok()?;
    }
    let account = ImageUsers::default().account(run_as).ok()?;
    Some(Identity::from(&account))
}

/// The facts that a probe Pod reported. It must not be called for a Pod that mounts a claim.
pub fn reported(ended: &Termination) -> Option<ImageFacts> {
    if ended.exit_code == i32::from(EXIT_OTHER_IMAGE) {
        return ImageFacts::from_report(&ended.message);
    }
    // `gateway_image` may bring the guest of release 0.1.0, whose report is its one line of output.
    let line = ended.message.strip_prefix("arq-guest: ")?.trim_end();
    let identity: Identity = line.strip_prefix(OTHER_IDENTITY)?.parse().ok()?;
    Some(identity.into())
}

/// The image's `USER` by why a Pod that names none has failed: `Some(None)` for root, and `None` if
/// it has failed for another reason.
///
/// A restricted Pod runs such an image only if that is a number. Otherwise the kubelet's refusal is
/// the one place where the cluster tells it.
pub fn user_in(why: &str) -> Option<Option<RunAs>> {
    if why.contains("image will run as root") {
        return Some(None);
    }
    let user = match why.split_once("non-numeric user (") {
        Some((_, rest)) => rest.split_once(')')?.0,
        None => why.strip_prefix("Error: ")?,
    };
    let user: RunAs = user.parse().ok()?;
    Some((!user.is_root()).then_some(user))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_images_user_is_read_from_the_guests_words_or_the_kubelets() {
        let refusal = "CreateContainerConfigError: container has runAsNonRoot and image";
        let user = |why: &str| Some(user_in(why)?.map(|it| it.to_string()));
        assert_eq!(user("Error: 1001:7"), Some(Some("1001:7".into())));
        let named = |name| {
            user(&format!(
                "{refusal} has non-numeric user ({name}), cannot verify"
            ))
        };
        assert_eq!(named("node"), Some(Some("node".into())));
        assert_eq!(named("root"), Some(None));
        assert_eq!(
            user(&format!("{refusal} will run as root (pod: p)")),
            Some(None)
        );
        assert_eq!(user("ErrImagePull: not found"), None);
    }

    fn read(exit_code: i32, message: &str) -> Option<String> {
        let message = message.to_owned();
        reported(&Termination { exit_code, message }).map(|facts| facts.identity.to_string())
    }

    #[test]
    fn a_report_counts_only_with_its_exit_code() {
        let report = r#"{"identity":{"uid":33,"gid":34,"home":"/var/www"},"volumes":[]}"#;
        assert_eq!(read(3, report).as_deref(), Some("33:34:/var/www"));
        assert_eq!(read(1, report), None);
    }

    #[test]
    fn the_released_guests_line_counts_only_as_a_whole() {
        let line = "arq-guest: the user is 33:34:/var/www\n";
        assert_eq!(read(1, line).as_deref(), Some("33:34:/var/www"));
        let quoted = "arq-guest: cannot copy the user is 4242:4242:/x: Permission denied\n";
        assert_eq!(read(1, quoted), None);
    }

    #[test]
    fn a_group_is_never_guessed() {
        let gid = |run_as| guess(run_as).map(|identity| identity.gid);
        assert_eq!(gid(None), Some(1000));
        assert_eq!(gid(Some("agent:77")), Some(77));
        for run_as in ["agent", "1000", "1000:staff"] {
            assert_eq!(gid(Some(run_as)), None, "{run_as}");
        }
    }
}
