//! A sandbox that is two folders, and its owner's shelf.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::sync::Arc;

use arq_files::{Graft, Scope};
use tempfile::TempDir;

use crate::audit::SandboxRef;
use crate::checkpoint::catalog::{Checkpoint, Reason};
use crate::checkpoint::room::Limits;
use crate::checkpoint::shelf::{Shelf, Shelves};
use crate::checkpoint::taking::Taking;
use crate::config::Size;
use crate::files::{Connection, Files, job};
use crate::model::error::Error;
use crate::snapshot::Allowance;
use crate::store::state_dir::StateDir;

pub struct Rig {
    pub dir: TempDir,
    pub shelf: Arc<Shelf>,
    pub sandbox: SandboxRef,
    pub limits: Limits,
}

impl Rig {
    pub fn new() -> Self {
        Self::with(":")
    }

    /// `script` may fill the folder `state` first.
    pub fn with(script: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        sh(dir.path(), &format!("mkdir workspace home state; {script}"));
        let sandbox = r#"{"sandbox_id":"0123456789ab","owner":"alice","sandbox":"dev"}"#;
        let sandbox: SandboxRef = serde_json::from_str(sandbox).unwrap();
        let shelves = Shelves::open(&StateDir::open(&dir.path().join("state")).unwrap()).unwrap();
        Self {
            dir,
            shelf: shelves.of(&sandbox.owner),
            sandbox,
            limits: Limits {
                sandbox: Default::default(),
                user: Size(1 << 30),
                reserve: Size(0),
            },
        }
    }

    /// Runs a script in the workspace, and returns what it prints.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        sh(&self.dir.path().join("workspace"), script)
    }

    pub fn connect(&self) -> Connection {
        let graft = |name| Graft::new(name, self.dir.path().join(name).as_os_str().as_bytes());
        Connection::local(Scope::of(["workspace", "home"].map(graft))).unwrap()
    }

    pub async fn with_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(Files) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let connection = self.connect();
        job::run(move |job| work(Files::open(job, connection)?)).await
    }

    pub async fn take(
        &self,
        reason: Reason,
        label: Option<&str>,
    ) -> Result<Option<Checkpoint>, Error> {
        self.take_from(self.connect(), reason, label).await
    }

    pub async fn take_from(
        &self,
        connection: Connection,
        reason: Reason,
        label: Option<&str>,
    ) -> Result<Option<Checkpoint>, Error> {
        let taking = Taking {
            sandbox: self.sandbox.clone(),
            reason,
            label: label.map(String::from),
            turn: None,
            is_resumed: false,
            pinned: None,
            limits: self.limits.clone(),
        };
        let shelf = self.shelf.clone();
        Ok(
            job::run(move |job| taking.run(&shelf, &mut Files::open(job, connection)?))
                .await?
                .checkpoint,
        )
    }

    pub async fn checkpoint(&self) -> Checkpoint {
        self.take(Reason::Manual, None).await.unwrap().unwrap()
    }

    pub async fn restore(&self, number: u32) {
        let catalog = self.shelf.catalog(&self.sandbox.id).unwrap();
        let (shelf, snapshot) = (
            self.shelf.clone(),
            catalog.get(number).unwrap().snapshot.clone(),
        );
        let restoring = self.with_files(move |mut files| {
            shelf
                .use_store()?
                .store
                .open(Allowance::NOTHING)?
                .restore(&snapshot, &mut files)
        });
        restoring.await.unwrap();
    }

    pub fn numbers(&self) -> Vec<u32> {
        let catalog = self.shelf.catalog(&self.sandbox.id).unwrap();
        catalog.checkpoints.iter().map(|it| it.number).collect()
    }

    /// Runs the suite's program for trees on the workspace and the home.
    pub fn tree(&self, words: &str) -> String {
        let program = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/peers/tree.py");
        self.sh(&format!("/usr/bin/python3 {program} {words} . ../home"))
    }
}

#[track_caller]
fn sh(dir: &std::path::Path, script: &str) -> String {
    let mut command = Command::new("bash");
    command
        .args(["-ec", script])
        .current_dir(dir)
        .env("GIT_CONFIG_GLOBAL", "/dev/null");
    let output = command.env("GIT_CONFIG_NOSYSTEM", "1").output().unwrap();
    assert!(
        output.status.success(),
        "{script}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into()
}
