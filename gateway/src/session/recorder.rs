//! Follows each sandbox's main terminal, attached or not, into the timeline and a recording.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use arq_wire::{Event, Frame, Request, Stream};
use async_trait::async_trait;
use serde_json::json;

use crate::audit::{AsciicastWriter, Audit, SandboxRef, exit_fields};
use crate::config::LiveConfig;
use crate::guest::{CallError, Link, unexpected_message};
use crate::model::error::Error;
use crate::runtime::Tasks;

use crate::sandbox::{LifecycleHook, SandboxHandle};

/// A guest that invents programs must not push others' events out of the record with them.
const BETWEEN_PROGRAMS: Duration = Duration::from_millis(250);

pub struct Recorder {
    config: LiveConfig,
    audit: Arc<Audit>,
    tasks: Tasks,
}

#[async_trait]
impl LifecycleHook for Recorder {
    async fn on_connect(
        self: Arc<Self>,
        handle: SandboxHandle,
        link: Arc<Link>,
    ) -> Result<(), Error> {
        let Some(owner) = handle.owner().filter(|_| !handle.sandbox.ephemeral) else {
            return Ok(());
        };
        let subject = SandboxRef::new(&handle.sandbox, owner);
        let stream = match link.request(&Request::Follow).await {
            Ok(stream) => stream,
            // An older guest, which has no main terminal.
            Err(CallError::Refused(_)) => return Ok(()),
            Err(CallError::Failed(failure)) => return Err(failure),
        };
        self.tasks.clone().spawn_background(async move {
            let _background = link.background_streams();
            let Err(error) = self.follow(&handle, &subject, stream).await;
            link.close_on_protocol_error(&error);
        });
        Ok(())
    }
}

impl Recorder {
    pub fn new(config: LiveConfig, audit: Arc<Audit>, tasks: Tasks) -> Arc<Self> {
        Arc::new(Self {
            config,
            audit,
            tasks,
        })
    }

    async fn follow(
        &self,
        handle: &SandboxHandle,
        subject: &SandboxRef,
        mut stream: Stream,
    ) -> io::Result<std::convert::Infallible> {
        let (mut cast, mut running): (Option<AsciicastWriter>, bool) = (None, false);
        loop {
            match stream
                .receiver
                .frame()
                .await?
                .ok_or(io::ErrorKind::UnexpectedEof)?
            {
                Frame::Stdout(output) => {
                    handle.touch();
                    cast.iter_mut().for_each(|cast| cast.output(&output));
                }
                Frame::Message(Event::Resized(size)) => {
                    cast.iter_mut().for_each(|cast| cast.resize(size))
                }
                Frame::Message(Event::Skipped) => cast.iter_mut().for_each(|cast| {
                    cast.marker("gap: output came faster than it could be recorded")
                }),
                Frame::Message(Event::Began { size, resumed }) if !running => {
                    running = true;
                    if !resumed {
                        self.audit
                            .record_json("terminal_started", Some(subject), json!({}));
                    }
                    if self
                        .config
                        .get()
                        .profiles
                        .get(&subject.name.profile)
                        .is_some_and(|profile| profile.record)
                    {
                        cast = resumed
                            .then(|| self.audit.resume_recording(subject))
                            .flatten()
                            .or_else(|| self.audit.begin_recording(subject, size, true).ok()?);
                    }
                    if let Some(cast) = cast.as_mut().filter(|_| resumed) {
                        cast.marker("gap: the gateway was away");
                        cast.resize(size);
                    }
                }
                Frame::Message(Event::Exited(exit)) if running => {
                    (cast, running) = (None, false);
                    self.audit
                        .record_json("terminal_exited", Some(subject), exit_fields(&exit));
                    tokio::time::sleep(BETWEEN_PROGRAMS).await;
                }
                Frame::Message(Event::OutOfMemory) => {}
                _ => return Err(unexpected_message()),
            }
        }
    }
}
