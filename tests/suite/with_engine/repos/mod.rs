//! Sandboxes that are made with `--repo`, against real `git http-backend` behind TLS, and users' homes.

mod cloning;
mod devcontainer;
mod homes;
mod proposing;
mod pushing;

use arq_tests::{Client, Forge, Gateway, Output, Setup, test_image};

const COMMIT: &str = "git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m";

/// A gateway whose user has given their token for the forge.
struct Rig {
    gateway: Gateway,
    forge: Forge,
}

impl Rig {
    fn start(kind: &'static str) -> Self {
        Self::start_with(kind, |setup| setup)
    }

    fn start_with(kind: &'static str, change: impl FnOnce(Setup) -> Setup) -> Self {
        let forge = Forge::start(kind);
        let gateway = change(forge.add_to(Setup::sandboxed(test_image()))).start();
        Forge::give_token(&gateway.client);
        Self { gateway, forge }
    }

    /// `rest` is what follows the forge's URL: a path, and any further flags.
    fn create(&self, name: &str, rest: &str) -> Output {
        self.gateway
            .client
            .control(&format!("new {name} --repo {}", self.forge.url(rest)))
    }

    /// A login to a new sandbox with `team/app`.
    #[track_caller]
    fn sandbox(&self, name: &str) -> Client {
        self.create(name, "team/app").ok();
        self.gateway.client.login(name)
    }
}
