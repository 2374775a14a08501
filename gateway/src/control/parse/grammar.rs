//! The list of all control commands. Their doc comments here are the help.

use clap::{Arg, ArgAction, ColorChoice, Subcommand};
use futures_util::future::Either;

use crate::control::commands::key::KeyVerb;
use crate::control::commands::user::UserVerb;
use crate::control::commands::{
    checkpoints, df, diff, egress, events, export, fork, grants, home, import, inbox, inspect, log,
    ls, new, notify, peek, pr, preview, profiles, prune, recordings, reload, restart, result,
    rewind, rm, run, secret, send, services, setup, share, start, stop, top, usage, wait, watch,
};
use crate::control::output::Caller;
use crate::control::pipeline::AnyCommand;

#[derive(Subcommand)]
pub enum Verb {
    /// List your sandboxes
    Ls(ls::List),
    /// Give an agent a task and print its answer; makes the sandbox if need be
    Run(run::Run),
    /// Push a sandbox's branch, and open or find its pull request
    Pr(pr::Propose),
    /// List what needs you, each with the command that settles it
    Inbox(inbox::List),
    /// Show the inbox and all your sandboxes, live; needs `ssh -t`
    Top(top::Top),
    /// Wait until agents are at rest; status 2 is blocked, 3 failed
    Wait(wait::Wait),
    /// Print an agent's last answer
    Result(result::LastAnswer),
    /// Show the tokens that were used, and their cost
    Usage(usage::Usage),
    /// Manage your webhook for the inbox
    #[command(subcommand)]
    Notify(notify::Notify),
    /// List the profiles that you may use
    Profiles(profiles::Profiles),
    /// Show one sandbox in full
    Inspect(inspect::Inspect),
    /// Create a sandbox
    New(new::New),
    /// Run a sandbox's set-up again
    Setup(setup::Setup),
    /// Show a sandbox's services, with their last output
    Services(services::Services),
    /// Stop sandboxes and keep their files
    Stop(stop::Stop),
    /// Restart sandboxes, with their profile's changes, and resume their agents
    Restart(restart::Restart),
    /// Remove sandboxes and their files
    Rm(rm::Remove),
    /// Show the disk that each sandbox takes, and what is free
    Df(df::DiskFree),
    /// List the sandboxes that have long been idle, or remove them
    Prune(prune::Prune),
    /// Make a new sandbox with another's workspace and home, of now or of a checkpoint
    Fork(fork::Fork),
    /// Take a checkpoint of a sandbox's workspace and home
    Checkpoint(checkpoints::Take),
    /// List a sandbox's checkpoints
    Checkpoints(checkpoints::List),
    /// Print what changed in the workspace, as a patch for `git apply`
    Diff(diff::Diff),
    /// Put a sandbox's files and conversation back to a checkpoint
    Rewind(rewind::Rewind),
    /// Write a sandbox's workspace and home to stdout, as a tar
    Export(export::Export),
    /// Make a sandbox from such a tar on stdin
    Import(import::Import),
    /// Start a sandbox's main terminal, and make the sandbox if need be
    Start(start::Start),
    /// View a main terminal without typing; q or Ctrl-C leaves
    Watch(watch::Watch),
    /// Print a main terminal's screen as text
    Peek(peek::Peek),
    /// Type TEXT, or stdin for `-`, and Enter on a main terminal; or give it keys or a file
    Send(send::SendText),
    /// Print a sandbox's timeline
    Log(log::Log),
    /// Print the timelines of all your sandboxes
    Events(events::Events),
    /// List a sandbox's recordings
    Recordings(recordings::List),
    /// Print a recording, the newest by default, as asciicast v2
    Recording(recordings::Print),
    /// Show the hosts that a sandbox reached and was refused
    Egress(egress::Args),
    /// Let a sandbox reach a host
    Allow(grants::AllowArgs),
    /// Take such a grant back, and cut its tunnels
    Revoke(grants::Args),
    /// Manage your own files for every new home
    #[command(subcommand)]
    Home(home::Home),
    /// Manage your secrets for the profiles' credentials and forges
    #[command(subcommand)]
    Secret(SecretVerb),
    /// Print a URL for a web server in a sandbox
    Preview(preview::Preview),
    /// Let a teammate watch a main terminal, or list such shares
    Share(share::Share),
    /// End such a share at once
    Unshare(share::Unshare),
    /// Manage the keys that you log in with
    #[command(subcommand)]
    Key(KeyVerb),
    /// Manage users, for admins
    #[command(subcommand)]
    User(UserVerb),
    /// Read the config file again, for admins
    Reload(reload::Reload),
}

#[derive(Subcommand)]
pub enum SecretVerb {
    /// Store your secret for a credential or a forge, read from stdin
    Set(secret::Set),
    /// Remove your secret for a credential
    Rm(secret::Remove),
    /// List the credentials and forges of your profiles
    Ls(secret::List),
}

impl Verb {
    /// Fails, with the reason, on arguments that clap takes and the command does not.
    pub fn into_command(self) -> Result<Box<dyn AnyCommand>, String> {
        Ok(match self {
            Self::Ls(it) => Box::new(it),
            Self::Run(it) => Box::new(it),
            Self::Pr(it) => Box::new(it),
            Self::Home(it) => Box::new(it),
            Self::Inbox(it) => Box::new(it),
            Self::Top(it) => Box::new(it),
            Self::Wait(it) => Box::new(it),
            Self::Result(it) => Box::new(it),
            Self::Usage(it) => Box::new(it),
            Self::Notify(it) => Box::new(it),
            Self::Events(it) => Box::new(it),
            Self::Profiles(it) => Box::new(it),
            Self::Inspect(it) => Box::new(it),
            Self::New(it) => Box::new(it),
            Self::Setup(it) => Box::new(it),
            Self::Services(it) => Box::new(it),
            Self::Stop(it) => Box::new(it),
            Self::Rm(it) => Box::new(it),
            Self::Fork(it) => Box::new(it),
            Self::Checkpoint(it) => Box::new(it),
            Self::Checkpoints(it) => Box::new(it),
            Self::Diff(it) => Box::new(it),
            Self::Rewind(it) => Box::new(it),
            Self::Export(it) => Box::new(it),
            Self::Import(it) => Box::new(it),
            Self::Start(it) => Box::new(it),
            Self::Watch(it) => Box::new(it),
            Self::Peek(it) => Box::new(it),
            Self::Send(it) => Box::new(it),
            Self::Log(it) => Box::new(it),
            Self::Recordings(it) => Box::new(it),
            Self::Recording(it) => Box::new(it),
            Self::Egress(args) => Box::new(egress::Report::try_from(args)?),
            Self::Allow(args) => match args.into_command()? {
                Either::Left(it) => Box::new(it),
                Either::Right(it) => Box::new(it),
            },
            Self::Revoke(args) => Box::new(grants::Revoke(args.try_into()?)),
            Self::Secret(SecretVerb::Set(it)) => Box::new(it),
            Self::Secret(SecretVerb::Rm(it)) => Box::new(it),
            Self::Secret(SecretVerb::Ls(it)) => Box::new(it),
            Self::Preview(it) => Box::new(it),
            Self::Restart(it) => Box::new(it),
            Self::Df(it) => Box::new(it),
            Self::Prune(it) => Box::new(it),
            Self::Share(it) => Box::new(it),
            Self::Unshare(it) => Box::new(it),
            Self::Reload(it) => Box::new(it),
            Self::Key(KeyVerb::Add(it)) => Box::new(it),
            Self::Key(KeyVerb::Ls(it)) => Box::new(it),
            Self::Key(KeyVerb::Rm(it)) => Box::new(it),
            Self::User(UserVerb::Add(it)) => Box::new(it),
            Self::User(UserVerb::Ls(it)) => Box::new(it),
            Self::User(UserVerb::Rm(it)) => Box::new(it),
        })
    }
}

/// The parser, with the gateway's real alias in its help and usage.
pub fn parser(caller: &Caller) -> clap::Command {
    let host = &caller.host;
    let json = Arg::new("json")
        .long("json")
        .help("Print JSON")
        .action(ArgAction::SetTrue)
        .global(true);
    Verb::augment_subcommands(clap::Command::new("arq"))
        .about(format!(
            "Manage your sandboxes. `ssh PROFILE.NAME@{host}` opens one, and makes it if need be."
        ))
        .bin_name(format!("ssh arq@{host}"))
        // `ssh` would take an option before the command for one of its own.
        .override_usage(format!("ssh arq@{host} COMMAND [OPTIONS]"))
        .no_binary_name(true)
        .color(ColorChoice::Never)
        .arg(json)
}

/// The usage error of a command that is likely to have a secret among its words, in the place of
/// one that repeats them.
pub fn discreet_usage(verb: &str, caller: &Caller) -> Option<String> {
    match verb {
        "secret" => Some(format!(
            "others can see a command line, so write `{}` with the secret on stdin; \
             there are also `secret rm NAME` and `secret ls`",
            caller.command("secret set NAME")
        )),
        "send" => Some(format!(
            "write `{}`, with inner quotes around a TEXT that has spaces, or `-` for stdin; \
             there are also `--file NAME [TEXT]`, and `--key` with names such as Enter, Escape, Tab, Up, Down, C-c or y",
            caller.command("send SANDBOX TEXT")
        )),
        "run" => Some(format!(
            "write `{}`, with any options before the ` -- `; `help run` lists them",
            caller.command("run SANDBOX -- PROMPT")
        )),
        "notify" => Some(format!(
            "write `{}`; there are also `notify test` and `notify rm`",
            caller.command("notify set URL [--format json|ntfy|slack] [--messages]")
        )),
        "key" => Some(format!(
            "write `{}`; there are also `key ls` and `key rm FINGERPRINT`",
            caller.command("key add < KEY.pub")
        )),
        "user" => Some(format!(
            "write `{}`, with a NAME of a-z, 0-9 and `-._@`; there are also `user ls` and `user rm NAME [--force]`",
            caller.command("user add NAME [--admin] [--profiles A,B] < KEY.pub")
        )),
        _ => None,
    }
}
