//! Every action, against each kind of caller, key and profile.

use arq_wire::Address;

use crate::auth::Action::{self, *};
use crate::auth::{Identity, Resource, no_such_sandbox};
use crate::config::{Config, LiveConfig};
use crate::model::error::Error;
use crate::model::error::ErrorKind::{self, Denied, Invalid, NotFound};

const CONFIG: &str = "
    trusted_user_cas = 'ca'
    users.alice.profiles = ['dev', 'shut', 'tmp', 'box']
    users.bob = {}
    users.root.admin = true
    profiles.dev = { image = 'i', agent_forwarding = true, egress.approvals = true }
    profiles.shut = { image = 'i', forwarding = false }
    profiles.tmp = { image = 'i', lifetime = 'ephemeral' }
    profiles.box = { container = 'c', transport = 'direct' }
    profiles.lost = { image = 'i', egress.approvals = true }
";
const PLAIN: Action = Session { terminal: false };
const WITH_PTY: Action = Session { terminal: true };
const PREVIEW: Action = Preview { port: 80 };

fn port(port: u16) -> Address {
    let host = "localhost".into();
    Address::Tcp { host, port }
}

fn channels() -> Vec<Action> {
    vec![
        PLAIN,
        WITH_PTY,
        Sftp,
        Signal,
        ForwardAgent,
        ForwardLocal(port(80)),
        ForwardRemote(port(80)),
    ]
}

/// The commands that need their sandbox to exist.
fn commands() -> Vec<Action> {
    vec![
        Inspect,
        ReadLog,
        ReadRecordings,
        Fork,
        Stop,
        Remove,
        Watch,
        Peek,
        Send,
        ReadEgress,
        Allow,
        Revoke,
        PREVIEW,
        ClosePreview,
    ]
}

fn on_sandboxes() -> Vec<Action> {
    [channels(), vec![Create, StartTerminal], commands()].concat()
}

fn of_alice(name: &str) -> Resource {
    Resource::sandbox(&"alice".parse().unwrap(), &name.parse().unwrap())
}

fn ask(user: &str, options: &str, action: &Action, resource: &Resource) -> Option<Error> {
    let config = LiveConfig::new(Config::from_text(CONFIG).unwrap());
    let identity = Identity::for_test(&config, user, options);
    identity.authorize(action.clone(), resource.clone()).err()
}

fn refusal(user: &str, options: &str, action: &Action, resource: &Resource) -> Option<ErrorKind> {
    ask(user, options, action, resource).map(|error| error.kind())
}

/// What `user` may not do to alice's sandbox `name`.
fn refused(user: &str, options: &str, name: &str) -> Vec<Action> {
    let mut actions = on_sandboxes();
    actions.retain(|action| ask(user, options, action, &of_alice(name)).is_some());
    actions
}

#[test]
fn an_owner_may_do_everything_and_an_admin_all_but_open_a_channel() {
    assert_eq!(refused("alice", "", "dev.a"), []);
    assert_eq!(refused("root", "", "dev.a"), channels());
}

#[test]
fn anothers_sandbox_reads_as_one_that_does_not_exist() {
    let missing = no_such_sandbox("alice/dev.a", &Default::default());
    for action in [channels(), commands()].concat() {
        let error = ask("bob", "", &action, &of_alice("dev.a")).unwrap();
        assert_eq!(error.kind(), NotFound, "{action:?}");
        assert_eq!(error.to_string(), missing.to_string(), "{action:?}");
    }
    for action in [Create, StartTerminal] {
        assert_eq!(
            refusal("bob", "", &action, &of_alice("dev.a")),
            Some(Denied)
        );
    }
}

#[test]
fn each_key_option_bars_its_own_actions_in_channels_and_commands_alike() {
    let local = ForwardLocal(port(80));
    let remote = ForwardRemote(port(80));
    let control = [vec![Create, StartTerminal], commands()].concat();
    let restricted = vec![WITH_PTY, ForwardAgent, local.clone(), remote.clone()];
    for (options, barred) in [
        ("no-pty", vec![WITH_PTY, StartTerminal, Watch, Peek, Send]),
        ("no-agent-forwarding", vec![ForwardAgent]),
        (
            "no-port-forwarding",
            vec![local.clone(), remote.clone(), PREVIEW],
        ),
        ("permitopen=\"localhost:81\"", vec![local.clone(), PREVIEW]),
        (
            "permitopen=\"example.com:80\"",
            vec![local.clone(), PREVIEW],
        ),
        ("permitopen=\"127.0.0.1:80\"", vec![local]),
        ("permitopen=\"localhost:80\"", vec![]),
        ("permitlisten=\"81\"", vec![remote]),
        ("command=\"true\"", [vec![Signal], control.clone()].concat()),
        ("restrict", [restricted, control].concat()),
    ] {
        assert_eq!(refused("alice", options, "dev.a"), barred, "{options}");
    }
}

#[test]
fn a_profile_bars_what_it_has_turned_off() {
    let forwards = [
        ForwardAgent,
        ForwardLocal(port(80)),
        ForwardRemote(port(80)),
    ];
    assert_eq!(
        refused("alice", "", "shut"),
        [&forwards[..], &[Allow, PREVIEW]].concat()
    );
    assert_eq!(
        refused("root", "", "shut"),
        [channels(), vec![PREVIEW]].concat()
    );
    assert_eq!(
        refused("alice", "", "box"),
        [&[Sftp], &forwards[..], &[Create, StartTerminal, Allow]].concat()
    );
    assert_eq!(
        refusal("alice", "", &Create, &of_alice("tmp")),
        Some(Invalid)
    );
    assert_eq!(
        refusal("alice", "", &PLAIN, &of_alice("tmp.a")),
        Some(Invalid)
    );
}

#[test]
fn the_sandboxes_of_a_lost_profile_can_only_be_read_and_cleared_away() {
    let working = vec![Create, StartTerminal, Watch, Peek, Send, Allow, PREVIEW];
    for name in ["lost", "deleted"] {
        assert_eq!(
            refused("alice", "", name),
            [channels(), working.clone()].concat()
        );
    }
    assert_eq!(
        refused("root", "", "lost"),
        [channels(), vec![Create, StartTerminal]].concat()
    );
}

#[test]
fn wider_resources_are_for_their_user_or_an_admin() {
    let alice = Resource::User("alice".parse().unwrap());
    let profile = Resource::Profile("dev".parse().unwrap());
    let home = Resource::SharedHome {
        owner: "alice".parse().unwrap(),
        profile: "dev".parse().unwrap(),
    };
    for (action, resource, allowed) in [
        (Control, &Resource::Gateway, "alice bob root"),
        (
            ReachPreviews(port(80)),
            &Resource::Gateway,
            "alice bob root",
        ),
        (List, &alice, "alice root"),
        (List, &Resource::Everyone, "root"),
        (ListProfiles, &alice, "alice"),
        (ManageSecrets, &alice, "alice"),
        (Remove, &home, "alice root"),
        (ReadEgress, &profile, "root"),
        (Allow, &profile, "root"),
        (Revoke, &profile, "root"),
        (Remove, &Resource::Everyone, ""),
        (PLAIN, &Resource::Gateway, ""),
        (ManageSecrets, &of_alice("dev"), ""),
    ] {
        for user in ["alice", "bob", "root"] {
            let is_allowed = ask(user, "", &action, resource).is_none();
            assert_eq!(
                is_allowed,
                allowed.contains(user),
                "{user} {action:?} {resource:?}"
            );
            assert_eq!(
                refusal(user, "restrict,pty", &action, resource),
                Some(Denied)
            );
        }
    }
    assert_eq!(
        refusal("alice", "restrict,pty", &AllocatePty, &Resource::Gateway),
        None
    );
    assert_eq!(
        refusal("alice", "no-pty", &AllocatePty, &Resource::Gateway),
        Some(Denied)
    );
    let previews = ReachPreviews(port(80));
    assert_eq!(
        refusal("alice", "no-port-forwarding", &previews, &Resource::Gateway),
        Some(Denied)
    );
}
