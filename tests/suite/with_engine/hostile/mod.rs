//! A guest that breaks the rules harms only the channels of its own container.

mod pod;
mod puppet;
mod stage;

use std::io::Write;
use std::time::Duration;

use arq_tests::{assert_holds, noise};
use puppet::{DATA, END_HEADERS, HEADERS, PING, PUSH_PROMISE, Puppet, STATUS_OK};
use stage::Stage;

/// On each kind of link: starts a command, lets the guest misbehave on its stream, and expects
/// `words` in the `arq:` line.
fn assert_fails_with(words: &str, misbehave: impl Fn(&mut Puppet, u32)) {
    for stage in Stage::each() {
        let mut session = stage.ssh.exec("true").spawn();
        let mut puppet = stage.link();
        let stream = puppet.start();
        misbehave(&mut puppet, stream);
        assert_holds(&session.wait().arq_failure(), words);
        stage.assert_unharmed();
    }
}

/// Sends up to `count` things, and stops when the gateway hangs up.
fn flood(
    puppet: &mut Puppet,
    count: u32,
    mut send: impl FnMut(&mut Puppet, u32) -> std::io::Result<()>,
) {
    let _ = (0..count).try_for_each(|n| send(puppet, n));
}

#[test(any_engine, own_node)]
fn an_oversized_message_ends_the_link() {
    assert_fails_with("oversized", |puppet, stream| {
        puppet
            .frame(DATA, 0, stream, &[0, 0xff, 0xff, 0xff])
            .unwrap()
    });
}

#[test(any_engine, own_node)]
fn rubbish_ends_the_link() {
    assert_fails_with("rubbish", |puppet, _| {
        drop(puppet.0.write_all(&noise(1 << 20)))
    });
}

#[test(any_engine, own_node)]
fn a_flood_of_streams_ends_the_link() {
    assert_fails_with("rubbish", |puppet, _| {
        flood(puppet, 100_000, |puppet, n| {
            puppet.frame(HEADERS, END_HEADERS, 2 + 2 * n, STATUS_OK)
        })
    });
    assert_fails_with("rubbish", |puppet, stream| {
        flood(puppet, 100_000, |puppet, n| {
            puppet.frame(
                PUSH_PROMISE,
                END_HEADERS,
                stream,
                &[&(2 + 2 * n).to_be_bytes()[..], &[0x82, 0x86, 0x84]].concat(),
            )
        });
    });
}

#[test(any_engine, own_node)]
fn a_guest_that_pings_and_never_reads_is_dropped() {
    assert_fails_with("stopped answering", |puppet, _| {
        let pings = [&[0, 0, 8, PING, 0, 0, 0, 0, 0][..], &[0; 8]]
            .concat()
            .repeat(1000);
        flood(puppet, 300, |puppet, _| puppet.0.write_all(&pings));
    });
}

#[test(any_engine, own_node)]
fn a_stream_that_ends_without_an_exit_is_not_a_success() {
    for stage in Stage::each() {
        let mut session = stage.ssh.exec("true").spawn();
        let mut puppet = stage.link();
        let stream = puppet.start();
        puppet.frame(DATA, 1, stream, &[]).unwrap();
        assert_holds(&session.wait().arq_failure(), "incomplete");
    }
}

#[test(any_engine, own_node)]
fn output_beyond_the_window_is_not_kept() {
    for stage in Stage::each() {
        let (_session, _unread) = stage.ssh.exec("true").spawn_unread();
        let mut puppet = stage.link();
        let stream = puppet.start();
        let output = [&[1, 0, 0x3f, 0xfc][..], &[b'x'; 0x3ffc]].concat();
        flood(&mut puppet, 16_384, |puppet, _| {
            puppet.frame(DATA, 0, stream, &output)
        });
        drop(puppet);
        stage.assert_small();
    }
}

#[test(any_engine, own_node)]
fn a_connection_that_no_listener_announced_opens_no_channel() {
    for stage in Stage::each() {
        let mut session = stage.ssh.with(&["-v"]).exec("true").spawn();
        let mut puppet = stage.link();
        let stream = puppet.start();
        puppet
            .message(stream, r#"{"incoming":{"id":1,"port":1}}"#)
            .unwrap();
        let output = session.wait().exits(125);
        assert_holds(&output.stderr, "nobody asked for");
        assert!(
            !output.stderr.contains("client_input_channel_open"),
            "{output:?}"
        );
        stage.assert_unharmed();
    }
}

#[test(any_engine, own_node)]
fn a_flood_of_announced_connections_is_taken_only_up_to_the_cap() {
    for stage in Stage::each() {
        let _client = stage
            .ssh
            .with(&["-N", "-R", "4000:/nonexistent"])
            .shell()
            .spawn();
        let mut puppet = stage.link();
        let stream = puppet.await_request(|it| it["listen"]["loopback"].is_object());
        puppet
            .message(
                stream,
                r#"{"listening":{"tcp":{"host":"localhost","port":4000}}}"#,
            )
            .unwrap();
        flood(&mut puppet, 5000, |puppet, id| {
            puppet.message(stream, &format!(r#"{{"incoming":{{"id":{id},"port":1}}}}"#))
        });
        for _ in 0..256 {
            puppet.await_request(|it| it["accept"].is_object());
        }
        puppet
            .0
            .set_read_timeout(Some(Duration::from_secs(1)))
            .unwrap();
        // A sandbox's link also asks about its terminal.
        let mut further = (0..100).map_while(|_| puppet.request().ok());
        assert!(
            further.all(|(_, it)| it["accept"].is_null()),
            "a 257th connection was taken"
        );
    }
}

#[test(docker)]
fn a_newer_or_foreign_greeting_is_explained_as_plain_text() {
    let stage = Stage::on_exec();
    for (greeting, expected) in [
        (&b"arq-link\0\0\0\x63"[..], "version 99"),
        (b"\x1b[2Jnot a guest\n", "[2Jnot a guest"),
    ] {
        let mut session = stage.ssh.exec("true").spawn();
        drop(stage.greet(greeting));
        let line = session.wait().arq_failure();
        assert_holds(&line, expected);
        assert!(!line.contains('\x1b'));
    }
}
