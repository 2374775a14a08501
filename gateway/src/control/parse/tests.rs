//! What a command line parses to, and what of it may reach the audit log.

use std::sync::Arc;

use super::Line;
use crate::audit::SandboxRef;
use crate::config::Config;
use crate::control::output::{Caller, Format};
use crate::control::words::Words;
use crate::model::error::{Error, ErrorKind};

const CONFIG: &str = r#"
[users.alice]
authorized_keys = "alice.pub"
[profiles.dev]
image = "debian"
[profiles.dev.credentials.api]
upstream = "https://api.example.com"
header = "x-api-key"
paths = ["/v1"]
"#;

fn parse(text: &str) -> Line {
    Line::parse(text.as_bytes(), &Caller::for_test())
}

fn words_of(line: &mut Line) -> Words {
    line.audit_words(Arc::new(Config::from_text(CONFIG).unwrap()))
}

fn logged(text: &str, found: Option<&SandboxRef>) -> String {
    words_of(&mut parse(text)).redacted(found).join(" ")
}

fn usage_error(text: &str) -> Error {
    parse(text).command.err().expect(text).for_client
}

#[test]
fn every_command_is_logged_with_all_its_arguments() {
    for text in [
        "",
        "ls --all",
        "profiles",
        "inspect alice/dev.a",
        "new dev.a --cpus 1.5 --memory 805306368",
        "stop dev --force",
        "rm dev.a --force",
        "rm --home dev",
        "fork dev dev.b",
        "start dev --attach --no-bypass --fresh -- a - --json",
        "watch dev",
        "peek dev",
        "log dev --follow",
        "recordings dev",
        "recording dev 1798208761602-main",
        "egress dev",
        "egress --profile dev",
        "allow dev example.com:80",
        "revoke --profile dev *.example.com:80",
        "secret set api",
        "secret rm api",
        "secret ls",
        "preview dev 8000",
        "preview dev 8000 --wait 5s --close",
        "wait dev dev.a --any --timeout 5m",
        "result dev",
        "inbox --dismiss dev",
        "events --follow",
        "usage dev --since 7d",
        "notify test",
        "top",
        "rm --help",
    ] {
        assert!(parse(text).command.is_ok(), "{text}");
        assert_eq!(logged(text, None), text);
    }
}

#[test]
fn understood_words_are_logged_as_they_were_typed() {
    for text in [
        "rm -f DEV.A",
        "new --memory 2g dev.a --cpus=1.50",
        "preview dev 8000 --wait 30s",
        "allow example.com:443 --profile=dev",
        "start dev a",
        "help",
    ] {
        assert_eq!(logged(&format!("--json {text}"), None), text);
    }
    assert_eq!(logged("rm hunter2 --help", None), "rm --help");
    assert_eq!(logged("rm --home=HUNTER2 -f", None), "rm --home=? -f");
    assert_eq!(logged("secret --json set api -", None), "secret set api");
}

#[test]
fn a_word_that_was_not_understood_is_in_neither_the_logged_command_nor_its_error() {
    for shape in [
        "W",
        "ls W",
        "ls --W",
        "help W",
        "'W",
        "inspect W",
        "inspect W/dev",
        "rm --home W",
        "rm --home=W",
        "rm -- --W=x",
        "fork W W",
        "egress --profile=W",
        "allow --profile=W example.com",
        "fork dev W",
        "new dev --cpus W",
        "recording dev W",
        "egress --profile W",
        "allow dev https://W/",
        "preview dev W",
        "secret W",
        "secret set W",
        "secret rm W",
        "secret set api W",
        "secret set api --value=W",
        "secret set api=W",
        "secret rm api W",
        "secret add api W",
        "secrets set api W",
        "send W",
        "send W dev",
        "send dev.W dev",
        "send dev W",
        "send dev --W",
        "send dev my W",
        "--json send dev W",
        "send dev --key W",
        "send dev --file W W",
        "run W",
        "run dev W",
        "run W -- dev",
        "wait dev W",
        "usage W",
        "notify W",
        "notify set W W",
    ] {
        let mut line = parse(&shape.replace('W', "hunter2"));
        let words = words_of(&mut line);
        let command = words.redacted(None).join(" ");
        let error = match &line.command {
            Ok(_) => words.redacted_error(&Error::not_found("there is no hunter2"), None),
            Err(usage) => usage.for_log().to_string(),
        };
        assert!(
            !(command.clone() + &error).contains("hunter2"),
            "{shape}: {command}: {error}"
        );
    }
}

#[test]
fn a_word_that_names_the_sandbox_which_was_found_is_logged() {
    let found = SandboxRef {
        id: "0123456789ab".parse().unwrap(),
        owner: "former".parse().unwrap(),
        name: "retired.a".parse().unwrap(),
    };
    for text in ["rm 0123456789ab", "rm retired.a", "rm former/retired.a"] {
        assert_eq!(logged(text, Some(&found)), text);
        assert_eq!(logged(text, None), "rm ?");
    }
    assert_eq!(
        logged("send retired.a hunter2", Some(&found)),
        "send retired.a"
    );
    assert_eq!(
        logged("fork retired.a hunter2", Some(&found)),
        "fork retired.a ?"
    );
}

#[test]
fn json_is_asked_for_anywhere_before_the_programs_arguments_even_in_a_bad_line() {
    for text in [
        "--json",
        "ls --json",
        "--json nonsense",
        "send dev --json",
        "help --json",
        "rm --json 'open",
    ] {
        assert_eq!(parse(text).format, Format::Json, "{text}");
    }
    for text in ["ls", "start dev -- --json", "send dev -- --json"] {
        let line = parse(text);
        assert!(
            line.format == Format::Text && line.command.is_ok(),
            "{text}"
        );
    }
}

#[test]
fn a_usage_error_is_invalid_and_suggests_the_real_alias() {
    for (text, hint) in [
        ("nonsense", "`ssh arq@gw help`"),
        ("rm", "`ssh arq@gw help rm`"),
        ("secret set api hunter2", "`ssh arq@gw secret set NAME`"),
        ("send dev my hunter2", "`ssh arq@gw send SANDBOX TEXT`"),
    ] {
        let error = usage_error(text);
        assert_eq!(error.kind(), ErrorKind::Invalid);
        let message = error.to_string();
        assert!(
            message.contains(hint) && !message.contains("hunter2"),
            "{message}"
        );
    }
}

#[test]
fn a_grant_is_for_either_a_sandbox_or_a_profile() {
    for text in ["allow example.com", "allow --profile dev dev example.com"] {
        assert!(usage_error(text).to_string().contains("either"), "{text}");
    }
}

#[test]
fn a_line_of_very_many_words_is_refused_with_the_way_to_pass_a_long_text() {
    let text = format!("start dev --{}", " a".repeat(100_000));
    assert!(usage_error(&text).hint().unwrap().contains("stdin"));
}

#[test]
fn a_prompt_needs_no_quotes_and_an_option_may_hold_its_separator() {
    let text = "--json run dev --setup 'a -- b' -- don't \"close --json";
    assert_eq!(logged(text, None), "run dev --setup a -- b --");
    assert_eq!(parse("run dev -- --json").format, Format::Text);
}

#[test]
fn a_webhooks_url_is_not_logged_even_once_it_is_set() {
    let mut words = words_of(&mut parse(
        "notify set https://example.com/hunter2 --messages",
    ));
    words.accept_all();
    assert_eq!(words.redacted(None), ["notify", "set", "--messages"]);
}
