//! A gateway's folder: its config, built line by line, and its key files.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::container::engine_host;
use crate::kubectl::{gateway_kubeconfig, kubeconfig, namespace, on_kubernetes, variable};
use crate::run::source;
use crate::{
    Cmd, Container, Gateway, Instance, Key, Scratch, arq_gateway, busybox_image, docker, unique,
};

/// A gateway that has not started yet. It begins with the user `alice`, whose `keys/alice` lists
/// [`Self::key`], and a profile `dev`.
pub struct Setup {
    pub dir: Scratch,
    pub key: Key,
    pub(crate) log_level: &'static str,
    instance: Option<Instance>,
    /// Table name to key to whole line. The top level is the table "", which sorts first.
    tables: BTreeMap<String, BTreeMap<String, String>>,
}

impl Setup {
    /// A gateway whose engine does not exist: enough for all that comes before a session.
    pub fn standalone() -> Self {
        let dir = Scratch::default();
        let key = Key::ed25519();
        let engine = format!("host = 'unix://{}'", dir.path("no-engine.sock"));
        let public = key.public() + "\n";
        Self {
            dir,
            key,
            log_level: "info",
            instance: None,
            tables: BTreeMap::new(),
        }
        .set("", "listen = '127.0.0.1:0'")
        .set("", "state_dir = 'state'")
        .set("engine", &engine)
        .user("alice", &public)
        .profile("dev", "absent")
    }

    /// A gateway whose profile `dev` leads to `container`.
    pub fn on(container: &Container) -> Self {
        Self::standalone()
            .set("engine", &format!("host = '{}'", engine_host()))
            .profile("dev", &container.name)
    }

    /// As [`Self::on`], by the guest transport.
    pub fn guest_in(container: &Container) -> Self {
        Self::on(container).set("profiles.dev", "transport = 'guest'")
    }

    /// A gateway whose profile `dev` makes sandboxes of `image`. They are removed with the value.
    pub fn sandboxed(image: &str) -> Self {
        if on_kubernetes() {
            return Self::of_pods(image);
        }
        Self::on_docker(image)
    }

    /// As [`Self::sandboxed`], on Docker whichever engine is under test.
    pub fn on_docker(image: &str) -> Self {
        Self::making(image, Instance::on_docker())
            .set("engine", &format!("host = '{}'", engine_host()))
    }

    /// As [`Self::sandboxed`], for tests that need the cluster. It has the shipped account's rights.
    pub fn of_pods(image: &str) -> Self {
        Self::on_cluster(image, &namespace(), gateway_kubeconfig())
    }

    /// As [`Self::of_pods`], in another namespace and so with an admin's rights.
    pub fn of_pods_in(namespace: &str, image: &str) -> Self {
        Self::on_cluster(image, namespace, &kubeconfig("ARQ_TEST_KUBECONFIG"))
    }

    fn on_cluster(image: &str, namespace: &str, kubeconfig: &Value) -> Self {
        let setup = Self::making(image, Instance::in_namespace(namespace));
        // In the gateway's folder, where a gateway in a container finds it too.
        let kubeconfig = setup.dir.write("kubeconfig", kubeconfig.to_string());
        let lines = [
            "kind = 'kubernetes'",
            &format!("kubeconfig = '{kubeconfig}'"),
            &format!("namespace = '{namespace}'"),
            &format!("gateway_image = '{}'", variable("ARQ_TEST_GATEWAY_IMAGE")),
            "allow_unenforced_network_policy = true",
            "request_percent = 1",
            "shared_storage_class = 'arq-test'",
        ];
        lines
            .iter()
            .fold(setup, |setup, line| setup.set("engine", line))
    }

    /// A setup whose profile `dev` makes sandboxes. The caller adds the `[engine]` table.
    fn making(image: &str, instance: Instance) -> Self {
        let mut setup = Self::standalone()
            .set("", &format!("instance = '{}'", instance.name))
            .without("engine")
            .without("profiles.dev")
            .set("profiles.dev", &format!("image = '{image}'"));
        setup.instance = Some(instance);
        match std::env::var("ARQ_TEST_LINK") {
            Ok(link) => setup.set("engine", &format!("link = '{link}'")),
            Err(_) => setup,
        }
    }

    /// Gives the profile `dev` an image of busybox and these Dockerfile steps, on either engine.
    #[track_caller]
    pub fn with_image(self, steps: &str) -> Self {
        let image = self.image(steps);
        self.set("profiles.dev", &format!("image = '{image}'"))
    }

    /// Builds such an image, and returns its name, which starts with `arq-tests-`.
    #[track_caller]
    pub fn image(&self, steps: &str) -> String {
        self.image_from(busybox_image(), steps)
    }

    /// The same, from another `base`.
    #[track_caller]
    pub fn image_from(&self, base: &str, steps: &str) -> String {
        let instance = &self.instance().name;
        let image = format!("arq-tests-{instance}:{}", unique());
        let dockerfile = format!("FROM {base}\nLABEL arq.instance={instance}\nUSER 0:0\n{steps}\n");
        let build = docker([
            "build",
            "--force-rm",
            // On the containerd store, a look into the cache fails if another test removes its image.
            "--no-cache",
            "--network=none",
            "--tag",
            &image,
            "-",
        ]);
        build.feed(dockerfile).ok();
        if on_kubernetes() {
            let load = match std::env::var("ARQ_TEST_NODE") {
                Ok(node) => Cmd::new(source("cluster/load.sh")).arg(node),
                Err(_) => {
                    let script = format!("{} \"$1\"", variable("ARQ_TEST_LOAD"));
                    Cmd::new("sh").args(["-c", &script, "sh"])
                }
            };
            load.arg(&image).run().ok();
        }
        image
    }

    /// What the gateway has made on the engine.
    #[track_caller]
    pub fn instance(&self) -> &Instance {
        self.instance.as_ref().expect("not made by `sandboxed`")
    }

    /// Puts `KEY = VALUE` into a table ("" is the top level), in place of that key's earlier line.
    pub fn set(mut self, table: &str, line: &str) -> Self {
        let (key, _) = line.split_once('=').expect("a setting is KEY = VALUE");
        self.tables
            .entry(table.into())
            .or_default()
            .insert(key.trim().into(), line.into());
        self
    }

    /// Removes a table.
    pub fn without(mut self, table: &str) -> Self {
        self.tables.remove(table).expect("no such table");
        self
    }

    /// Adds a user, with `keys` as the content of `keys/NAME`.
    pub fn user(self, name: &str, keys: &str) -> Self {
        self.dir.write(&format!("keys/{name}"), keys);
        self.set(
            &format!("users.{name}"),
            &format!("authorized_keys = 'keys/{name}'"),
        )
    }

    /// Adds a profile that reaches `container` by the direct transport.
    pub fn profile(self, name: &str, container: &str) -> Self {
        let table = format!("profiles.{name}");
        self.set(&table, &format!("container = '{container}'"))
            .set(&table, "transport = 'direct'")
    }

    /// Trusts `ca` to sign users' certificates.
    pub fn trust(self, ca: &Key) -> Self {
        self.dir.write("cas.pub", ca.public() + "\n");
        self.set("", "trusted_user_cas = 'cas.pub'")
    }

    pub fn log_level(mut self, level: &'static str) -> Self {
        self.log_level = level;
        self
    }

    /// Writes `gateway.toml` and returns its path.
    pub fn save(&self) -> String {
        let mut text = String::new();
        for (table, lines) in &self.tables {
            if !table.is_empty() {
                text += &format!("\n[{table}]\n");
            }
            text.extend(lines.values().map(|line| format!("{line}\n")));
        }
        self.dir.write("gateway.toml", text)
    }

    /// `arq-gateway SUBCOMMAND --config FILE`, with the config saved.
    pub fn command(&self, subcommand: &str) -> Cmd {
        arq_gateway([subcommand, "--config", &self.save()])
    }

    #[track_caller]
    pub fn start(self) -> Gateway {
        self.save();
        Gateway::serve(self)
    }
}
