//! Containers of the test image, made with the `docker` command and labelled with the run.

use std::sync::LazyLock;
use std::time::Duration;

use crate::Cmd;
use crate::run::{RUN, source, unique};

pub fn docker<'a>(args: impl IntoIterator<Item = &'a str>) -> Cmd {
    Cmd::new("docker").args(args)
}

/// Whether `tests/engines/run.sh` has put Podman behind the `docker` command.
pub fn is_podman() -> bool {
    std::env::var("ARQ_TEST_ENGINE").is_ok_and(|it| it.starts_with("podman"))
}

/// The engine's address, as the `docker` command resolves it.
pub(crate) fn engine_host() -> &'static str {
    static HOST: LazyLock<String> = LazyLock::new(|| {
        docker([
            "context",
            "inspect",
            "--format",
            "{{.Endpoints.docker.Host}}",
        ])
        .run()
        .ok()
    });
    &HOST
}

type Image = LazyLock<Result<String, String>>;

static DEBIAN: Image = LazyLock::new(|| build("image/build.sh", "debian"));
static BUSYBOX: Image = LazyLock::new(|| build("image/build.sh", "busybox"));
static CLIENTS: Image = LazyLock::new(|| build("clients/build.sh", ""));

/// The option that gives a container `::1`. Docker turns IPv6 off in one that has no such address.
pub(crate) const IPV6_LOOPBACK: &str = "--sysctl=net.ipv6.conf.lo.disable_ipv6=0";

fn build(script: &str, image: &str) -> Result<String, String> {
    let engine = Cmd::new("sh").args(["-c", "docker version"]).run();
    if engine.code != Some(0) {
        return Err(format!(
            "this test needs a Docker engine, and none answers. Start one, or run \
             `scripts/test.sh --no-docker`.\n{}",
            engine.stderr
        ));
    }
    let build = Cmd::new(source(script))
        .arg(image)
        .deadline(Duration::from_secs(1200))
        .run();
    match build.code {
        Some(0) => Ok(build.text()),
        _ => Err(format!("cannot build the test image: {build:?}")),
    }
}

fn name_of(image: &'static Image) -> &'static str {
    image
        .as_deref()
        .unwrap_or_else(|problem| panic!("{problem}"))
}

/// The name of the Debian image, whose user is `dev` (1000).
pub fn test_image() -> &'static str {
    name_of(&DEBIAN)
}

/// Builds the Debian image plus these Dockerfile steps, and returns its name. It ends with the run.
#[track_caller]
pub fn extend_test_image(steps: &str) -> String {
    let name = format!("arq-test-{}-{}", RUN.id, unique());
    // The label comes first, so that the janitor finds the image of every step.
    let dockerfile = format!("FROM {}\nLABEL {}\n{steps}\n", test_image(), RUN.label());
    docker(["build", "--force-rm", "--network=none", "--tag", &name, "-"])
        .feed(dockerfile)
        .ok();
    name
}

/// The name of the image that holds nothing but busybox.
pub fn busybox_image() -> &'static str {
    name_of(&BUSYBOX)
}

/// The name of the Debian image with further programs: Squid, tmux, vim and OpenSSH's own tests.
pub fn clients_image() -> &'static str {
    name_of(&CLIENTS)
}

/// A container whose user is `dev`, removed with the value.
pub struct Container {
    pub name: String,
}

impl Container {
    /// The one container for all tests that leave it running and keep to their own files.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Container> =
            LazyLock::new(|| Container::start_with(&["--network", "none", IPV6_LOOPBACK]));
        name_of(&DEBIAN);
        &SHARED
    }

    /// Starts a container with no network.
    pub fn start() -> Self {
        Self::start_with(&["--network", "none"])
    }

    /// Starts a container with these options of `docker run`.
    pub fn start_with(options: &[&str]) -> Self {
        let container = Self::absent();
        container.create(options);
        container
    }

    /// Starts a container with no network, of an image that holds nothing but busybox.
    pub fn busybox() -> Self {
        Self::running(busybox_image(), &["--network", "none"], &[])
    }

    /// Starts `command` in a container of `image`, with these options of `docker run`.
    pub fn running(image: &str, options: &[&str], command: &[&str]) -> Self {
        let container = Self::absent();
        container.create_from(image, options, command);
        container
    }

    /// Reserves a name. No container has it until [`Self::create`].
    pub fn absent() -> Self {
        name_of(&DEBIAN);
        Self {
            name: format!("arq-test-{}-{}", RUN.id, unique()),
        }
    }

    pub fn create(&self, options: &[&str]) {
        self.create_from(test_image(), options, &[]);
    }

    fn create_from(&self, image: &str, options: &[&str], command: &[&str]) {
        docker([
            "run",
            "--detach",
            "--init",
            "--label",
            &RUN.label(),
            "--name",
            &self.name,
        ])
        .args(options)
        .arg(image)
        .args(command)
        .run()
        .ok();
    }

    /// Runs `docker VERB` on it: `stop`, `start`, `pause`...
    #[track_caller]
    pub fn control(&self, verb: &str) {
        docker([verb, &self.name]).run().ok();
    }

    /// A shell script, run as root by the engine and not through SSH.
    pub fn exec(&self, script: &str) -> Cmd {
        docker([
            "exec",
            "--interactive",
            "--user",
            "root",
            &self.name,
            "sh",
            "-c",
            script,
        ])
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        docker(["rm", "--force", "--volumes", &self.name]).run();
    }
}
