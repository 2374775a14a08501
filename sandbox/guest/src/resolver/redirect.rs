//! Has the kernel send DNS, and connections to stand-in addresses, to the guest.
//!
//! Listening on each address and port would keep the user's servers from those ports. So this does
//! what these commands would, in the sandbox's own network, which has nothing but loopback:
//!
//! ```text
//! nft add table ip arq
//! nft add chain ip arq out '{ type nat hook output priority -100; }'
//! nft add rule ip arq out ip daddr 198.19.0.53 ip protocol udp dnat to 198.19.0.1:3128
//! nft add rule ip arq out ip daddr 198.18.0.0/16 ip protocol tcp dnat to 198.19.0.1:3128
//! nft add rule ip arq out ip daddr 198.18.0.0/16 reject
//! ip address add 198.19.0.1/15 dev lo
//! ip address add fd61:7271::1/128 dev lo
//! ```
//!
//! The numbers of the attributes are those of `linux/netfilter/nf_tables.h`.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV4};

use arq_wire::PROXY_PORT;
use arq_wire::machine::NAME_SERVER;
use rustix::net::netlink::NETFILTER;

use super::netlink::{self, attribute, nested, number, text};
use super::stand_ins::PREFIX;

/// It has the proxy's port, so that it takes no other from the user.
pub const LISTENER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(198, 19, 0, 1), PROXY_PORT);
/// With no other address than `::1`, a look-up for IPv6 with `AI_ADDRCONFIG` fails, even of `localhost`.
const OWN_IPV6: Ipv6Addr = Ipv6Addr::new(0xfd61, 0x7271, 0, 0, 0, 0, 0, 1);
const LOOPBACK_INDEX: u32 = 1;
const TABLE: &str = "arq";
const CHAIN: &str = "out";
/// Offsets in an IPv4 header.
const PROTOCOL: i32 = 9;
const DESTINATION: i32 = 16;
const PORT_UNREACHABLE: u8 = 3;

/// Needs `NET_ADMIN`.
pub fn redirect() -> io::Result<()> {
    netlink::send(Some(NETFILTER), &ruleset())?;
    // On loopback, every address of the prefix is local.
    add_address(libc::AF_INET, &LISTENER.ip().octets(), 15)?;
    add_address(libc::AF_INET6, &OWN_IPV6.octets(), 128)
}

fn add_address(family: i32, address: &[u8], prefix_length: u8) -> io::Result<()> {
    let parts: [&[u8]; 3] = [
        &[family as u8, prefix_length, 0, libc::RT_SCOPE_UNIVERSE],
        &LOOPBACK_INDEX.to_ne_bytes(),
        &attribute(libc::IFA_LOCAL, address),
    ];
    let message = netlink::message(libc::RTM_NEWADDR, libc::NLM_F_CREATE, &parts);
    netlink::send(None, &message)
}

fn ruleset() -> Vec<u8> {
    let subsystem = libc::NFNL_SUBSYS_NFTABLES;
    let batch = |kind: i32| netlink::message(kind as u16, 0, &[&[0, 0, 0, subsystem as u8]]);
    let add = |kind: i32, attributes: &[Vec<u8>]| {
        let parts: [&[u8]; 3] = [
            &[libc::NFPROTO_IPV4 as u8, 0, 0, 0],
            &text(1, TABLE),
            &attributes.concat(),
        ];
        let flags = libc::NLM_F_CREATE | libc::NLM_F_APPEND;
        netlink::message((subsystem << 8 | kind) as u16, flags, &parts)
    };
    let rule = |steps: &[Vec<u8>]| add(libc::NFT_MSG_NEWRULE, &[text(2, CHAIN), nested(4, steps)]);
    let hook = [
        number(1, libc::NF_INET_LOCAL_OUT),
        number(2, libc::NF_IP_PRI_NAT_DST),
    ];
    let chain = [text(3, CHAIN), nested(4, &hook), text(7, "nat")];
    let to_stand_in = || header_has(DESTINATION, &PREFIX);
    let is = |protocol: i32| header_has(PROTOCOL, &[protocol as u8]);
    let to_name_server = header_has(DESTINATION, &NAME_SERVER.octets());
    [
        batch(libc::NFNL_MSG_BATCH_BEGIN),
        add(libc::NFT_MSG_NEWTABLE, &[]),
        add(libc::NFT_MSG_NEWCHAIN, &chain),
        rule(&[to_name_server, is(libc::IPPROTO_UDP), send_to_listener()]),
        rule(&[to_stand_in(), is(libc::IPPROTO_TCP), send_to_listener()]),
        // Or a datagram for a remote host would reach the user's own socket on that port.
        rule(&[to_stand_in(), reject()]),
        batch(libc::NFNL_MSG_BATCH_END),
    ]
    .concat()
}

fn expression(name: &str, attributes: &[Vec<u8>]) -> Vec<u8> {
    nested(1, &[text(1, name), nested(2, attributes)])
}

fn constant(kind: u16, bytes: &[u8]) -> Vec<u8> {
    nested(kind, &[attribute(1, bytes)])
}

/// Ends the rule unless the packet's IP header has `bytes` at `offset`.
fn header_has(offset: i32, bytes: &[u8]) -> Vec<u8> {
    let load = [
        number(1, libc::NFT_REG_1),
        number(2, libc::NFT_PAYLOAD_NETWORK_HEADER),
        number(3, offset),
        number(4, bytes.len() as i32),
    ];
    let compare = [
        number(1, libc::NFT_REG_1),
        number(2, libc::NFT_CMP_EQ),
        constant(3, bytes),
    ];
    [expression("payload", &load), expression("cmp", &compare)].concat()
}

fn send_to_listener() -> Vec<u8> {
    let set = |register, bytes: &[u8]| {
        expression("immediate", &[number(1, register), constant(2, bytes)])
    };
    let translate = [
        number(1, libc::NFT_NAT_DNAT),
        number(2, libc::NFPROTO_IPV4),
        number(3, libc::NFT_REG_1),
        number(5, libc::NFT_REG_2),
    ];
    [
        set(libc::NFT_REG_1, &LISTENER.ip().octets()),
        set(libc::NFT_REG_2, &LISTENER.port().to_be_bytes()),
        expression("nat", &translate),
    ]
    .concat()
}

fn reject() -> Vec<u8> {
    let how = [
        number(1, libc::NFT_REJECT_ICMP_UNREACH),
        attribute(2, &[PORT_UNREACHABLE]),
    ];
    expression("reject", &how)
}
