//! Turns a board into the bytes that bring the user's terminal up to date.

use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{
    Block, Borders, Paragraph, Row, StatefulWidget, Table, TableState, Widget, Wrap,
};

use super::board::{Board, Mode};
use crate::config::Size;
use crate::control::output::{age, rounded};
use crate::model::text;
use crate::session::WindowSize;

/// The alternate screen, no cursor, no folding of lines, and marks around a paste.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l\x1b[?2004h";
const CLEAR: &str = "\x1b[m\x1b[2J";
/// Bounds the memory that a client's idea of its size can take.
const MAX_COLUMNS: u16 = 400;
const MAX_ROWS: u16 = 150;
const MAX_NAME: usize = 28;
const HELP: &str = "↑↓ choose  Enter attach  a answer  h allow host  d dismiss  s stop  q quit";

/// Knows what the terminal shows. A new one takes the terminal over.
#[derive(Default)]
pub struct Painter {
    shown: Option<Buffer>,
}

impl Painter {
    /// Nothing, if nothing has changed.
    pub fn paint(&mut self, board: &Board, size: WindowSize) -> Vec<u8> {
        let side = |given: u16, usual, most| if given == 0 { usual } else { given.min(most) };
        let area = Rect::new(
            0,
            0,
            side(size.columns, 80, MAX_COLUMNS),
            side(size.rows, 24, MAX_ROWS),
        );
        let mut bytes = Vec::new();
        if self.shown.is_none() {
            bytes.extend(ENTER.as_bytes());
        }
        let shown = self
            .shown
            .take()
            .filter(|it| it.area == area)
            .unwrap_or_else(|| {
                bytes.extend(CLEAR.as_bytes());
                Buffer::empty(area)
            });
        let wanted = self.shown.insert(render(board, area));
        let changes = shown.diff(wanted);
        if !changes.is_empty() {
            // Writing to memory does not fail.
            let _ = CrosstermBackend::new(&mut bytes).draw(changes.into_iter());
        }
        bytes
    }
}

fn render(board: &Board, area: Rect) -> Buffer {
    let mut buffer = Buffer::empty(area);
    let height = |lines: usize, share: u16| lines.min((area.height / share).max(2).into()) as u16;
    let footer = Paragraph::new(footer(board, area.width)).wrap(Wrap { trim: false });
    // A question names a host, of which no part may be cut off.
    let footer_height = match &board.mode {
        Mode::Confirming(question, _) => {
            (question.len() as u16 + 8).div_ceil(area.width.max(1)) * 2 - 1
        }
        _ => 1,
    };
    let [needs, rows, screen, bottom] = area.layout(&Layout::vertical([
        Length(height(board.needs.len().max(1) + 1, 3)),
        Length(height(board.rows.len().max(1) + 2, 3)),
        Fill(1),
        Length(footer_height),
    ]));
    let longest = board.rows.iter().map(|it| it.name.to_string().len()).max();
    let name_width = longest.unwrap_or(0).clamp(4, MAX_NAME) as u16;
    let position = board.position();
    let chosen_need = position.filter(|it| *it < board.needs.len());
    let chosen_row = position.and_then(|it| it.checked_sub(board.needs.len()));
    for (table, area, chosen) in [
        (inbox(board, name_width), needs, chosen_need),
        (sandboxes(board, name_width), rows, chosen_row),
    ] {
        let table = table.row_highlight_style(Style::new().reversed());
        StatefulWidget::render(
            table,
            area,
            &mut buffer,
            &mut TableState::new().with_selected(chosen),
        );
    }
    chosen_screen(board, screen.height).render(screen, &mut buffer);
    footer.render(bottom, &mut buffer);
    buffer
}

fn section(title: String) -> Block<'static> {
    let block = Block::new()
        .borders(Borders::TOP)
        .border_style(Style::new().dim());
    block.title(Span::from(format!("{title} ")).not_dim().bold())
}

fn coloured(word: &str) -> Span<'_> {
    match word {
        "blocked" | "host" => word.yellow().bold(),
        "error" | "budget" | "failed" => word.red().bold(),
        "done" => word.green(),
        "working" => word.cyan(),
        _ => word.dim(),
    }
}

fn inbox(board: &Board, name_width: u16) -> Table<'_> {
    let rows = board.needs.iter().map(|it| {
        Row::new([
            it.name.to_string().into(),
            coloured(it.matter.kind()),
            age(it.since).into(),
            it.message.as_str().into(),
        ])
    });
    let title = match board.needs.len() {
        0 => "Nothing needs you".into(),
        count => format!("Needs you ({count})"),
    };
    Table::new(rows, [Length(name_width), Length(8), Length(4), Fill(1)]).block(section(title))
}

fn sandboxes(board: &Board, name_width: u16) -> Table<'_> {
    let or_dash = |text: Option<String>| Span::from(text.unwrap_or("-".into()));
    let rows = board.rows.iter().map(|it| {
        let agent = it.agent.as_ref();
        Row::new([
            it.name.to_string().into(),
            coloured(agent.map_or(it.state, |it| it.state.name())),
            or_dash(agent.map(|it| age(it.since))),
            or_dash(it.tokens.map(rounded)),
            or_dash(it.processor.map(|it| format!("{it}%"))),
            or_dash(it.memory.map(|it| Size(it >> 20 << 20).to_string())),
            agent
                .and_then(|it| it.message.as_deref())
                .unwrap_or_default()
                .into(),
        ])
    });
    let widths = [
        Length(name_width),
        Length(8),
        Length(4),
        Length(6),
        Length(5),
        Length(7),
        Fill(1),
    ];
    let heading = Row::new(["NAME", "STATE", "FOR", "TOKENS", "CPU", "MEMORY", "DOING"]).dim();
    Table::new(rows, widths)
        .header(heading)
        .block(section(format!("Sandboxes ({})", board.rows.len())))
}

/// Its last lines, which are where an agent asks. Empty ones go first if room is short.
fn chosen_screen(board: &Board, height: u16) -> Paragraph<'_> {
    let room = height.saturating_sub(1).into();
    let mut lines = Vec::from_iter(board.screen.trim_end().lines());
    if lines.len() > room {
        lines.retain(|it| it.contains(char::is_alphanumeric));
    }
    let last = lines[lines.len().saturating_sub(room)..]
        .iter()
        .map(|it| Line::from(text::inert_line(it)));
    let title = board
        .choice
        .as_ref()
        .map_or("No sandboxes yet".into(), |it| it.name.to_string());
    Paragraph::new(Vec::from_iter(last)).block(section(title))
}

fn footer(board: &Board, width: u16) -> Line<'_> {
    match (&board.mode, &board.notice) {
        (Mode::Answering(name, text), _) => {
            let label = format!("To {name}: ");
            let room = usize::from(width).saturating_sub(label.len() + 2);
            let end = &text[text.ceil_char_boundary(text.len().saturating_sub(room))..];
            Line::from(vec![label.bold(), end.into(), "_".slow_blink()])
        }
        (Mode::Confirming(question, _), _) => format!("{question} [y/N]").bold().into(),
        (Mode::Browsing, Some(notice)) => notice.as_str().bold().into(),
        (Mode::Browsing, None) => HELP.dim().into(),
    }
}

#[cfg(test)]
mod tests {
    use super::super::board::tests::lists;
    use super::*;

    #[test]
    fn any_size_is_drawn_once_and_no_text_steers_the_terminal() {
        let (mut board, mut painter) = (Board::default(), Painter::default());
        let (needs, rows) = lists(&["example.com"; 40]);
        board.update(needs, rows);
        board.screen = "\x1b]0;title\x07漢字\n".repeat(100);
        for (columns, rows) in [(80, 24), (1, 1), (7, 3), (0, 0), (u16::MAX, u16::MAX)] {
            let size = WindowSize {
                columns,
                rows,
                ..WindowSize::default()
            };
            let bytes = painter.paint(&board, size);
            assert!(!bytes.is_empty() && !bytes.contains(&7));
            board
                .needs
                .iter_mut()
                .for_each(|it| it.since = jiff::Timestamp::UNIX_EPOCH);
            painter.paint(&board, size);
            assert!(painter.paint(&board, size).is_empty());
        }
    }
}
