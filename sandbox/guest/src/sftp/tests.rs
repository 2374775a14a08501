//! Tests the parser and the server through the bytes that a client would send.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use proptest::collection::vec;
use proptest::prelude::*;
use tempfile::tempdir;

use super::file::{APPEND, CREATE, READ, TRUNCATE, WRITE};
use super::limits::{MAX_DATA, MAX_PACKET};
use super::status::*;
use super::*;

const INIT: &[u8] = &[0, 0, 0, 5, 1, 0, 0, 0, 3];

fn string(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&(bytes.as_ref().len() as u32).to_be_bytes(), bytes.as_ref()].concat()
}

fn name(path: impl AsRef<Path>) -> Vec<u8> {
    string(path.as_ref().as_os_str().as_bytes())
}

/// The handle of the `n`th thing opened.
fn handle(n: u64) -> Vec<u8> {
    string(n.to_be_bytes())
}

fn packet(kind: u8, fields: &[&[u8]]) -> Vec<u8> {
    [&[kind, 0, 0, 0, 7][..], &fields.concat()].concat()
}

fn open(path: impl AsRef<Path>, flags: u32) -> Vec<u8> {
    packet(3, &[&name(path), &flags.to_be_bytes(), &[0; 4]])
}

fn write(n: u64, offset: u64, data: &[u8]) -> Vec<u8> {
    packet(6, &[&handle(n), &offset.to_be_bytes(), &string(data)])
}

fn stream(requests: &[Vec<u8>]) -> Vec<u8> {
    INIT.iter()
        .copied()
        .chain(requests.iter().flat_map(string))
        .collect()
}

/// Sends all the requests at once and returns the reply to each.
fn talk(requests: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let mut output = Vec::new();
    serve(&stream(requests)[..], &mut output).unwrap();
    let mut rest = &output[..];
    let mut replies = Vec::new();
    while let Some((length, tail)) = rest.split_first_chunk() {
        let (reply, tail) = tail.split_at(u32::from_be_bytes(*length) as usize);
        replies.push(reply.to_vec());
        rest = tail;
    }
    assert_eq!(replies.len(), requests.len() + 1);
    replies.split_off(1)
}

/// The status of each request, where any reply but a status counts as `OK`.
fn codes(requests: &[Vec<u8>]) -> Vec<u32> {
    let code = |reply: &Vec<u8>| if reply[0] == 101 { reply[8].into() } else { OK };
    talk(requests).iter().map(code).collect()
}

#[test]
fn only_a_stream_that_ends_between_packets_succeeds() {
    let served = |input: &[u8]| serve(input, io::sink()).is_ok();
    assert!(served(b"") && served(INIT));
    assert!(!served(&INIT[..8]));
    assert!(!served(&string(packet(17, &[&name(".")]))));
    assert!(!served(&stream(&[vec![]])));
    assert!(!served(&stream(&[packet(99, &[&[0; MAX_PACKET]])])));
}

#[test]
fn unknown_requests_are_refused_and_announced_ones_are_known() {
    let unknown = [packet(99, &[]), packet(200, &[&string("other")])];
    assert_eq!(codes(&unknown), [UNSUPPORTED; 2]);
    for (extension, _) in request::EXTENSIONS {
        let bytes = packet(200, &[&string(extension), &[0; 32]]);
        let parsed = parse(&bytes).unwrap();
        assert!(
            matches!(parsed, Packet::Request { request, .. } if request != Request::Unsupported)
        );
    }
}

#[test]
fn pipelined_writes_longer_than_the_buffer_arrive_whole_under_a_raw_name() {
    let folder = tempdir().unwrap();
    let path = folder.path().join(OsStr::from_bytes(b"\xff\n"));
    let data: Vec<u8> = (0..12 * MAX_DATA).map(|n| (n % 251) as u8).collect();
    let mut requests = vec![open(&path, READ | WRITE | CREATE)];
    for (n, chunk) in data.chunks(MAX_DATA).enumerate() {
        requests.push(write(0, (n * MAX_DATA) as u64, chunk));
    }
    requests.push(packet(5, &[&handle(0), &[0; 8], &[0xff; 4]]));
    let read = talk(&requests).pop().unwrap();
    assert!(read == packet(103, &[&string(&data[..MAX_DATA])]));
    assert!(fs::read(path).unwrap() == data);
}

#[test]
fn append_ignores_the_offset() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("log");
    fs::write(&path, "a").unwrap();
    talk(&[open(&path, WRITE | APPEND), write(0, 0, b"b")]);
    assert_eq!(fs::read(path).unwrap(), b"ab");
}

#[test]
fn a_full_disk_fails_the_write_and_the_close() {
    let replies = talk(&[
        open("/dev/full", WRITE),
        write(0, 0, b"x"),
        packet(4, &[&handle(0)]),
    ]);
    let message = string("No space left on device");
    let full = packet(101, &[&FAILURE.to_be_bytes(), &message, &[0; 4]]);
    assert_eq!(replies[1..], [full.clone(), full]);
}

#[test]
fn only_posix_rename_replaces_a_file() {
    let folder = tempdir().unwrap();
    let [a, b] = ["a", "b"].map(|name| folder.path().join(name));
    let requests = [
        open(&a, CREATE),
        open(&b, CREATE),
        packet(18, &[&name(&a), &name(&b)]),
        packet(
            200,
            &[&string("posix-rename@openssh.com"), &name(&a), &name(&b)],
        ),
        packet(17, &[&name(&a)]),
    ];
    assert_eq!(codes(&requests), [OK, OK, FAILURE, OK, NO_SUCH_FILE]);
}

#[test]
fn symlink_takes_the_target_first_and_lsetstat_does_not_follow_it() {
    let folder = tempdir().unwrap();
    let link = folder.path().join("link");
    let times = [8u32, 5, 5].map(u32::to_be_bytes).concat();
    talk(&[
        packet(20, &[&name("target"), &name(&link)]),
        packet(
            200,
            &[&string("lsetstat@openssh.com"), &name(&link), &times],
        ),
    ]);
    assert_eq!(link.read_link().unwrap(), Path::new("target"));
    assert_eq!(link.symlink_metadata().unwrap().mtime(), 5);
}

#[test]
fn realpath_allows_only_the_last_component_to_be_missing() {
    let folder = tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    symlink("new", root.join("dangling")).unwrap();
    for path in ["new", "./new/", "dangling"] {
        assert_eq!(paths::real(&root.join(path)).unwrap(), root.join("new"));
    }
    assert!(paths::real(&root.join("new/deeper")).is_err());
}

#[test]
fn copy_data_refuses_the_same_file_and_reports_a_short_source() {
    let folder = tempdir().unwrap();
    let [a, b] = ["a", "b"].map(|name| folder.path().join(name));
    fs::write(&a, "data").unwrap();
    let copy = |length: u64, to| {
        let source = [handle(0), vec![0; 8], length.to_be_bytes().into()].concat();
        packet(200, &[&string("copy-data"), &source, &handle(to), &[0; 8]])
    };
    let opens = [open(&a, READ), open(&a, WRITE), open(&b, WRITE | CREATE)];
    let requests = [opens, [copy(0, 1), copy(0, 2), copy(5, 2)]].concat();
    assert_eq!(codes(&requests)[3..], [FAILURE, OK, EOF]);
    assert_eq!(fs::read(b).unwrap(), b"data");
}

#[test]
fn a_closed_handle_never_reaches_another_file() {
    let folder = tempdir().unwrap();
    let create = open(folder.path().join("a"), WRITE | CREATE | TRUNCATE);
    let requests = [
        create.clone(),
        packet(4, &[&handle(0)]),
        create,
        write(0, 0, b"x"),
    ];
    assert_eq!(codes(&requests), [OK, OK, OK, FAILURE]);
}

/// Packets of every type, made of plausible fields so that the parser gets past the first one.
fn plausible_packet() -> impl Strategy<Value = Vec<u8>> {
    let field = prop_oneof![
        vec(any::<u8>(), 0..9).prop_map(string),
        (0..16u32, any::<bool>())
            .prop_map(|(n, top)| (n | (u32::from(top) << 31)).to_be_bytes().into()),
        vec(any::<u8>(), 0..9),
    ];
    let head = prop_oneof![
        (0..22u8).prop_map(|kind| packet(kind, &[])),
        (0..request::EXTENSIONS.len())
            .prop_map(|n| packet(200, &[&string(request::EXTENSIONS[n].0)])),
    ];
    (head, vec(field, 0..10)).prop_map(|(head, fields)| [head, fields.concat()].concat())
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_bytes_make_the_parser_panic(bytes in vec(any::<u8>(), 0..200)) {
        let _ = parse(&bytes);
    }

    #[test]
    fn a_cut_packet_is_never_taken_for_another_request(bytes in plausible_packet()) {
        let whole = parse(&bytes);
        for end in 0..bytes.len() {
            let cut = parse(&bytes[..end]);
            prop_assert!(cut == Err(Malformed::Truncated) || cut == whole);
        }
    }

    #[test]
    fn a_write_is_parsed_as_sent(n: u64, offset: u64, data: Vec<u8>) {
        let bytes = write(n, offset, &data);
        let request = Request::Write { handle: &n.to_be_bytes(), offset, data: &data };
        prop_assert_eq!(parse(&bytes), Ok(Packet::Request { id: 7, request }));
    }

    #[test]
    fn replies_do_not_depend_on_where_the_stream_is_split(at: prop::sample::Index) {
        let input = stream(&[packet(99, &[]), write(0, 0, b"data"), packet(4, &[&handle(0)])]);
        let (head, tail) = input.split_at(at.index(input.len()));
        let (mut whole, mut split) = (Vec::new(), Vec::new());
        serve(&input[..], &mut whole).unwrap();
        serve(head.chain(tail), &mut split).unwrap();
        prop_assert_eq!(whole, split);
    }
}
