//! What an operator reads when the config is wrong.

use arq_tests::{Scratch, Setup, arq_gateway, assert_holds};

#[track_caller]
fn refusal(table: &str, line: &str) -> String {
    refusal_by(Setup::standalone(), table, line)
}

/// Asserts that `serve` refuses `line` in `table`, naming file, line and key; returns the message.
#[track_caller]
pub(super) fn refusal_by(setup: Setup, table: &str, line: &str) -> String {
    let setup = setup.set(table, line);
    let message = setup.command("serve").run().exits(1).stderr;
    let number = 1 + setup
        .dir
        .read("gateway.toml")
        .lines()
        .position(|l| l == line)
        .unwrap();
    assert_holds(
        &message,
        &format!("{}:{number}: ", setup.dir.path("gateway.toml")),
    );
    assert_holds(&message, line.split(' ').next().unwrap());
    message
}

#[test(no_engine)]
fn misspelt_key_is_located_and_the_nearest_suggested() {
    for (table, line, meant) in [
        ("", "lisen = '127.0.0.1:0'", "listen"),
        ("limits", "max_chanels = 3", "max_channels"),
        ("users.alice", "profile = ['dev']", "profiles"),
        ("profiles.dev", "work_dir = '/tmp'", "workdir"),
    ] {
        assert_holds(&refusal(table, line), &format!("did you mean `{meant}`?"));
    }
}

#[test(no_engine)]
fn what_pasting_from_a_page_leaves_is_named() {
    for (text, cause) in [
        ("\nlisten =\u{a0}'127.0.0.1:0'", "no-break"),
        ("\nlisten = “127.0.0.1:0”", "curly quotes"),
        ("\n```toml\nlisten = '127.0.0.1:0'\n```", "Markdown fence"),
    ] {
        let dir = Scratch::default();
        let serve = arq_gateway(["serve", "--config", &dir.write("gateway.toml", text)]);
        let message = serve.run().exits(1).stderr;
        assert_holds(&message, "gateway.toml:2: ");
        assert_holds(&message, cause);
    }
}

#[test(no_engine)]
fn bad_value_is_located() {
    refusal("", "listen = 'nowhere'");
    refusal("limits", "login_timeout = 'soon'");
    refusal("limits", "max_connections = -1");
    refusal("users.alice", "admin = 'yes'");
    refusal("profiles.dev", "transport = 'pigeon'");
}

#[test(no_engine)]
fn users_unknown_profile_is_located() {
    assert_holds(&refusal("users.alice", "profiles = ['devv']"), "devv");
}

#[test(no_engine)]
fn broken_toml_is_located() {
    let dir = Scratch::default();
    let config = dir.write("gateway.toml", "listen = '127.0.0.1:0'\n\n[users.alice\n");
    let output = arq_gateway(["serve", "--config", &config]).run().exits(1);
    assert_holds(&output.stderr, &format!("{config}:3: "));
}

#[test(no_engine)]
fn missing_config_is_named() {
    let dir = Scratch::default();
    let config = dir.path("absent.toml");
    assert_holds(
        &arq_gateway(["serve", "--config", &config])
            .run()
            .exits(1)
            .stderr,
        &config,
    );
}

#[test(no_engine)]
fn reserved_or_malformed_profile_name_is_refused() {
    for name in ["arq", "Upper", "under_score"] {
        let output = Setup::standalone()
            .profile(name, "box")
            .command("serve")
            .run()
            .exits(1);
        assert_holds(&output.stderr, &format!("profiles.{name}"));
    }
}

#[test(no_engine)]
fn profile_that_leads_nowhere_is_refused() {
    let setup = Setup::standalone().set("profiles.empty", "workdir = '/tmp'");
    assert_holds(&setup.command("serve").run().exits(1).stderr, "container");
}

#[test(no_engine)]
fn user_with_no_way_to_log_in_is_refused() {
    let setup = Setup::standalone().set("users.carol", "admin = true");
    assert_holds(
        &setup.command("serve").run().exits(1).stderr,
        "authorized_keys",
    );
}

#[test(no_engine)]
fn address_in_use_is_named() {
    let first = Setup::standalone().start();
    let second = Setup::standalone().set("", &format!("listen = '{}'", first.address));
    assert_holds(
        &second.command("serve").run().exits(1).stderr,
        &first.address.to_string(),
    );
}
