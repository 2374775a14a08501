//! Version 1 of the link, as guests in running sandboxes speak it to every later gateway.

use arq_wire::frame::{self, Decoder, Kind};
use arq_wire::{Address, Event, Exit, Listener, Program, Refusal, Reply, Request, View};
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, from_value, json};

fn frozen() -> Value {
    serde_json::from_str(include_str!("../../../tests/fixtures/v1/link.json")).unwrap()
}

/// Whether `now` says all that `then` did. A reader ignores any further field.
fn covers(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => then
            .iter()
            .all(|(key, then)| now.get(key).is_some_and(|now| covers(now, then))),
        _ => now == then,
    }
}

#[track_caller]
fn assert_read_and_written<T: Serialize + DeserializeOwned>(list: &str) {
    let messages: Vec<Value> = from_value(frozen()[list].take()).unwrap();
    assert!(!messages.is_empty());
    for then in messages {
        let read: T = from_value(then.clone()).unwrap_or_else(|error| panic!("{then}: {error}"));
        let now = serde_json::to_value(read).unwrap();
        assert!(covers(&now, &then), "{then} became {now}");
    }
}

#[test]
fn every_message_is_read_whole_and_written_the_same() {
    assert_read_and_written::<Request>("requests");
    assert_read_and_written::<Reply>("replies");
    assert_read_and_written::<Event>("events");
    assert_read_and_written::<arq_wire::TerminalUpdate>("terminal_updates");
    assert_read_and_written::<arq_wire::agent::AgentStatus>("agent_statuses");
}

/// The name of a variant is a bare string, or an object's only key.
fn variant(value: &Value) -> Option<&str> {
    let key = || Some(value.as_object()?.keys().next()?.as_str());
    value.as_str().or_else(key)
}

/// Asserts that each variant of `T` stands at `pointer` in one of the messages of `list`.
#[track_caller]
fn assert_all_frozen<T: DeserializeOwned>(list: &str, pointer: &str) {
    // serde names the variants only in this error: "unknown variant `?`, expected `a` or `b`".
    let error = from_value::<T>(json!("?")).err().unwrap().to_string();
    let names: Vec<_> = error.split('`').skip(3).step_by(2).collect();
    assert!(!names.is_empty(), "{error}");
    let messages: Vec<Value> = from_value(frozen()[list].take()).unwrap();
    let present: Vec<_> = messages
        .iter()
        .filter_map(|message| variant(message.pointer(pointer)?))
        .collect();
    for name in names {
        assert!(present.contains(&name), "add `{name}` to link.json");
    }
}

#[test]
fn no_message_is_missing_from_the_fixture() {
    assert_all_frozen::<Request>("requests", "");
    assert_all_frozen::<Program>("requests", "/start/program");
    assert_all_frozen::<Address>("requests", "/connect");
    assert_all_frozen::<Listener>("requests", "/listen");
    assert_all_frozen::<View>("requests", "/terminal/view");
    assert_all_frozen::<Reply>("replies", "");
    assert_all_frozen::<Refusal>("replies", "/refused");
    assert_all_frozen::<Event>("events", "");
    assert_all_frozen::<Exit>("events", "/exited");
}

#[test]
fn frame_headers_are_read_and_written_the_same() {
    for (name, kind) in [
        ("message", Kind::Message),
        ("stdout", Kind::Stdout),
        ("stderr", Kind::Stderr),
    ] {
        let mut header = frozen()["headers"][name].take();
        let length: usize = from_value(header["length"].take()).unwrap();
        let bytes: Vec<u8> = from_value(header["bytes"].take()).unwrap();
        assert_eq!(frame::header(kind, length)[..], bytes);

        let body = vec![b'x'; length];
        let mut input = Bytes::from([bytes, body.clone()].concat());
        let mut decoder = Decoder::new(frame::MAX_FROM_GUEST);
        let decoded = decoder.decode(&mut input).unwrap();
        assert_eq!(decoded, Some((kind, body.into())));
        assert!(decoder.is_between_frames());
    }
}

#[test]
fn a_greeting_gives_its_version_even_if_that_is_newer() {
    let mut greeting: arq_wire::Greeting = from_value(frozen()["greeting"].take()).unwrap();
    assert_eq!(arq_wire::version_in(&greeting), Some(1));
    greeting[11] = arq_wire::VERSION.try_into().unwrap();
    assert_eq!(arq_wire::greeting(), greeting);
    greeting[11] += 1;
    assert_eq!(arq_wire::version_in(&greeting), Some(arq_wire::VERSION + 1));
}

#[test]
fn fixed_places_in_a_sandbox_have_not_moved() {
    let frozen = frozen();
    assert_eq!(frozen["guest_path"], arq_wire::GUEST_PATH);
    assert_eq!(frozen["proxy_port"], arq_wire::PROXY_PORT);
    assert_eq!(frozen["agent_socket"], arq_wire::AGENT_SOCKET);
}

#[test]
fn a_newer_field_is_ignored_and_a_newer_request_is_refused() {
    let reply = from_value::<Reply>(json!({"started": {"process": 7, "later": true}}));
    assert_eq!(reply.unwrap(), Reply::Started { process: 7 });
    let request = from_value(json!({"accept": {"id": 3, "later": true}}));
    assert!(matches!(request, Ok(Request::Accept { id: 3 })));
    assert!(from_value::<Request>(json!({"later": {}})).is_err());
}
