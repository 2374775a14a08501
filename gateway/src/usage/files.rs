//! The ledger on disk: `state_dir/usage/DAY.jsonl`, whose lines add up.
//!
//! Lines are appended as tokens are reported. Once a day is [old](DETAILED), its file is written
//! anew with one line for each sandbox and model.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::tokens::Tokens;
use crate::audit::SandboxRef;
use crate::store::state_dir::{self, StateDir};

const FORMAT: u32 = 1;
pub const MINUTE: i64 = 60;
pub const DAY: i64 = 86_400;
/// For how many seconds figures are kept by the minute.
pub const DETAILED: i64 = 2 * DAY;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    /// The start of its minute or day, in seconds since 1970.
    pub time: i64,
    #[serde(flatten)]
    pub sandbox: SandboxRef,
    pub model: String,
}

pub type Sums = BTreeMap<Key, Tokens>;

#[derive(Serialize, Deserialize)]
struct Line {
    format: u32,
    #[serde(flatten)]
    key: Key,
    #[serde(flatten)]
    tokens: Tokens,
}

impl Key {
    pub fn by_day(&self) -> Self {
        Self {
            time: self.time - self.time.rem_euclid(DAY),
            ..self.clone()
        }
    }
}

#[derive(Clone)]
pub struct Files(PathBuf);

/// Every method blocks on the disk.
impl Files {
    pub fn open(state: &StateDir) -> io::Result<Self> {
        let dir = state.path().join("usage");
        state_dir::make_private_dir(&dir)?;
        Ok(Self(dir))
    }

    pub fn read_all(&self) -> anyhow::Result<Sums> {
        let mut sums = Sums::new();
        for path in self.paths()? {
            read(&path, |key, tokens| {
                sums.entry(key).or_default().add(&tokens)
            })?;
        }
        Ok(sums)
    }

    /// Takes out of `sums` what it has written.
    pub fn append(&self, sums: &mut Sums) -> io::Result<()> {
        while let Some(entry) = sums.first_entry() {
            let mut options = File::options();
            let options = options.append(true).create(true).mode(0o600);
            let mut file = options.open(self.path_of(entry.key().time))?;
            file.write_all(&line(entry.key(), entry.get())?)?;
            entry.remove();
        }
        Ok(())
    }

    /// Sums up the file of each old day that has not been.
    pub fn compact(&self, now: i64) -> anyhow::Result<()> {
        let newest_old = self.path_of(now - DETAILED - DAY);
        for path in self.paths()?.filter(|path| *path <= newest_old) {
            let (mut sums, mut count) = (Sums::new(), 0);
            read(&path, |key, tokens| {
                sums.entry(key.by_day()).or_default().add(&tokens);
                count += 1;
            })?;
            if count > sums.len() {
                let lines = sums.iter().map(|(key, tokens)| line(key, tokens));
                state_dir::replace(&path, &lines.collect::<io::Result<Vec<_>>>()?.concat())?;
            }
        }
        Ok(())
    }

    fn path_of(&self, time: i64) -> PathBuf {
        let day = Timestamp::from_second(time)
            .unwrap_or_default()
            .strftime("%F");
        self.0.join(format!("{day}.jsonl"))
    }

    fn paths(&self) -> io::Result<impl Iterator<Item = PathBuf>> {
        let paths = fs::read_dir(&self.0)?.flatten().map(|file| file.path());
        Ok(paths.filter(|path| path.extension().is_some_and(|it| it == "jsonl")))
    }
}

/// The line's end comes first, so that one which a power cut has torn does not spoil the next.
fn line(key: &Key, tokens: &Tokens) -> io::Result<Vec<u8>> {
    let line = Line {
        format: FORMAT,
        key: key.clone(),
        tokens: *tokens,
    };
    Ok([&b"\n"[..], &serde_json::to_vec(&line)?].concat())
}

fn read(path: &Path, mut take: impl FnMut(Key, Tokens)) -> anyhow::Result<()> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    for text in BufReader::new(File::open(path)?).split(b'\n') {
        let text = text?;
        if let Ok(Versioned { format }) = serde_json::from_slice(&text) {
            let shown = path.display();
            ensure!(
                format == FORMAT,
                "{shown} has format {format}; upgrade arq-gateway"
            );
        }
        if let Ok(Line { key, tokens, .. }) = serde_json::from_slice(&text) {
            take(key, tokens);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Format 1, which every later gateway must read.
    const LINE: &str = r#"{"format":1,"time":60,"sandbox_id":"0123456789ab","owner":"a","sandbox":"p.x","model":"m","requests":1,"input":2,"output":3,"cache_read":4,"cache_write":5}"#;

    #[test]
    fn lines_add_up_past_a_torn_one_and_stay_the_same_sum_when_their_day_is_old() {
        let dir = tempfile::tempdir().unwrap();
        let files = Files::open(&StateDir::open(dir.path()).unwrap()).unwrap();
        fs::write(files.path_of(0), format!("{LINE}\n{}", &LINE[..50])).unwrap();
        let (key, tokens) = files.read_all().unwrap().pop_first().unwrap();
        files
            .append(&mut Sums::from([(Key { time: 120, ..key }, tokens)]))
            .unwrap();
        files.compact(DETAILED).unwrap();
        assert_eq!(files.read_all().unwrap().len(), 2);

        files.compact(DETAILED + DAY).unwrap();
        let sums = Vec::from_iter(files.read_all().unwrap().into_values());
        assert_eq!((sums.len(), sums[0].requests, sums[0].total()), (1, 2, 20));

        fs::write(files.path_of(DAY), r#"{"format":2}"#).unwrap();
        assert!(files.read_all().is_err());
    }
}
