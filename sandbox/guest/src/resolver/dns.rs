//! Answers one DNS query, from the table of stand-ins alone.

use std::net::{Ipv4Addr, Ipv6Addr};

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

use super::stand_ins::StandIns;

const TTL_SECONDS: u32 = 60;

/// `None` for what is no query.
pub fn reply(query: &[u8], stand_ins: &mut StandIns) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok()?;
    let question = query.questions.first()?;
    if query.has_flags(PacketFlag::RESPONSE) {
        return None;
    }
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    reply.questions.push(question.clone());

    let name = question.qname.to_string().to_ascii_lowercase();
    let top = name.rsplit('.').next().unwrap_or_default();
    // The name goes into a request to the proxy, so nothing in it may end a word or a line.
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    let exists = name.bytes().all(is_plain) && !["", "arpa", "invalid"].contains(&top);
    let data = match (question.qtype, top) {
        _ if !exists => {
            *reply.rcode_mut() = RCODE::NameError;
            None
        }
        (QTYPE::TYPE(TYPE::A), "localhost") => Some(RData::A(Ipv4Addr::LOCALHOST.into())),
        (QTYPE::TYPE(TYPE::AAAA), "localhost") => Some(RData::AAAA(Ipv6Addr::LOCALHOST.into())),
        (QTYPE::TYPE(TYPE::A), _) => Some(RData::A(stand_ins.address_of(&name).into())),
        _ => None,
    };
    let record = |data| ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL_SECONDS, data);
    reply.answers.extend(data.map(record));
    reply.build_bytes_vec_compressed().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use simple_dns::{Name, Question};

    use super::*;

    fn query(name: &str, kind: TYPE) -> Vec<u8> {
        let mut query = Packet::new_query(7);
        let name = Name::new_unchecked(name);
        let question = Question::new(name, kind.into(), CLASS::IN.into(), false);
        query.questions.push(question);
        query.build_bytes_vec().unwrap()
    }

    #[test]
    fn only_a_plain_name_gets_a_stand_in() {
        let mut stand_ins = StandIns::default();
        let address = |text: &str| Some(RData::A(text.parse::<Ipv4Addr>().unwrap().into()));
        for (name, kind, status, data) in [
            (
                "Example.com",
                TYPE::A,
                RCODE::NoError,
                address("198.18.0.1"),
            ),
            (
                "example.com",
                TYPE::A,
                RCODE::NoError,
                address("198.18.0.1"),
            ),
            ("example.com", TYPE::AAAA, RCODE::NoError, None),
            ("a.localhost", TYPE::A, RCODE::NoError, address("127.0.0.1")),
            ("a.invalid", TYPE::A, RCODE::NameError, None),
            ("a\r\nb.com", TYPE::A, RCODE::NameError, None),
        ] {
            let reply = reply(&query(name, kind), &mut stand_ins).unwrap();
            let reply = Packet::parse(&reply).unwrap();
            let found = reply.answers.first().map(|answer| answer.rdata.clone());
            assert_eq!(
                (reply.id(), reply.rcode(), found),
                (7, status, data),
                "{name}"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_damaged_query_gets_a_whole_reply_or_none(at in 0usize..29, byte: u8, cut in 12usize..40) {
            let mut query = query("example.com", TYPE::A);
            query[at] = byte;
            query.truncate(cut);
            if let Some(reply) = reply(&query, &mut StandIns::default()) {
                prop_assert!(Packet::parse(&reply).is_ok());
            }
        }
    }
}
