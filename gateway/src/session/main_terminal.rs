//! Starts, attaches to and watches a sandbox's main terminal, which the guest holds.

use arq_wire::{AGENT_SOCKET, Program, RESET_MODES, Refusal, Reply, Request as Call, View};
use serde_json::json;

use super::client::{Client, Exit, Input, Request, Stream};
use super::launch::Launch;
use super::notices::{notice, with_progress};
use super::{Sessions, guest, tunnel};
use crate::access::Destination;
use crate::audit::Subject;
use crate::failure::{Failure, failure};
use crate::link::{CallError, Link};
use crate::names::UserName;

/// How `start` departs from what a login runs.
#[derive(Default)]
pub struct Wishes {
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
    start: Option<&Launch>,
    view: Option<View>,
) -> Result<Opened, CallError> {
    let fitting = |reply| match reply {
        Reply::Terminal { started, viewer } => Some((started, viewer)),
        _ => None,
    };
    let ((started, viewer), stream) = link
        .call(
            &Call::Terminal {
                start: start.map(Launch::process),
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
            crate::text::printable(&format!("was killed by signal {name:.32}"))
        }
    }
}

impl Sessions {
    /// A login: attaches to the program, which is started if it is not running.
    pub(super) async fn attach(
        &self,
        link: &Link,
        subject: &Subject,
        to: &Destination,
        mut launch: Launch,
        client: &mut Client,
    ) -> Result<Exit, Failure> {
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
                self.check_command(&subject.owner, to, &launch, link.container())?;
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
                self.launch(link, subject, to, launch, Wishes::default(), Some(view))
                    .await?
            }
            opened => opened?,
        };
        self.view(link, opened, client, false).await
    }

    async fn launch(
        &self,
        link: &Link,
        subject: &Subject,
        to: &Destination,
        mut launch: Launch,
        wishes: Wishes,
        view: Option<View>,
    ) -> Result<Opened, Failure> {
        let profile = &to.profile;
        if let Some(command) = &profile.command {
            let bypass = if wishes.no_bypass {
                &[][..]
            } else {
                &profile.bypass_args
            };
            let resume = if wishes.fresh || !self.sandboxes.has_run(&subject.id) {
                &[][..]
            } else {
                &profile.resume_args
            };
            launch.program = Program::Argv([&command[..], bypass, resume, &wishes.args].concat());
        }
        if profile.agent_forwarding {
            launch
                .env
                .insert("SSH_AUTH_SOCK".into(), AGENT_SOCKET.into());
        }
        let opened = open(link, Some(&launch), view)
            .await
            .map_err(|error| guest::refusal(error, &launch, link.container()))?;
        self.sandboxes.note_run(&subject.id);
        Ok(opened)
    }

    /// `start`. Returns at once, unless it attaches.
    pub async fn start_main(
        &self,
        owner: &UserName,
        to: &Destination,
        launch: Launch,
        wishes: Wishes,
        client: &mut Client,
        mode: StartMode<'_>,
    ) -> Result<Exit, Failure> {
        let name = &to.name;
        if !to.profile.detachable {
            return Err(failure!(
                "the profile {} has no main terminal; it needs `detachable = true`",
                name.profile
            ));
        }
        if to.profile.command.is_none() && !wishes.args.is_empty() {
            return Err(failure!(
                "the profile {} has no `command` to give arguments to; use `send`",
                name.profile
            ));
        }
        let ready = self.check_sandbox_command(owner, to, &launch);
        if !self.sandboxes.is_running(owner, name) {
            ready.clone()?;
        }
        let terminal = mode.has_terminal.then_some(&*client.output);
        let (link, _hold) = with_progress(
            self.sandboxes.watch_image(&to.profile),
            terminal,
            self.sandboxes.enter_named(owner, name),
        )
        .await?;
        let subject = super::subject_of(link.container(), owner, name);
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
        let may_join = mode.attach && wishes.args.is_empty();
        let opened = match link.terminal_status().await? {
            Some(status) if status.exit.is_none() && !may_join => return Err(running()),
            Some(status) if status.exit.is_none() => open(&link, None, view).await?,
            _ => {
                ready?;
                self.launch(&link, &subject, to, launch, wishes, view)
                    .await?
            }
        };
        match (opened.started || may_join, mode.attach) {
            (false, _) => Err(running()),
            (true, false) => Ok(Exit::Status(0)),
            (true, true) => {
                let exit = self.view(&link, opened, client, false).await;
                self.audit.record(
                    "exit",
                    Some(&subject),
                    super::outcome_fields(&exit, json!({})),
                );
                exit
            }
        }
    }

    pub async fn watch(&self, link: &Link, client: &mut Client) -> Result<Exit, CallError> {
        let opened = open(link, None, Some(View::Watcher)).await?;
        self.view(link, opened, client, true)
            .await
            .map_err(CallError::Failed)
    }

    async fn view(
        &self,
        link: &Link,
        opened: Opened,
        client: &mut Client,
        read_only: bool,
    ) -> Result<Exit, Failure> {
        let Opened {
            viewer,
            stream:
                arq_wire::Stream {
                    mut sender,
                    mut receiver,
                },
            ..
        } = opened;
        let Client {
            input,
            output,
            requests,
            gone,
        } = client;
        let typing = async {
            if read_only {
                return Ok(gone
                    .run_until_cancelled(until_quit(&mut **input))
                    .await
                    .map_or(Exit::Abandoned, |()| Exit::Status(0)));
            }
            tunnel::feed(&mut **input, &mut sender, gone, false)
                .await
                .map(|()| Exit::Abandoned)
        };
        let resizing = async {
            loop {
                if let (Request::Resize(size), false) = (requests.next().await, read_only) {
                    let _ = link.ask(&Call::ResizeView { viewer, size }).await;
                }
            }
        };
        let ended = tokio::select! {
            shown = guest::show(&mut receiver, &**output, "\r\n") => match shown {
                // The guest has reset whatever the program left set.
                Ok(exit) => return Ok(exit),
                Err(error) => Err(link.explain(&error).await),
            },
            left = typing => left,
            never = resizing => never,
            () = self.sandboxes.stopping() => Err(failure!("the gateway is shutting down; the program keeps running, so connect again later")),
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
    pub found: &'a (dyn Fn(&Subject) -> Result<(), Failure> + Sync),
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
