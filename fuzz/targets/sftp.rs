//! Parses one SFTP request.

#![no_main]

libfuzzer_sys::fuzz_target!(|packet: &[u8]| {
    let _ = arq_guest::sftp::parse(packet);
});
