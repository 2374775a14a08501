//! What the gateway asks of DNS, seen by a mock that is its only name server.

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use arq_tests::{Container, Gateway, Setup, own_loopback};
use serde_json::json;

use super::{Outside, ask, assert_statuses, connect, get, reaches, recorded};

/// Gives `answer` as the one address of every name outside `corp.test`, and reports each name asked for in IPv4.
fn name_server(at: Ipv4Addr, answer: Ipv4Addr) -> Receiver<String> {
    let socket = UdpSocket::bind((at, 53)).expect("port 53 needs root");
    let (asked, names) = mpsc::channel();
    thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((_, client)) = socket.recv_from(&mut query) {
            let (mut end, mut labels) = (12, vec![]);
            while let len @ 1.. = usize::from(query[end]) {
                labels.push(String::from_utf8_lossy(&query[end + 1..][..len]));
                end += 1 + len;
            }
            let is_known = !labels.join(".").ends_with(".corp.test");
            let ipv4 = is_known && query[end + 1..end + 3] == [0, 1];
            let mut reply = query[..end + 5].to_vec();
            reply[2..12].copy_from_slice(&[0x81, 0x80, 0, 1, 0, ipv4.into(), 0, 0, 0, 0]);
            if ipv4 {
                reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4]);
                reply.extend(answer.octets());
                let _ = asked.send(labels.join("."));
            }
            let _ = socket.send_to(&reply, client);
        }
    });
    names
}

/// Starts a gateway to which every name without a pin resolves to the shared mocks.
pub(super) fn start(setup: Setup) -> (Gateway, Container, Receiver<String>) {
    let server = own_loopback();
    let asked = name_server(server, Outside::shared().address);
    let resolver = setup
        .dir
        .write("resolv.conf", format!("nameserver {server}\nsearch .\n"));
    let mount = format!("--volume={resolver}:/etc/resolv.conf:ro");
    let (gateway, container) = Gateway::serve_in_container_with(setup, &[&mount]);
    (gateway, container, asked)
}

/// The range is on loopback, so that no fault can send anything away. The rule tells the two apart.
#[test(any_engine)]
fn name_in_a_denied_range_is_refused_by_that_rule_unless_it_is_pinned() {
    let outside = Outside::shared();
    let range = format!("{}/32", outside.address);
    let setup = outside
        .setup(&["*:80"])
        .set("egress", &format!("deny = ['{range}']"));
    let (gateway, _container, _asked) = start(setup);
    let ssh = &gateway.client;
    assert!(!reaches(ssh, "unpinned.test"));
    recorded(
        ssh,
        json!({"host": "unpinned.test", "allowed": false, "rule": format!("deny {range}")}),
    );
    assert!(reaches(ssh, "one.test"));
}

#[test(any_engine)]
fn only_allowed_names_are_looked_up_and_no_name_or_address_leads_to_loopback_without_a_pin() {
    let outside = Outside::shared();
    let (gateway, _container, asked) = start(outside.setup(&["*:80", "unpinned.test"]));
    let ssh = &gateway.client;

    let (address, bits) = (outside.address, outside.address.to_bits());
    let [a, b, c, d] = address.octets();
    let spellings = [
        format!("{address}"),
        format!("{address}."),
        format!("{bits}"),
        format!("{bits:#x}"),
        format!("{a}.{}", bits & 0xff_ffff),
        format!("0{a:o}.0{b:o}.0{c:o}.0{d:o}"),
        format!("[::ffff:{address}]"),
    ];
    let mut cases = vec![
        (connect("denied.test:80"), 200),
        (connect("denied.test:443"), 403),
        (connect("leaked-data.test:443"), 403),
        (get("leaked-data.test:81", "/"), 403),
    ];
    let too_long = format!("{}.test", "a".repeat(64));
    let invalid = ["a..test", "-a.test", "a!b.test", "*.test", &too_long];
    for host in spellings.iter().map(String::as_str).chain(invalid) {
        cases.push((connect(&format!("{host}:80")), 403));
        cases.push((get(host, "/by-address"), 403));
    }
    assert_statuses(ssh, &cases);
    assert_eq!(asked.try_iter().collect::<Vec<_>>(), [""; 0]);

    assert_eq!(ask(ssh, &connect("unpinned.test:443")).0, 403);
    assert_eq!(ask(ssh, &get("any.test", "/by-address")).0, 403);
    assert_eq!(
        asked.try_iter().collect::<Vec<_>>(),
        ["unpinned.test", "any.test"]
    );
    assert!(!outside.saw("by-address"));
}
