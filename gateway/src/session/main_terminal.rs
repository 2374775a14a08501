//! Starts, attaches to and watches a sandbox's main terminal, which the guest holds.

use arq_wire::{AGENT_SOCKET, Program, RESET_MODES, Refusal, Reply, Request as Call, View};
use serde_json::json;

use super::client::{ChannelIo, Exit, Input, Request, Stream};
use super::launch::ProcessSpec;
use super::notices::{notice, with_progress};
use super::{Sessions, guest, tunnel};
use crate::audit::SandboxRef;
use crate::auth::Target;
use crate::guest::{CallError, Link};
use crate::model::error::{Error, failure};
use crate::model::names::UserName;

/// How `start` departs from what a login runs.
#[derive(Default)]
pub struct LaunchOptions {
    pub no_bypass: bool,
    pub fresh: bool,
    pub args: Vec<String>,
}

struct Opened {
    started: bool,
    viewer: u64,
    stream: arq_wire::Stream,
}

async fn open(
    link: &Link,
    start: Option<&ProcessSpec>,
    view: Option<View>,
) -> Result<Opened, CallError> {
    let fitting = |reply| match reply {
        Reply::Terminal { started, viewer } => Some((started, viewer)),
        _ => None,
    };
    let ((started, viewer), stream) = link
        .call(
            &Call::Terminal {
                start: start.map(ProcessSpec::process),
                view,
            },
            fitting,
        )
        .await?;
    Ok(Opened {
        started,
        viewer,
        stream,
    })
}

pub fn describe(exit: &arq_wire::Exit) -> String {
    match exit {
        arq_wire::Exit::Status(status) => format!("exited with status {status}"),
        arq_wire::Exit::Signal { name, .. } => {
            crate::model::text::sanitize(&format!("was killed by signal {name:.32}"))
        }
    }
}

impl Sessions {
    /// A login: attaches to the program, which is started if it is not running.
    pub(super) async fn attach(
        &self,
        link: &Link,
        subject: &SandboxRef,
        to: &Target,
        mut launch: ProcessSpec,
        client: &mut ChannelIo,
    ) -> Result<Exit, Error> {
        let size = launch
            .terminal
            .as_ref()
            .map(|terminal| terminal.size)
            .unwrap_or_default();
        let view = View::Owner {
            size,
            agent: launch
                .env
                .remove("SSH_AUTH_SOCK")
                .filter(|_| to.profile.agent_forwarding),
        };
        let opened = match open(link, None, Some(view.clone())).await {
            Err(CallError::Refused(Refusal::NotRunning)) => {
                self.check_command(&subject.owner, to, &launch, link.host())?;
                if let Some(exit) = link
                    .terminal_status()
                    .await?
                    .filter(|status| !status.exit_seen)
                    .and_then(|status| status.exit)
                {
                    notice(
                        &*client.output,
                        &format!(
                            "the last program here {}; starting it again",
                            describe(&exit)
                        ),
                    )
                    .await;
                }
                self.launch(
                    link,
                    subject,
                    to,
                    launch,
                    LaunchOptions::default(),
                    Some(view),
                )
                .await?
            }
            opened => opened?,
        };
        self.view(link, opened, client, false).await
    }

    async fn launch(
        &self,
        link: &Link,
        subject: &SandboxRef,
        to: &Target,
        mut launch: ProcessSpec,
        launch_options: LaunchOptions,
        view: Option<View>,
    ) -> Result<Opened, Error> {
        let profile = &to.profile;
        if let Some(command) = &profile.command {
            let bypass = if launch_options.no_bypass {
                &[][..]
            } else {
                &profile.bypass_args
            };
            let resume = if launch_options.fresh || !self.sandboxes.has_run(&subject.id) {
                &[][..]
            } else {
                &profile.resume_args
            };
            launch.program =
                Program::Argv([&command[..], bypass, resume, &launch_options.args].concat());
        }
        if profile.agent_forwarding {
            launch
                .env
                .insert("SSH_AUTH_SOCK".into(), AGENT_SOCKET.into());
        }
        let opened = open(link, Some(&launch), view)
            .await
            .map_err(|error| guest::refusal(error, &launch, link.host()))?;
        self.sandboxes.note_run(&subject.id).await;
        Ok(opened)
    }

    /// `start`. Returns at once, unless it attaches.
    pub async fn start_main(
        &self,
        owner: &UserName,
        to: &Target,
        launch: ProcessSpec,
        launch_options: LaunchOptions,
        client: &mut ChannelIo,
        mode: StartMode<'_>,
    ) -> Result<Exit, Error> {
        let name = &to.name;
        if !to.profile.detachable {
            return Err(failure!(
                "the profile {} has no main terminal; it needs `detachable = true`",
                name.profile
            ));
        }
        if to.profile.command.is_none() && !launch_options.args.is_empty() {
            return Err(failure!(
                "the profile {} has no `command` to give arguments to; use `send`",
                name.profile
            ));
        }
        let ready = self.check_sandbox_command(owner, to, &launch);
        if !self.sandboxes.may_be_running(owner, name) {
            ready.clone()?;
        }
        let terminal = mode.has_terminal.then_some(&*client.output);
        let (link, _hold) = with_progress(
            self.sandboxes.watch_image(&to.profile),
            terminal,
            self.sandboxes.acquire_named(owner, name),
        )
        .await?;
        let subject = super::subject_of(link.host(), owner, name);
        (mode.found)(&subject)?;
        let view = mode.attach.then(|| View::Owner {
            size: launch
                .terminal
                .as_ref()
                .map(|terminal| terminal.size)
                .unwrap_or_default(),
            agent: None,
        });
        let running = || {
            failure!(
                "a program is running in {name} already; steer it with `send`, or attach with `ssh {name}@HOST`"
            )
        };
        let may_join = mode.attach && launch_options.args.is_empty();
        let opened = match link.terminal_status().await? {
            Some(status) if status.exit.is_none() && !may_join => return Err(running()),
            Some(status) if status.exit.is_none() => open(&link, None, view).await?,
            _ => {
                ready?;
                self.launch(&link, &subject, to, launch, launch_options, view)
                    .await?
            }
        };
        match (opened.started || may_join, mode.attach) {
            (false, _) => Err(running()),
            (true, false) => Ok(Exit::Status(0)),
            (true, true) => {
                let exit = self.view(&link, opened, client, false).await;
                self.audit.record_json(
                    "exit",
                    Some(&subject),
                    super::outcome_fields(&exit, json!({})),
                );
                exit
            }
        }
    }

    pub async fn watch(&self, link: &Link, client: &mut ChannelIo) -> Result<Exit, CallError> {
        let opened = open(link, None, Some(View::Watcher)).await?;
        self.view(link, opened, client, true)
            .await
            .map_err(CallError::Failed)
    }

    async fn view(
        &self,
        link: &Link,
        opened: Opened,
        client: &mut ChannelIo,
        read_only: bool,
    ) -> Result<Exit, Error> {
        let Opened {
            viewer,
            stream:
                arq_wire::Stream {
                    mut sender,
                    mut receiver,
                },
            ..
        } = opened;
        let ChannelIo {
            input,
            output,
            requests,
            closed,
        } = client;
        let typing = async {
            if read_only {
                return Ok(closed
                    .run_until_cancelled(until_quit(&mut **input))
                    .await
                    .map_or(Exit::Abandoned, |()| Exit::Status(0)));
            }
            tunnel::copy_input(&mut **input, &mut sender, closed, false)
                .await
                .map(|()| Exit::Abandoned)
        };
        let resizing = async {
            loop {
                if let (Request::Resize(size), false) = (requests.next().await, read_only) {
                    let _ = link.request(&Call::ResizeView { viewer, size }).await;
                }
            }
        };
        let ended = tokio::select! {
            shown = guest::copy_output(&mut receiver, &**output, "\r\n") => match shown {
                // The guest has reset whatever the program left set.
                Ok(exit) => return Ok(exit),
                Err(error) => Err(link.map_error(&error).await),
            },
            left = typing => left,
            never = resizing => never,
            () = self.tasks.stopping().cancelled() => Err(failure!("the gateway is shutting down; the program keeps running, so connect again later")),
        };
        output
            .write(Stream::Stdout, format!("{RESET_MODES}\r\n").into())
            .await;
        ended
    }
}

pub struct StartMode<'a> {
    pub attach: bool,
    pub has_terminal: bool,
    /// Told which sandbox it is, before anything starts there.
    pub found: &'a (dyn Fn(&SandboxRef) -> Result<(), Error> + Sync),
}

/// Returns at `q` or Ctrl-C, in each spelling that the program's keyboard modes can give them.
async fn until_quit(input: &mut dyn Input) {
    while let Ok(Some(keys)) = input.read().await {
        if keys == "q"
            || keys.contains(&0x03)
            || ["\x1b[99;5", "\x1b[27;5;99~", "\x1b[113u"]
                .iter()
                .any(|key| keys.starts_with(key.as_bytes()))
        {
            return;
        }
    }
    std::future::pending().await
}
