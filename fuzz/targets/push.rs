//! Reads the head of a push, whole and in two pieces, and then its own refusal of it.

#![no_main]

#[allow(dead_code)]
#[path = "../../gateway/src/model/git_ref.rs"]
mod git_ref;
#[path = "../../gateway/src/model/receive_pack.rs"]
mod receive_pack;

use receive_pack::HeadReader;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let whole = HeadReader::default().read(body);
    let mut reader = HeadReader::default();
    let in_pieces = match reader.read(&body[..body.len() / 2]) {
        Ok(None) => reader.read(body),
        early => early,
    };
    assert_eq!(whole, in_pieces);
    if let Ok(Some(push)) = whole {
        let _ = (push.risky_capability(), push.verdicts(body));
        if let Some(report) = push.refusal(|_| "no".into()) {
            let refused = push.verdicts(&report).into_iter().map(|it| it.0);
            assert_eq!(Vec::from_iter(refused), push.refs);
        }
    }
});
