//! The rules, as tables. No address here is ever dialled.

use super::*;
use crate::egress::grants::Grantor;
use crate::model::hosts::HTTPS;

const CONFIG: &str = "
egress.deny = ['11.1.0.0/16', '2600:1::/32', '11.2.3.4']
users.alice = { authorized_keys = 'a', profiles = ['dev'] }
[profiles.dev]
image = 'image'
egress.allow = ['example.com', '*.example.org:80']
egress.hosts = { 'example.com' = '11.1.0.7' }
doors = [{ path = '/door', to = '/run/{user}/{sandbox}' }]
[profiles.dev.credentials.api]
upstream = 'https://api.example.com'
header = 'x-key'
secret_file = 'secret'
paths = ['/v1/files']
exact_paths = ['/v1/messages']
methods = ['post', 'GET']
";

fn grants(host: &str) -> Record {
    let mut record = Record::default();
    record.grant(host.parse().unwrap(), Grantor::Admin);
    record
}

fn policy(config: &str) -> Policy {
    let mut sandbox_grants = grants("mine.example.net");
    sandbox_grants.previews.insert(80, "token".into());
    let patterns = vec!["file.example.net".parse().unwrap()];
    Policy {
        config: Arc::new(Config::from_text(config).unwrap()),
        owner: Some("alice".parse().unwrap()),
        sandbox: "dev.a".parse().unwrap(),
        allow_file: Some(Arc::new(AllowFile { patterns })),
        sandbox_grants: Arc::new(sandbox_grants),
        profile_grants: Arc::new(grants("*.example.net")),
        user_grants: Arc::default(),
        is_in_setup: false,
        now: Timestamp::UNIX_EPOCH,
    }
}

fn target(authority: &str) -> Target {
    Target::parse(authority, HTTPS).unwrap()
}

fn shown(decision: Decision) -> String {
    match decision {
        Decision::Allow(rule) => format!("yes: {rule}"),
        Decision::Deny(denial) => format!("no: {denial}"),
    }
}

#[test]
fn a_decision_on_a_host_names_the_first_rule_that_allows_it() {
    let policy = policy(CONFIG);
    for (authority, expected) in [
        ("example.com", "yes: allow example.com"),
        ("a.example.org:80", "yes: allow *.example.org:80"),
        ("file.example.net", "yes: allow_file file.example.net"),
        ("mine.example.net", "yes: grant mine.example.net"),
        ("other.example.net", "yes: profile_grant *.example.net"),
        ("example.com:80", "no: not_listed"),
        ("api.example.com", "no: not_listed"),
    ] {
        assert_eq!(shown(policy.decide_host(&target(authority))), expected);
    }
}

#[test]
fn only_a_grant_that_no_admin_made_needs_approvals() {
    use Grantor::{Admin, Owner};
    for (grantors, needs_approvals) in [
        (&[Owner][..], true),
        (&[Owner, Owner], true),
        (&[Admin], false),
        (&[Admin, Owner], false),
        (&[Owner, Admin], false),
    ] {
        let mut record = Record::default();
        for grantor in grantors {
            record.grant("mine.example".parse().unwrap(), *grantor);
        }
        let stored = serde_json::to_string(&record).unwrap();
        for approvals in [true, false] {
            let setting = format!("'image'\negress.approvals = {approvals}");
            let policy = Policy {
                sandbox_grants: Arc::new(serde_json::from_str(&stored).unwrap()),
                ..policy(&CONFIG.replace("'image'", &setting))
            };
            let decision = policy.decide_host(&target("mine.example"));
            let is_allowed = matches!(decision, Decision::Allow(_));
            assert_eq!(is_allowed, approvals || !needs_approvals, "{stored}");
        }
    }
}

#[test]
fn a_timed_grant_holds_until_its_end_and_the_later_of_two_grants_decides() {
    let at = |second| Timestamp::from_second(second).unwrap();
    let host = || "timed.example".parse().unwrap();
    let allows = |record: &Record, second| {
        let stored = serde_json::to_string(record).unwrap();
        let policy = Policy {
            sandbox_grants: Arc::new(serde_json::from_str(&stored).unwrap()),
            now: at(second),
            ..policy(CONFIG)
        };
        let decision = policy.decide_host(&target("timed.example"));
        matches!(decision, Decision::Allow(_))
    };
    let mut record = grants("timed.example");
    record.grant_until(host(), Grantor::Admin, at(10));
    assert!(allows(&record, 9) && !allows(&record, 10));
    record.grant_until(host(), Grantor::Owner, at(10));
    assert!(!allows(&record, 9), "the profile has no approvals");
    record.grant(host(), Grantor::Admin);
    record.drop_expired(at(20));
    assert!(allows(&record, 20));
}

#[test]
fn a_spare_and_a_user_without_the_profile_reach_nothing() {
    let spare = Policy {
        owner: None,
        ..policy(CONFIG)
    };
    let barred = policy(&CONFIG.replace("['dev']", "[]"));
    let removed = policy(&CONFIG.replace("users.alice", "users.bob"));
    for policy in [spare, barred, removed] {
        let decision = policy.decide_host(&target("mine.example.net"));
        assert_eq!(decision, Decision::Deny(Denial::NoAccess));
        assert_eq!(policy.credential("api"), Err(Denial::NoAccess));
        assert_eq!(policy.door("/door"), None);
    }
}

#[test]
fn denied_ranges_count_as_private_in_any_spelling_and_only_a_pin_leads_there() {
    let policy = policy(CONFIG);
    for (host, address, expected) in [
        ("a.example.net", "11.0.0.1", None),
        ("a.example.net", "11.1.0.7", Some("deny 11.1.0.0/16")),
        ("a.example.net", "::ffff:11.1.0.7", Some("deny 11.1.0.0/16")),
        ("a.example.net", "64:ff9b::b01:7", Some("deny 11.1.0.0/16")),
        ("a.example.net", "11.2.3.4", Some("deny 11.2.3.4/32")),
        ("a.example.net", "2600:1::9", Some("deny 2600:1::/32")),
        ("a.example.net", "10.0.0.1", Some("private")),
        // The first Service of a GKE cluster.
        ("a.example.net", "34.118.224.1", Some("private")),
        ("example.com", "11.1.0.7", None),
        ("example.com", "11.1.0.8", Some("deny 11.1.0.0/16")),
    ] {
        let checked = policy.check_address(&host.parse().unwrap(), address.parse().unwrap());
        let denial = checked.err().map(|denial| denial.to_string());
        assert_eq!(denial.as_deref(), expected, "{host} at {address}");
    }
}

#[test]
fn only_a_name_that_the_operator_listed_may_go_unresolved_to_the_companys_proxy() {
    let mut owners = Record::default();
    owners.grant("wiki.corp.example".parse().unwrap(), Grantor::Owner);
    let config = CONFIG.replace("allow = [", "approvals = true\negress.allow = ['*', ");
    let policy = Policy {
        sandbox_grants: Arc::new(owners),
        ..policy(&config)
    };
    for (authority, passes) in [
        ("example.com", true),
        ("a.example.org:80", true),
        ("file.example.net", true),
        ("by-admin.example.net", true),
        ("wiki.corp.example", false),
        ("any.corp.example", false),
    ] {
        let target = target(authority);
        assert!(matches!(policy.decide_host(&target), Decision::Allow(_)));
        assert_eq!(policy.check_unresolved(&target).is_ok(), passes, "{target}");
    }
}

#[test]
fn a_credential_is_for_its_methods_and_paths_alone() {
    let decide = |config: &str, request: &str| {
        let policy = policy(config);
        let (_, credential) = policy.credential("api").unwrap();
        let (method, path) = request.split_once(' ').unwrap();
        shown(decide_credential(
            credential,
            &method.parse().unwrap(),
            path,
        ))
    };
    for (request, expected) in [
        ("POST /v1/messages", "yes: exact_paths /v1/messages"),
        ("GET /v1/files/1", "yes: paths /v1/files"),
        ("POST /v1/messages/", "no: path"),
        ("POST /v1/messages/batches", "no: path"),
        ("POST /v1/Messages", "no: path"),
        ("GET /v1/files/../keys", "no: path"),
        ("DELETE /v1/files/1", "no: method"),
        ("post /v1/messages", "no: method"),
    ] {
        assert_eq!(decide(CONFIG, request), expected, "{request}");
    }
    let any_method = CONFIG.replace("methods", "# methods");
    assert_eq!(
        decide(&any_method, "DELETE /v1/files"),
        "yes: paths /v1/files"
    );
    for request in ["TRACE /v1/files", "track /v1/files", "CONNECT /v1/files"] {
        assert_eq!(decide(&any_method, request), "no: method");
    }
}

/// One open stream of each kind, by name.
fn streams() -> [(&'static str, Basis); 6] {
    let host = |authority, address: &str| Basis::Host {
        target: target(authority),
        address: address.parse().ok(),
    };
    let own = || CredentialUse {
        name: "api".parse().unwrap(),
        settings: policy(CONFIG).credential("api").unwrap().1.clone(),
        method: Method::POST,
        path: "/v1/messages".into(),
        is_operators_secret: false,
    };
    let operators = CredentialUse {
        is_operators_secret: true,
        ..own()
    };
    let door = Basis::Door {
        path: "/door".into(),
        to: "/run/alice/dev.a".into(),
    };
    let preview = Basis::Preview {
        port: 80,
        token: "token".into(),
    };
    [
        ("pinned", host("example.com", "11.1.0.7")),
        ("public", host("a.example.org:80", "11.0.0.1")),
        ("own", Basis::Credential(own().into())),
        ("operators", Basis::Credential(operators.into())),
        ("door", door),
        ("preview", preview),
    ]
}

fn cut_by(policy: &Policy) -> String {
    let cut = streams()
        .into_iter()
        .filter(|(_, basis)| !policy.upholds(basis));
    cut.map(|(name, _)| name).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_change_cuts_the_streams_that_rested_on_it_and_no_others() {
    for (old, new, expected) in [
        ("'image'", "'other'", ""),
        ("'/v1/files'", "'/v2'", ""),
        (":80", "", "public"),
        ("'11.2.3.4'", "'11.0.0.0/8'", "public"),
        ("egress.hosts", "# egress.hosts", "pinned"),
        ("credentials.api", "credentials.other", "own operators"),
        ("api.example.com", "new.example.com", "own operators"),
        ("'post', ", "", "own operators"),
        ("exact_paths", "# exact_paths", "own operators"),
        ("secret_file", "# secret_file", "operators"),
        ("doors", "# doors", "door"),
        ("/run/", "/srv/", "door"),
        ("'image'", "'image'\nforwarding = false", "preview"),
        ("['dev']", "[]", "pinned public own operators door preview"),
        (
            "users.alice",
            "users.bob",
            "pinned public own operators door preview",
        ),
    ] {
        assert!(CONFIG.contains(old), "{old}");
        assert_eq!(
            cut_by(&policy(&CONFIG.replace(old, new))),
            expected,
            "{old}"
        );
    }
    let closed = Policy {
        sandbox_grants: Arc::default(),
        ..policy(CONFIG)
    };
    assert_eq!(cut_by(&closed), "preview");
}

#[test]
fn setup_allow_holds_only_in_a_setup_comes_last_and_opens_no_intranet_by_a_wildcard() {
    let lines = "egress.setup_allow = ['inside.example', '*']\negress.hosts";
    let mut policy = policy(&CONFIG.replace("egress.hosts", lines));
    let decide = |policy: &Policy, host| shown(policy.decide_host(&target(host)));
    assert_eq!(decide(&policy, "other.example"), "no: not_listed");
    policy.is_in_setup = true;
    assert_eq!(decide(&policy, "other.example"), "yes: setup_allow *");
    assert_eq!(decide(&policy, "example.com"), "yes: allow example.com");
    assert_eq!(policy.check_unresolved(&target("inside.example")), Ok(()));
    assert_eq!(
        policy.check_unresolved(&target("other.example")),
        Err(Denial::Unresolved)
    );
}
