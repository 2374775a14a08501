//! What `top` shows, and what each key does to that.

use jiff::Timestamp;

use super::keys::Key;
use crate::control::commands::summary::AgentView;
use crate::control::output::MAX_TEXT;
use crate::inbox::Matter;
use crate::model::names::SandboxName;

pub struct Row {
    pub name: SandboxName,
    pub state: &'static str,
    pub agent: Option<AgentView>,
    pub tokens: Option<u64>,
    /// In percent of one processor.
    pub processor: Option<u64>,
    pub memory: Option<u64>,
}

pub struct Need {
    pub name: SandboxName,
    pub matter: Matter,
    pub message: String,
    pub since: Timestamp,
}

/// The cursor is on a thing, and not on a line, so that no change of the lists moves it to another.
#[derive(Clone, PartialEq)]
pub struct Choice {
    pub name: SandboxName,
    /// `None` for the sandbox's own row.
    pub matter: Option<Matter>,
}

/// A control command, with its stdin.
#[derive(Debug, Clone, PartialEq)]
pub struct Order {
    pub words: Vec<String>,
    pub stdin: String,
}

#[derive(Default)]
pub enum Mode {
    #[default]
    Browsing,
    Answering(SandboxName, String),
    Confirming(String, Order),
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Quit,
    Attach(SandboxName),
    Give(Order),
}

#[derive(Default)]
pub struct Board {
    pub needs: Vec<Need>,
    pub rows: Vec<Row>,
    pub choice: Option<Choice>,
    /// The chosen sandbox's, as text.
    pub screen: String,
    pub mode: Mode,
    /// What the last action came to.
    pub notice: Option<String>,
}

fn order(words: &[&str]) -> Order {
    Order {
        words: words.iter().map(|it| it.to_string()).collect(),
        stdin: String::new(),
    }
}

impl Board {
    /// From the top of the screen down.
    fn choices(&self) -> Vec<Choice> {
        let needs = self
            .needs
            .iter()
            .map(|it| (&it.name, Some(it.matter.clone())));
        let rows = self.rows.iter().map(|it| (&it.name, None));
        needs
            .chain(rows)
            .map(|(name, matter)| Choice {
                name: name.clone(),
                matter,
            })
            .collect()
    }

    /// Counts the inbox's items first.
    pub fn position(&self) -> Option<usize> {
        self.choices()
            .iter()
            .position(|it| Some(it) == self.choice.as_ref())
    }

    /// When an item goes, the cursor goes to its sandbox.
    pub fn update(&mut self, needs: Vec<Need>, rows: Vec<Row>) {
        (self.needs, self.rows) = (needs, rows);
        let choices = self.choices();
        let own_row = self.choice.clone().map(|it| Choice { matter: None, ..it });
        let wanted = [self.choice.take(), own_row].into_iter().flatten();
        self.choice = wanted
            .into_iter()
            .find(|it| choices.contains(it))
            .or(choices.first().cloned());
    }

    pub fn press(&mut self, key: Key) -> Option<Effect> {
        self.notice = None;
        match (std::mem::take(&mut self.mode), key) {
            (Mode::Browsing, key) => return self.browse(key),
            (Mode::Confirming(_, order), Key::Char('y' | 'Y')) => return Some(Effect::Give(order)),
            (Mode::Confirming(..), _) | (_, Key::Escape | Key::Interrupt) => {}
            (Mode::Answering(name, stdin), Key::Enter) => {
                let send = order(&["send", &name.to_string(), "-"]);
                return Some(Effect::Give(Order { stdin, ..send }));
            }
            (Mode::Answering(name, text), Key::Up | Key::Down) => {
                let arrow = if key == Key::Up { "Up" } else { "Down" };
                let send = order(&["send", &name.to_string(), "--key", arrow]);
                self.mode = Mode::Answering(name, text);
                return Some(Effect::Give(send));
            }
            (Mode::Answering(name, mut text), key) => {
                match key {
                    Key::Char(c) | Key::Pasted(c) if text.len() <= MAX_TEXT => text.push(c),
                    Key::Backspace => drop(text.pop()),
                    _ => {}
                }
                self.mode = Mode::Answering(name, text);
            }
        }
        None
    }

    fn browse(&mut self, key: Key) -> Option<Effect> {
        if matches!(key, Key::Char('q') | Key::Interrupt) {
            return Some(Effect::Quit);
        }
        let (Choice { name, matter }, position) = (self.choice.clone()?, self.position()?);
        let word = name.to_string();
        match key {
            Key::Up | Key::Char('k') => self.choose(position.saturating_sub(1)),
            Key::Down | Key::Char('j') => self.choose(position + 1),
            Key::Enter => return Some(Effect::Attach(name)),
            Key::Char('a') => self.mode = Mode::Answering(name, String::new()),
            Key::Char('d') => return Some(Effect::Give(order(&["inbox", "--dismiss", &word]))),
            Key::Char('s') => {
                self.mode =
                    Mode::Confirming(format!("Stop {name}?"), order(&["stop", &word, "--force"]))
            }
            Key::Char('h') => {
                let own = self
                    .needs
                    .iter()
                    .filter(|it| it.name == name)
                    .map(|it| &it.matter);
                let host = matter.iter().chain(own).find_map(|it| match it {
                    Matter::Host { host } | Matter::SetupHost { host } => Some(host),
                    _ => None,
                });
                match host {
                    Some(host) => {
                        self.mode = Mode::Confirming(
                            format!("Let {name} reach {host}?"),
                            order(&["allow", "--", &word, host]),
                        )
                    }
                    None => self.notice = Some(format!("No host of {name} is in the inbox.")),
                }
            }
            _ => {}
        }
        None
    }

    fn choose(&mut self, position: usize) {
        self.choice = self
            .choices()
            .into_iter()
            .nth(position)
            .or(self.choice.take());
    }
}

#[cfg(test)]
pub mod tests {
    use super::super::keys::KeyReader;
    use super::*;

    /// A sandbox `dev.a` with each of these hosts refused, and `dev.b`.
    pub fn lists(hosts: &[&str]) -> (Vec<Need>, Vec<Row>) {
        let need = |host: &&str| Need {
            name: "dev.a".parse().unwrap(),
            matter: Matter::Host {
                host: host.to_string(),
            },
            message: format!("{host} was refused"),
            since: Timestamp::now(),
        };
        let row = |name: &str| Row {
            name: name.parse().unwrap(),
            state: "running",
            agent: None,
            tokens: None,
            processor: None,
            memory: None,
        };
        (
            hosts.iter().map(need).collect(),
            vec![row("dev.a"), row("dev.b")],
        )
    }

    fn given(board: &mut Board, hosts: &[&str], input: &str) -> Vec<String> {
        let (needs, rows) = lists(hosts);
        board.update(needs, rows);
        let effects = KeyReader::default()
            .read(input.as_bytes())
            .into_iter()
            .filter_map(|key| board.press(key));
        let shown = effects.map(|effect| match effect {
            Effect::Give(Order { words, stdin }) => format!("{}<{stdin}", words.join(" ")),
            other => format!("{other:?}"),
        });
        shown.collect()
    }

    #[test]
    fn a_host_that_appears_under_the_cursor_is_not_the_one_that_is_allowed() {
        let mut board = Board::default();
        assert!(given(&mut board, &["a.example.com"], "").is_empty());
        assert!(given(&mut board, &["b.example.com", "a.example.com"], "h").is_empty());
        assert_eq!(
            given(&mut board, &["b.example.com"], "y"),
            ["allow -- dev.a a.example.com<"]
        );
    }

    #[test]
    fn a_paste_is_text_and_a_stop_needs_a_yes() {
        let mut board = Board::default();
        assert!(given(&mut board, &[], "\x1b[200~sync q\r\x1b[201~sn").is_empty());
        assert_eq!(
            given(&mut board, &[], "\x1b[B\x1bOBsy"),
            ["stop dev.b --force<"]
        );
        assert_eq!(
            given(&mut board, &[], "aqé!\x7f\x1b[200~a\rb\x1b[201~\rq"),
            ["send dev.b -<qéa b", "Quit"]
        );
    }
}
