//! One suite that every engine passes, the fake included. `scripts/test.sh` runs each set where
//! its engine is.

mod claims;
mod rig;

pub use rig::run_on;

/// Makes a test of each claim, for the engine that `$rig` gives.
macro_rules! every_claim {
    ($rig:path) => {
        every_claim!(
            $rig:
            a_started_sandbox_is_listed_as_it_was_made_and_only_where_it_belongs,
            files_outlast_a_stop_and_a_new_spec_and_the_skeleton_comes_once,
            a_fork_is_a_copy_that_outlasts_its_source,
            a_shared_home_outlasts_its_sandboxes_and_goes_only_when_unused,
            a_spare_has_no_owner_and_leaves_nothing,
            what_does_not_exist_can_be_stopped_and_removed_and_not_reached
        );
    };
    ($rig:path: $($claim:ident),+) => {$(
        #[tokio::test]
        async fn $claim() {
            let rig = $rig().await;
            super::claims::$claim(&rig).await;
            rig.clear().await;
        }
    )+};
}

/// A variable that `scripts/test.sh` sets for the tests on a real engine.
fn variable<T: std::str::FromStr<Err: std::fmt::Debug>>(name: &str) -> T {
    let value = std::env::var(name);
    let value = value.unwrap_or_else(|_| panic!("{name} is not set; use scripts/test.sh"));
    value.parse().unwrap()
}

/// A new instance, named so that the run's janitor removes whatever a failed test leaves.
fn new_instance() -> crate::model::names::Instance {
    let run: String = variable("ARQ_TEST_RUN");
    format!("t-{run}-c{:06x}", rand::random::<u32>() >> 8)
        .parse()
        .unwrap()
}

mod fake {
    use super::rig::Rig;
    use crate::engine::fake::FakeEngine;

    async fn rig() -> Rig {
        tokio::time::pause();
        Rig::new(FakeEngine::default().backend(), "image".parse().unwrap()).await
    }

    every_claim!(rig);
}

mod docker {
    use std::time::Duration;

    use super::rig::Rig;
    use crate::engine::docker::Docker;

    async fn rig() -> Rig {
        let docker = Docker::new(
            None,
            Duration::from_secs(60),
            super::new_instance(),
            crate::guest::GUEST,
            None,
        );
        Rig::new(docker.into(), super::variable("ARQ_TEST_IMAGE")).await
    }

    every_claim!(rig);
}

mod kubernetes {
    use std::time::Duration;

    use super::rig::Rig;
    use super::variable;
    use crate::config::EngineSettings;
    use crate::engine::kubernetes::Kubernetes;
    use crate::guest::{GUEST, GUEST_HASH};

    /// The engine as a gateway outside the cluster has it, with the shipped service account's rights.
    async fn rig() -> Rig {
        let settings = EngineSettings {
            kubeconfig: Some(variable("ARQ_TEST_GATEWAY_KUBECONFIG")),
            gateway_image: Some(variable("ARQ_TEST_GATEWAY_IMAGE")),
            shared_storage_class: Some("arq-test".parse().unwrap()),
            request_percent: 1,
            allow_unenforced_network_policy: true,
            ..EngineSettings::default()
        };
        let timeout = Duration::from_secs(60);
        let engine = Kubernetes::new(
            settings,
            timeout,
            super::new_instance(),
            0,
            GUEST,
            &GUEST_HASH,
            None,
        );
        Rig::new(engine.into(), variable("ARQ_TEST_IMAGE")).await
    }

    every_claim!(rig);
}
