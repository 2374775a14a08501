//! The agents' image, and the shipped profiles as `init --agents` writes them.

mod image;
mod init;
mod prompts;
mod tmux;

use std::sync::LazyLock;
use std::time::Duration;

use arq_tests::{Cmd, Gateway, Setup, arq_gateway};

static IMAGE: LazyLock<String> = LazyLock::new(|| {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/suite/agents/build.sh");
    let build = Cmd::new(script).deadline(Duration::from_secs(1200));
    build.run().ok()
});

/// Serves what `init --agents` writes, with only the image's name and the instance changed.
fn gateway() -> Gateway {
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
    let config = setup.dir.read("gateway.toml");
    let config = config.replace("\"arq/agents\"", &format!("\"{}\"", *IMAGE));
    setup
        .dir
        .write("gateway.toml", format!("{instance}\n{config}"));
    Gateway::serve(setup)
}
