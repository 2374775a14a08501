//! Puts the guest into a container that the gateway did not create, and links to it.

use std::sync::{Arc, LazyLock};

use tokio::io::AsyncWriteExt;

use super::Link;
use super::host::{GuestHost, LinkTimeouts, Liveness};
use super::opening::{Opened, output_of, startup_error};
use crate::engine::{Container, ContainerHost, Exec, ExecSpec};
use crate::model::digest;
use crate::model::error::{Error, failure};
use crate::model::names::{Instance, ResourceName, RunAs};
use crate::runtime::Tasks;

pub static GUEST: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/arq-guest"));
pub static GUEST_HASH: LazyLock<String> = LazyLock::new(|| digest::short([GUEST]));

#[derive(Clone)]
pub struct Installer {
    pub host: Arc<dyn ContainerHost>,
    pub instance: Instance,
    pub timeouts: LinkTimeouts,
    pub tasks: Tasks,
}

struct ContainerLiveness {
    host: Arc<dyn ContainerHost>,
    name: ResourceName,
}

#[async_trait::async_trait]
impl Liveness for ContainerLiveness {
    async fn check_running(&self) -> Result<(), Error> {
        self.host.running(&self.name).await?;
        Ok(())
    }
}

impl Installer {
    /// The inner error says why the guest cannot run there.
    pub async fn link(
        &self,
        container: &Container,
        user: Option<&RunAs>,
    ) -> Result<Result<Arc<Link>, String>, Error> {
        let mut opened = self.connect(container, user).await?;
        if matches!(&opened, Opened::StartupError(text) if text == "absent") {
            match &*self.install(container, user).await? {
                "installed" => opened = self.connect(container, user).await?,
                "nowhere" => {
                    return Ok(Err(
                        "no folder there has room and lets this user write and run a program"
                            .into(),
                    ));
                }
                other => return Ok(Err(format!("it could not be installed: {other}"))),
            }
        }
        match opened {
            Opened::Link(link) => Ok(Ok(link)),
            Opened::StartupError(text) => {
                self.host.running(&container.name).await?;
                if let Some(failure) = user.and_then(|user| container.unknown_user(user, &text)) {
                    return Err(failure);
                }
                Ok(Err(format!(
                    "it was built for {} and did not start: {text}",
                    std::env::consts::ARCH
                )))
            }
        }
    }

    async fn bootstrap(
        &self,
        mode: &str,
        container: &Container,
        user: Option<&RunAs>,
    ) -> Result<Exec, Error> {
        let (file, size) = (format!("guest-{}", *GUEST_HASH), GUEST.len().to_string());
        let spec = ExecSpec {
            argv: [
                "sh",
                "-c",
                "eval \"$ARQ_BOOTSTRAP\"",
                "arq",
                mode,
                &self.instance,
                &file,
                &size,
            ]
            .map(String::from)
            .into(),
            env: vec![("ARQ_BOOTSTRAP".into(), include_str!("bootstrap.sh").into())],
            user: user.cloned(),
            tty: false,
        };
        Ok(self.host.exec(&container.id, spec).await?)
    }

    async fn connect(&self, container: &Container, user: Option<&RunAs>) -> Result<Opened, Error> {
        let exec = self.bootstrap("connect", container, user).await?;
        let liveness = Arc::new(ContainerLiveness {
            host: self.host.clone(),
            name: container.name.clone(),
        });
        Link::open(
            GuestHost::Container(container.clone()),
            liveness,
            exec,
            self.timeouts,
            &self.tasks,
        )
        .await
    }

    async fn install(&self, container: &Container, user: Option<&RunAs>) -> Result<String, Error> {
        let Exec {
            mut input, output, ..
        } = self.bootstrap("install", container, user).await?;
        let sending = async {
            if input.write_all(GUEST).await.is_ok() {
                let _ = input.shutdown().await;
            }
            std::future::pending().await
        };
        let said: String = tokio::select! {
            said = startup_error(&[], output_of(output), self.timeouts.greeting) => said,
            never = sending => never,
        };
        if said.is_empty() {
            return Err(failure!(
                "installing the guest in {container} did not finish; try again"
            ));
        }
        Ok(said)
    }
}
