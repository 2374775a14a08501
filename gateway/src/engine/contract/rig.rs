//! An engine under test, and the few things that a claim does with it.

use std::sync::Arc;

use arq_wire::{Event, Exit, Frame, Process, Program, Reply, Request};
use async_trait::async_trait;
use futures_util::FutureExt;

use crate::config::{Cpus, Limits, Size};
use crate::engine::{
    Backend, ContainerSpec, Content, Engine, FileEntry, Filter, GuestStream, ObservedSandbox,
    Runtimes, SandboxMeta, StartRequest,
};
use crate::guest::{GUEST, GUEST_HASH, GuestHost, Link, LinkTimeouts, Liveness, Opened};
use crate::model::error::Error;
use crate::model::names::{ImageName, ResourceName, SandboxId};
use crate::runtime::Tasks;

pub struct Rig {
    pub engine: Arc<dyn Engine>,
    pub spec: ContainerSpec,
}

impl Rig {
    /// `image` needs `sh`, `echo` and `cat`.
    pub async fn new(backend: Backend, image: ImageName) -> Self {
        let image = match &backend.images {
            Some(images) => images.find(&image).await.unwrap().expect("no such image"),
            None => image,
        };
        let spec = ContainerSpec {
            image,
            guest: &GUEST_HASH,
            run_as: None,
            cpus: Cpus::whole(1),
            memory: Size(128 << 20),
            pids: None,
            read_only: true,
            network: ResourceName::none(),
            runtime: None,
            shared_home: false,
            mounts: Vec::new(),
            doors: Vec::new(),
            without_resolver: false,
            tools: None,
            services: Vec::new(),
            writable_sources: Vec::new(),
            disk: None,
        };
        Self {
            engine: backend.engine,
            spec,
        }
    }

    /// A persistent sandbox that does not exist yet.
    pub fn sandbox(&self, owner: &str, name: &str) -> SandboxMeta {
        SandboxMeta {
            id: SandboxId::random(),
            owner: Some(owner.parse().unwrap()),
            name: name.parse().unwrap(),
            ephemeral: false,
            cpus: None,
            memory: None,
            recipe: Default::default(),
        }
    }

    pub async fn observe(&self, sandbox: &SandboxMeta) -> Option<ObservedSandbox> {
        self.engine
            .list(Filter::Id(&sandbox.id))
            .await
            .unwrap()
            .pop()
    }

    /// Starts it with a skeleton whose file `note` holds "skeleton".
    pub async fn start(&self, sandbox: &SandboxMeta, spec: &ContainerSpec) {
        let note = FileEntry {
            path: "note".into(),
            mode: 0o644,
            content: Content::File("skeleton\n".into()),
        };
        let observed = self.observe(sandbox).await;
        let request = StartRequest {
            sandbox,
            spec,
            guest: GUEST,
            skeleton: async { Ok(vec![note]) }.boxed(),
            observed: observed.as_ref(),
        };
        self.engine.start(request).await.unwrap();
    }

    /// Runs a command over a new link. It must succeed.
    pub async fn run(&self, sandbox: &SandboxMeta, command: &str) -> String {
        let GuestStream { carrier, route, .. } = self.engine.connect(&sandbox.id).await.unwrap();
        let host = GuestHost::Sandbox(sandbox.clone());
        let timeouts = LinkTimeouts::from(&Limits::default());
        let tasks = Tasks::default();
        let link = match Link::open(host, Arc::new(Alive), carrier, route, timeouts, &tasks).await {
            Ok(Opened::Link(link)) => link,
            Ok(Opened::StartupError(text)) => panic!("{text}"),
            Err(error) => panic!("{error}"),
        };
        let output = run_on(&link, command).await;
        tasks.abort();
        output.unwrap_or_else(|| panic!("`{command}` failed"))
    }

    /// Removes every sandbox of the engine's instance.
    pub async fn clear(&self) {
        for observed in self.engine.list(Filter::All).await.unwrap() {
            self.engine
                .remove(&observed.sandbox.id, &Runtimes::new())
                .await
                .unwrap();
        }
    }
}

/// What a shell command prints, without the last line end. `None` unless it succeeds.
pub async fn run_on(link: &Link, command: &str) -> Option<String> {
    let request = Request::Start(Process {
        program: Program::ShellCommand(command.into()),
        terminal: None,
        env: Default::default(),
        workdir: None,
    });
    let is_started = |reply| matches!(reply, Reply::Started { .. }).then_some(());
    let ((), mut stream) = link.call(&request, is_started).await.ok()?;
    let mut output = Vec::new();
    loop {
        match stream.receiver.frame().await.ok()?? {
            Frame::Stdout(data) => output.extend_from_slice(&data),
            Frame::Message(Event::Exited(Exit::Status(0))) => break,
            _ => return None,
        }
    }
    Some(String::from_utf8(output).ok()?.trim_end().to_owned())
}

struct Alive;

#[async_trait]
impl Liveness for Alive {
    async fn check_running(&self) -> Result<(), Error> {
        Ok(())
    }
}
