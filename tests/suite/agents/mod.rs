//! The agents' image, and the shipped profiles as `init --agents` writes them.

mod delays;
mod detached;
mod five;
mod herdr;
mod image;
mod init;
mod mocks;
mod own_image;
mod projects;
mod prompts;
mod repos;
mod rewinding;
mod tasks;
mod tools;

use std::sync::LazyLock;
use std::time::Duration;

use arq_tests::{Cmd, Gateway, Setup, arq_gateway, assert_holds, docker};

use mocks::{KEY, Mock};

const SHIPPED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../config");

static IMAGE: LazyLock<String> = LazyLock::new(|| {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/suite/agents/build.sh");
    let build = Cmd::new(script).deadline(Duration::from_secs(1200));
    let image = build.run().ok();
    // An agent that starts from a cold page cache reads its program in scattered pages, which takes
    // a minute on a busy disk. Read in order, it takes seconds.
    docker(["run", "--rm", "--network=none", &image])
        .args(["sh", "-c", "cat /opt/agents/bin/* >/dev/null"])
        .run()
        .ok();
    image
});

/// A gateway with the shipped profiles, and the model that their credentials lead to.
struct Agents {
    gateway: Gateway,
    model: Mock,
}

impl Agents {
    fn start() -> Self {
        let model = Mock::model_api();
        let gateway = Gateway::serve(shipped_setup(&model));
        Self { gateway, model }
    }

    /// Sets the user's secrets to the key that the model demands.
    fn with_keys(self) -> Self {
        let control = self.gateway.client.login("arq");
        for name in ["anthropic", "openai"] {
            let set = control.exec(&format!("secret set {name}"));
            set.feed(format!("{KEY}\n")).ok();
        }
        self
    }
}

/// What `init --agents` writes, with only the image, the instance, the ports and the upstreams
/// changed.
fn shipped_setup(model: &Mock) -> Setup {
    let setup = Setup::sandboxed(&IMAGE);
    setup.save();
    let usual = setup.dir.read("gateway.toml");
    let instance = usual.lines().find(|line| line.starts_with("instance"));
    let instance = instance.expect("the janitor finds sandboxes by their instance");
    setup.dir.remove("gateway.toml");

    arq_gateway(["init", &setup.dir.path(""), "--agents", "--image", &IMAGE])
        .args(["--listen", "127.0.0.1:0", "--key", &setup.key.public_path()])
        .run()
        .ok();
    let mut config = setup.dir.read("gateway.toml");
    let upstream = format!("http://127.0.0.1:{}", model.port);
    for (shipped, ours) in [
        ("arq/agents", IMAGE.as_str()),
        ("postgres:17", "arq-tests-postgres:none"),
        ("redis:8", "arq-tests-redis:none"),
        ("127.0.0.1:2280", "127.0.0.1:0"),
        ("https://api.anthropic.com", &upstream),
        ("https://api.openai.com", &upstream),
    ] {
        assert_holds(&config, shipped);
        config = config.replace(shipped, ours);
    }
    setup
        .dir
        .write("gateway.toml", format!("{instance}\n{config}"));
    setup
}

/// Has the shipped profiles offer the tests' images, in the place of the public ones.
fn offer_images(setup: Setup) -> Setup {
    let config = setup.dir.read("gateway.toml");
    let public = config.lines().find(|line| line.starts_with("images = "));
    let ours = config.replace(public.unwrap(), "images = ['arq-tests*']");
    setup.dir.write("gateway.toml", ours);
    setup
}
