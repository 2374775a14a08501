//! Which changes of the config and the key files end live work, on a paused clock.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use crate::auth::{Action, Identity, Keyring, Permit, Resource};
use crate::config::{Config, LiveConfig};

const CONFIG: &str = "
    trusted_user_cas = 'ca'
    users.alice.admin = true
    users.alice.profiles = ['dev', 'other']
    users.bob = {}
    profiles.dev.image = 'i'
    profiles.other.image = 'i'
";
const SHELL: Action = Action::Session { terminal: true };

/// alice's connection, which logged in under version 1 of the key files.
struct Rig {
    config: LiveConfig,
    keyrings: watch::Sender<Arc<Keyring>>,
    identity: Identity,
}

impl Rig {
    fn new() -> Self {
        let config = LiveConfig::new(Config::from_text(CONFIG).unwrap());
        // The settled files are older than the login, and do not have its key yet.
        let keyrings = watch::Sender::new(Arc::new(Keyring::for_test(0, &[])));
        let identity = Identity::for_test(&config, "alice", "");
        let follower = identity.clone();
        let changes = keyrings.subscribe();
        tokio::spawn(async move { follower.follow(changes).await });
        Self {
            config,
            keyrings,
            identity,
        }
    }

    fn permit(&self, action: Action, owner: &str) -> Permit {
        let sandbox = Resource::sandbox(&owner.parse().unwrap(), &"dev.a".parse().unwrap());
        self.identity.authorize(action, sandbox).unwrap()
    }

    fn reload(&self, from: &str, to: &str) {
        assert!(CONFIG.contains(from));
        self.config
            .replace(Config::from_text(&CONFIG.replace(from, to)).unwrap());
    }

    fn save_keys(&self, files: &[(&str, &str)]) {
        let version = self.keyrings.borrow().version().max(1) + 1;
        self.keyrings
            .send_replace(Arc::new(Keyring::for_test(version, files)));
    }
}

/// Whether `change` ends work that was already waiting under `permit`.
async fn is_ended_by(permit: &Permit, change: impl FnOnce()) -> bool {
    let mut revoked = Box::pin(permit.revoked());
    assert!(
        timeout(Duration::from_secs(60), &mut revoked)
            .await
            .is_err()
    );
    change();
    timeout(Duration::from_millis(1), revoked).await.is_ok()
}

#[tokio::test(start_paused = true)]
async fn a_reload_ends_just_what_rested_on_the_right_that_it_takes() {
    let image = "profiles.dev.image = 'i'";
    let ephemeral = "profiles.dev = { image = 'i', lifetime = 'ephemeral' }";
    for (from, to, ends_own_shell, ends_watch_of_bob) in [
        ("admin = true", "admin = false", false, true),
        ("['dev', 'other']", "['other']", true, false),
        ("users.alice", "users.carol", true, true),
        ("['dev', 'other']", "['dev']", false, false),
        (
            image,
            "profiles.dev = { image = 'j', forwarding = false }",
            false,
            false,
        ),
        (image, ephemeral, false, false),
    ] {
        for (action, owner, ends) in [
            (SHELL, "alice", ends_own_shell),
            (Action::Watch, "bob", ends_watch_of_bob),
        ] {
            let rig = Rig::new();
            let permit = rig.permit(action, owner);
            assert_eq!(
                is_ended_by(&permit, || rig.reload(from, to)).await,
                ends,
                "{to} {owner}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_file_ends_a_shell_only_by_withdrawing_or_narrowing_its_key() {
    for (files, ends) in [
        (&[("alice", "")][..], true),
        (&[("alice", "no-pty KEY")], true),
        (&[("alice", "command=\"true\" KEY")], true),
        (&[("alice", "from=\"192.0.2.1\" KEY")], true),
        (&[("alice", "verify-required KEY")], true),
        (&[("alice", ""), ("bob", "KEY")], true),
        (&[("alice", "UNREADABLE"), ("revoked", "KEY")], true),
        (
            &[("alice", "expiry-time=\"20000101\" KEY\nno-pty KEY")],
            true,
        ),
        (&[("alice", "# moved\nKEY laptop")], false),
        (
            &[("alice", "no-port-forwarding,from=\"127.0.0.1\" KEY")],
            false,
        ),
        (&[("alice", "expiry-time=\"20000101\" KEY")], false),
        (&[("alice", "UNREADABLE")], false),
        (&[("alice", "KEY"), ("revoked", "UNREADABLE")], false),
        (&[("alice", "KEY"), ("bob", "KEY")], false),
    ] {
        let rig = Rig::new();
        let permit = rig.permit(SHELL, "alice");
        assert_eq!(
            is_ended_by(&permit, || rig.save_keys(files)).await,
            ends,
            "{files:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_file_does_not_give_back_what_was_taken() {
    let rig = Rig::new();
    let permit = rig.permit(SHELL, "alice");
    assert!(is_ended_by(&permit, || rig.save_keys(&[("alice", "no-pty KEY")])).await);
    rig.save_keys(&[("alice", "UNREADABLE")]);
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(permit.check().is_err());
}

#[tokio::test(start_paused = true)]
async fn work_does_not_begin_on_a_stale_permit() {
    let rig = Rig::new();
    let permit = rig.permit(SHELL, "alice");
    rig.reload("['dev', 'other']", "['other']");
    let error = permit.while_valid(async { Ok(()) }).await.unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with("your access has been taken away: "),
        "{error}"
    );
}
