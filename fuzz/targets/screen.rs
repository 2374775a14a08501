//! Prints anything on the main terminal's screen, with a resize and a repaint at each byte 0xff.

#![no_main]

use arq_guest::Screen;
use arq_wire::WindowSize;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let size = |byte: u8| WindowSize {
        columns: (byte >> 4).into(),
        rows: (byte & 7).into(),
        ..WindowSize::default()
    };
    let mut screen = Screen::new(size(0x84));
    for piece in data.split(|&byte| byte == 0xff).take(8) {
        screen.process(piece);
        screen.resize(size(piece.last().copied().unwrap_or(0x11)));
        assert!(!screen.repaint(true).is_empty());
    }
    let _ = (screen.text(), screen.is_plain());
});
