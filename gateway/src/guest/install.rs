//! Puts the guest into a container that the gateway did not create, and links to it.

use std::sync::{Arc, LazyLock};

use tokio::io::AsyncWriteExt;

use super::greeting::{output_of, read_printed};
use super::host::{GuestHost, LinkTimeouts, Liveness};
use super::link::{Link, Opened};
use crate::engine::{Carrier, Container, ContainerHost, Exec, ExecSpec, Route};
use crate::model::digest;
use crate::model::error::Error;
use crate::model::names::{Instance, ResourceName, RunAs};
use crate::runtime::Tasks;

/// The guest's program.
pub static GUEST: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/arq-guest"));
pub static GUEST_HASH: LazyLock<String> = LazyLock::new(|| digest::short([GUEST]));

/// Brings the guest into existing containers.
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

/// What `bootstrap.sh` is asked to do.
#[derive(Clone, Copy)]
enum Mode {
    Connect,
    Install,
}

/// What `bootstrap.sh` prints when it does not become the guest.
enum Report {
    /// The guest is not installed.
    Absent,
    Installed,
    /// No folder would take the guest.
    Nowhere,
    /// The script was cut off.
    Nothing,
    /// Words of the shell's or the engine's.
    Other(String),
}

impl From<String> for Report {
    fn from(printed: String) -> Self {
        match &*printed {
            "absent" => Self::Absent,
            "installed" => Self::Installed,
            "nowhere" => Self::Nowhere,
            "" => Self::Nothing,
            _ => Self::Other(printed),
        }
    }
}

/// What came of trying to run the guest in a container.
pub enum Installation {
    Linked(Arc<Link>),
    /// The guest cannot run there, for this reason.
    Impossible(String),
}

impl Installer {
    /// Links to the guest in `container`, and installs it first if it is not there.
    pub(super) async fn link(
        &self,
        container: &Container,
        user: Option<&RunAs>,
    ) -> Result<Installation, Error> {
        let mut connected = self.connect(container, user).await?;
        if let Err(Report::Absent) = connected {
            connected = match self.install(container, user).await? {
                Report::Installed => self.connect(container, user).await?,
                Report::Nothing => {
                    let message = format!("installing the guest in {container} did not finish");
                    return Err(Error::unavailable(message).with_hint("try again"));
                }
                Report::Other(printed) => {
                    let reason = format!("it could not be installed: {printed}");
                    return Ok(Installation::Impossible(reason));
                }
                report @ (Report::Absent | Report::Nowhere) => Err(report),
            };
        }
        let printed = match connected {
            Ok(link) => return Ok(Installation::Linked(link)),
            Err(Report::Nowhere) => {
                let reason = "no folder there has room and lets this user write and run a program";
                return Ok(Installation::Impossible(reason.into()));
            }
            Err(Report::Other(printed)) => printed,
            Err(Report::Absent) => "its file is gone".into(),
            Err(Report::Installed | Report::Nothing) => String::new(),
        };
        self.host.running(&container.name).await?;
        if let Some(error) = user.and_then(|user| container.unknown_user(user, &printed)) {
            return Err(error);
        }
        Ok(Installation::Impossible(format!(
            "it was built for {} and did not start: {printed}",
            std::env::consts::ARCH
        )))
    }

    async fn bootstrap(
        &self,
        mode: Mode,
        container: &Container,
        user: Option<&RunAs>,
    ) -> Result<Exec, Error> {
        let mode = match mode {
            Mode::Connect => "connect",
            Mode::Install => "install",
        };
        let file = format!("guest-{}", *GUEST_HASH);
        let size = GUEST.len().to_string();
        let shell = ["sh", "-c", "eval \"$ARQ_BOOTSTRAP\"", "arq"];
        let arguments = [mode, &self.instance, &file, &size];
        let spec = ExecSpec {
            argv: shell
                .into_iter()
                .chain(arguments)
                .map(String::from)
                .collect(),
            env: vec![("ARQ_BOOTSTRAP".into(), include_str!("bootstrap.sh").into())],
            user: user.cloned(),
            tty: false,
        };
        Ok(self.host.exec(&container.id, spec).await?)
    }

    async fn connect(
        &self,
        container: &Container,
        user: Option<&RunAs>,
    ) -> Result<Result<Arc<Link>, Report>, Error> {
        let exec = self.bootstrap(Mode::Connect, container, user).await?;
        let liveness = Arc::new(ContainerLiveness {
            host: self.host.clone(),
            name: container.name.clone(),
        });
        let host = GuestHost::Container(container.clone());
        let (carrier, route) = (Carrier::Exec(exec), Route::EXISTING_CONTAINER);
        let opened = Link::open(host, liveness, carrier, route, self.timeouts, &self.tasks).await?;
        Ok(match opened {
            Opened::Link(link) => Ok(link),
            Opened::StartupError(printed) => Err(printed.into()),
        })
    }

    async fn install(&self, container: &Container, user: Option<&RunAs>) -> Result<Report, Error> {
        let mut exec = self.bootstrap(Mode::Install, container, user).await?;
        let sending = async {
            if exec.input.write_all(GUEST).await.is_ok() {
                let _ = exec.input.shutdown().await;
            }
            std::future::pending().await
        };
        tokio::select! {
            printed = read_printed(output_of(exec.output), self.timeouts.greeting) => Ok(printed.into()),
            never = sending => never,
        }
    }
}
