//! Private images, in a real registry that demands a login.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use arq_tests::{
    Cmd, Container, Gateway, Setup, assert_holds, clients_image, docker, eventually, own_loopback,
};
use serde_json::json;

use super::setup;

const PASSWORD: &str = "throwaway-word";
/// `team:throwaway-word`, as `docker login` stores it and as the registry does.
const AUTH: &str = "dGVhbTp0aHJvd2F3YXktd29yZA==";
const HTPASSWD: &str = "team:$2b$04$4F3/Zi.G5.1uACDhqs2acuCsJPQXYnUCGzSa0mLizjXJQZoPfjaxu";

/// Has the image `team/app`, which the engine lacks.
struct PrivateRegistry {
    address: String,
    image: String,
    _container: Container,
}

impl PrivateRegistry {
    fn start(setup: &Setup) -> Self {
        let address = format!("{}:5000", own_loopback());
        let config = json!({
            "version": "0.1",
            "storage": { "inmemory": {} },
            "http": { "addr": address },
            "auth": { "htpasswd": { "realm": "team", "path": "/tmp/users" } },
        });
        let script = format!(
            "echo '{HTPASSWD}' >/tmp/users; echo '{config}' >/tmp/config; exec docker-registry serve /tmp/config"
        );
        let container =
            Container::running(clients_image(), &["--network=host"], &["sh", "-c", &script]);
        let probe = || {
            Cmd::new("curl")
                .args(["-s", "--noproxy", "*", &address])
                .run()
        };
        eventually("the registry answers", || probe().code == Some(0));

        let image = format!("{address}/team/app:1");
        let local = setup.image("RUN echo private >/mark");
        setup.dir.write("pusher/config.json", Self::login(&address));
        docker(["tag", &local, &image]).run().ok();
        docker(["--config", &setup.dir.path("pusher"), "push", &image])
            .run()
            .ok();
        docker(["rmi", &image, &local]).run().ok();
        Self {
            address,
            image,
            _container: container,
        }
    }

    fn login(address: &str) -> String {
        json!({ "auths": { address: { "auth": AUTH } } }).to_string()
    }
}

#[test(docker)]
fn a_private_image_is_pulled_with_dockers_login_which_needs_no_restart() {
    let setup = setup(&[]);
    let registry = PrivateRegistry::start(&setup);
    let setup = setup.set(
        "profiles.dev",
        &format!("images = ['{}/team/*']", registry.address),
    );
    let folder = setup.dir.path("docker");
    let gateway =
        Gateway::serve_with_variables(setup.log_level("trace"), &[("DOCKER_CONFIG", &folder)]);
    let new = format!("new dev --image {}", registry.image);
    let refusal = gateway.client.control(&new).arq_failure();
    assert_holds(&refusal, &format!("docker login {}", registry.address));

    let login = PrivateRegistry::login(&registry.address);
    gateway.setup.dir.write("docker/config.json", login);
    gateway.client.control(&new).ok();
    assert_eq!(gateway.client.run("cat /mark").ok(), "private");
    assert!(!gateway.log().contains(PASSWORD) && !gateway.log().contains(AUTH));
}

#[test(docker)]
fn a_private_base_is_built_on_with_a_credential_helpers_login() {
    let setup = setup(&[]).without("profiles.dev");
    let setup = setup.set("profiles.dev", "dockerfile = 'image/Dockerfile'");
    let registry = PrivateRegistry::start(&setup);
    let dir = &setup.dir;
    dir.write(
        "image/Dockerfile",
        format!("FROM {}\nRUN cp /mark /built\n", registry.image),
    );
    let answer = json!({ "Username": "team", "Secret": PASSWORD });
    let script = format!(
        "#!/bin/sh\ntest \"$1 $(cat)\" = 'get {}' && echo '{answer}'\n",
        registry.address
    );
    let helper = dir.write("bin/docker-credential-team", script);
    fs::set_permissions(helper, Permissions::from_mode(0o755)).unwrap();
    let config = json!({ "credHelpers": { &registry.address: "team" } });
    dir.write("docker/config.json", config.to_string());

    let path = format!("{}:{}", dir.path("bin"), std::env::var("PATH").unwrap());
    let folder = dir.path("docker");
    let variables = [("DOCKER_CONFIG", &*folder), ("PATH", &path)];
    let gateway = Gateway::serve_with_variables(setup, &variables);
    assert_eq!(gateway.client.run("cat /built").ok(), "private");
}
