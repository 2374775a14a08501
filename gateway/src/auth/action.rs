//! All that a user can ask for, and the things that they can ask it of.

use arq_wire::Address;

use crate::model::names::{ProfileName, SandboxName, UserName};

/// What a channel or a control command does. Each is on a sandbox, unless it says otherwise.
#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// Asking for a pseudo-terminal, on the gateway. What it is then used for is asked separately.
    AllocatePty,
    /// Running a shell or a command.
    Session {
        terminal: bool,
    },
    Sftp,
    /// Sending a signal to a session's program.
    Signal,
    /// `ssh -A`.
    ForwardAgent,
    /// `ssh -L`, `-D` and `-W`.
    ForwardLocal(Address),
    /// `ssh -R`.
    ForwardRemote(Address),

    /// Using the control login at all, on the gateway. Every action below needs this too.
    Control,
    /// `ssh -L` to the preview listener, on the gateway.
    ReachPreviews(Address),
    /// Listing the sandboxes of a user, or of everyone.
    List,
    /// On a user.
    ListProfiles,
    /// Setting, removing and listing the secrets of a user, or their files for homes.
    ManageSecrets,
    /// Adding and removing a user's keys.
    ManageKeys,
    /// On a user.
    ListKeys,
    /// Adding, listing and removing users, reloading the config and removing images, on the gateway.
    Administer,
    /// Letting a teammate see its main terminal, or no longer.
    Share,
    Inspect,
    ReadLog,
    ReadRecordings,
    /// Making a persistent sandbox, new or as a fork.
    Create,
    /// Copying a sandbox's files into a fork.
    Fork,
    /// Reading its files and checkpoints, as `diff` and `export` do.
    ReadFiles,
    /// Taking a checkpoint, or removing one.
    Checkpoint,
    Rewind,
    /// Running its set-up again, or writing its owner's files into its home.
    SetUp,
    /// Pushing its branch and opening a pull request, with its owner's token.
    Propose,
    Stop,
    /// On a sandbox or a shared home.
    Remove,
    /// Starting the main terminal's program, and making the sandbox if need be.
    StartTerminal,
    Watch,
    Peek,
    Send,
    /// Reading the hosts and grants of a sandbox or a profile.
    ReadEgress,
    /// Granting a host to a sandbox, a profile or all of a user's sandboxes.
    Allow,
    /// Taking such a grant back.
    Revoke,
    Preview {
        port: u16,
    },
    ClosePreview,
}

/// What an [`Action`] is done to.
#[derive(Debug, Clone, PartialEq)]
pub enum Resource {
    Gateway,
    /// All that one user has: sandboxes, profiles and secrets.
    User(UserName),
    /// The sandboxes of all users.
    Everyone,
    /// All sandboxes of one profile, whoever owns them.
    Profile(ProfileName),
    /// A sandbox or a shared container, by name. It need not exist.
    Sandbox {
        owner: UserName,
        name: SandboxName,
    },
    SharedHome {
        owner: UserName,
        profile: ProfileName,
    },
}

impl Resource {
    pub fn sandbox(owner: &UserName, name: &SandboxName) -> Self {
        Self::Sandbox {
            owner: owner.clone(),
            name: name.clone(),
        }
    }
}
