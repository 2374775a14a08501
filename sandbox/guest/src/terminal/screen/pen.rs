//! Colours, attributes and links: from SGR into a cell, and from a cell back into SGR.

use std::fmt::Write;

use alacritty_terminal::term::cell::{Cell, Flags, Hyperlink};
use alacritty_terminal::vte::ansi::{Attr, Color, NamedColor, Rgb};

/// The library has no flag for this, and leaves this bit free.
const BLINK: Flags = Flags::from_bits_retain(1 << 15);
const _: () = assert!(!Flags::all().intersects(BLINK));

const ATTRIBUTES: [(Flags, &str); 12] = [
    (Flags::BOLD, "1"),
    (Flags::DIM, "2"),
    (Flags::ITALIC, "3"),
    (Flags::UNDERLINE, "4"),
    (Flags::DOUBLE_UNDERLINE, "4:2"),
    (Flags::UNDERCURL, "4:3"),
    (Flags::DOTTED_UNDERLINE, "4:4"),
    (Flags::DASHED_UNDERLINE, "4:5"),
    (BLINK, "5"),
    (Flags::INVERSE, "7"),
    (Flags::HIDDEN, "8"),
    (Flags::STRIKEOUT, "9"),
];
/// The flags that say where a cell stands, and not how it looks.
const LAYOUT: Flags = Flags::WRAPLINE
    .union(Flags::WIDE_CHAR)
    .union(Flags::WIDE_CHAR_SPACER)
    .union(Flags::LEADING_WIDE_CHAR_SPACER);
/// One address can be on any number of cells, so a picture repeats only this many bytes of them.
const LINK_BUDGET: usize = 256 << 10;

/// Applies one parameter of SGR to the cell from which new cells take their look.
pub fn apply(template: &mut Cell, attribute: Attr) {
    let (none, underlines) = (Flags::empty(), Flags::ALL_UNDERLINES);
    let (off, on) = match attribute {
        Attr::Foreground(color) => return template.fg = color,
        Attr::Background(color) => return template.bg = color,
        Attr::UnderlineColor(color) => return template.set_underline_color(color),
        Attr::Reset => {
            template.fg = Color::Named(NamedColor::Foreground);
            template.bg = Color::Named(NamedColor::Background);
            template.set_underline_color(None);
            (template.flags, none)
        }
        Attr::Bold => (none, Flags::BOLD),
        Attr::Dim => (none, Flags::DIM),
        Attr::Italic => (none, Flags::ITALIC),
        Attr::Underline => (underlines, Flags::UNDERLINE),
        // The parser's name for SGR 21, which ECMA-48, xterm and tmux take for a double underline.
        Attr::DoubleUnderline | Attr::CancelBold => (underlines, Flags::DOUBLE_UNDERLINE),
        Attr::Undercurl => (underlines, Flags::UNDERCURL),
        Attr::DottedUnderline => (underlines, Flags::DOTTED_UNDERLINE),
        Attr::DashedUnderline => (underlines, Flags::DASHED_UNDERLINE),
        Attr::BlinkSlow | Attr::BlinkFast => (none, BLINK),
        Attr::Reverse => (none, Flags::INVERSE),
        Attr::Hidden => (none, Flags::HIDDEN),
        Attr::Strike => (none, Flags::STRIKEOUT),
        Attr::CancelBoldDim => (Flags::DIM_BOLD, none),
        Attr::CancelItalic => (Flags::ITALIC, none),
        Attr::CancelUnderline => (underlines, none),
        Attr::CancelBlink => (BLINK, none),
        Attr::CancelReverse => (Flags::INVERSE, none),
        Attr::CancelHidden => (Flags::HIDDEN, none),
        Attr::CancelStrike => (Flags::STRIKEOUT, none),
    };
    template.flags.remove(off);
    template.flags.insert(on);
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Style {
    flags: Flags,
    foreground: Color,
    background: Color,
    underline: Option<Color>,
}

impl Style {
    pub fn of(cell: &Cell) -> Self {
        Self {
            flags: cell.flags.difference(LAYOUT),
            foreground: cell.fg,
            background: cell.bg,
            underline: cell.underline_color(),
        }
    }

    fn write(self, text: &mut String) {
        text.push_str("\x1b[0");
        for (flag, code) in ATTRIBUTES {
            if self.flags.contains(flag) {
                text.extend([";", code]);
            }
        }
        for (color, base) in [(self.foreground, 30), (self.background, 40)] {
            let _ = match color {
                Color::Named(name) => match name as usize {
                    index @ 0..8 => write!(text, ";{}", base + index),
                    index @ 8..16 => write!(text, ";{}", base + 60 + index - 8),
                    _ => Ok(()),
                },
                Color::Indexed(index) => write!(text, ";{};5;{index}", base + 8),
                Color::Spec(Rgb { r, g, b }) => write!(text, ";{};2;{r};{g};{b}", base + 8),
            };
        }
        // With colons and by itself, so that a terminal that does not know it drops only this.
        let _ = match self.underline {
            Some(Color::Indexed(index)) => write!(text, "m\x1b[58:5:{index}"),
            Some(Color::Spec(Rgb { r, g, b })) => write!(text, "m\x1b[58:2::{r}:{g}:{b}"),
            _ => Ok(()),
        };
        text.push('m');
    }
}

/// Writes for a terminal, and knows in which style and link that terminal would print next.
pub struct Pen {
    pub text: String,
    style: Style,
    link: Option<Hyperlink>,
    link_budget: usize,
}

impl Pen {
    /// `text` must leave the terminal in the default style.
    pub fn after(text: &str) -> Self {
        Self {
            text: text.to_owned(),
            style: Style::of(&Cell::default()),
            link: None,
            link_budget: LINK_BUDGET,
        }
    }

    pub fn write(&mut self, text: &str) {
        self.text.push_str(text);
    }

    /// Begins another picture.
    pub fn renew_link_budget(&mut self) {
        self.link_budget = LINK_BUDGET;
    }

    /// Takes on the style and the link of a cell.
    pub fn dip(&mut self, cell: &Cell) {
        let style = Style::of(cell);
        if style != self.style {
            style.write(&mut self.text);
            self.style = style;
        }
        let link = cell.hyperlink().filter(|_| self.link_budget > 0);
        if link != self.link {
            let (id, uri) = link.as_ref().map_or(("", ""), |it| (it.id(), it.uri()));
            let key = if id.is_empty() { "" } else { "id=" };
            self.text.extend(["\x1b]8;", key, id, ";", uri, "\x1b\\"]);
            self.link_budget = self.link_budget.saturating_sub(id.len() + uri.len());
            self.link = link;
        }
    }

    pub fn print(&mut self, cell: &Cell) {
        if !cell.flags.contains(Flags::WIDE_CHAR_SPACER) {
            self.dip(cell);
            self.text.push(cell.c);
            self.text.extend(cell.zerowidth().unwrap_or_default());
        }
    }
}
