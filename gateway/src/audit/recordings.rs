//! Where recordings are: `recordings/OWNER/NAME@ID/MILLIS.cast`, with `-main` for a main terminal's.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use arq_wire::WindowSize;
use jiff::Timestamp;
use tokio::io::{AsyncReadExt, Take};

use super::cast::{AsciicastWriter, whole_length};
use super::retention::children;
use super::{Audit, SandboxRef};
use crate::model::error::Error;
use crate::model::names::UserName;
use crate::store::state_dir;

const MAIN: &str = "-main";

pub struct Recording {
    pub id: String,
    pub time: Timestamp,
    pub size: u64,
    path: PathBuf,
}

impl Recording {
    /// Its whole lines so far.
    pub fn open(&self) -> io::Result<Take<tokio::fs::File>> {
        let file = File::open(&self.path)?;
        let length = whole_length(&file)?;
        Ok(tokio::fs::File::from_std(file).take(length))
    }
}

impl Audit {
    pub(super) fn dir_of(&self, subject: &SandboxRef) -> PathBuf {
        self.recordings
            .join(&*subject.owner)
            .join(format!("{}@{}", subject.name, subject.id))
    }

    /// Oldest first.
    pub fn recordings(&self, subject: &SandboxRef) -> Vec<Recording> {
        let described = children(&self.dir_of(subject))
            .into_iter()
            .filter_map(|path| {
                let id = path
                    .file_name()?
                    .to_str()?
                    .strip_suffix(".cast")?
                    .to_owned();
                let time =
                    Timestamp::from_millisecond(id.trim_end_matches(MAIN).parse().ok()?).ok()?;
                Some(Recording {
                    id,
                    time,
                    size: path.metadata().ok()?.len(),
                    path,
                })
            });
        described.collect()
    }

    /// The sandboxes of `owner` that have recordings, the one with the newest last.
    pub(super) fn recorded(&self, owner: &UserName) -> Vec<SandboxRef> {
        let subject = |dir: PathBuf| {
            let (name, id) = dir.file_name()?.to_str()?.split_once('@')?;
            Some(SandboxRef {
                id: id.parse().ok()?,
                owner: owner.clone(),
                name: name.parse().ok()?,
            })
        };
        let mut subjects: Vec<SandboxRef> = children(&self.recordings.join(&**owner))
            .into_iter()
            .filter_map(subject)
            .collect();
        subjects.sort_by_cached_key(|subject| {
            self.recordings(subject)
                .last()
                .map(|recording| recording.time)
        });
        subjects
    }

    /// `None` if it cannot be written, and the settings let the session go on without it.
    pub fn begin_recording(
        &self,
        subject: &SandboxRef,
        size: WindowSize,
        is_main: bool,
    ) -> Result<Option<AsciicastWriter>, Error> {
        let (dir, limit) = (
            self.dir_of(subject),
            self.config.get().audit.recording_size.0,
        );
        let beginning = || {
            state_dir::make_private_dir(&dir)?;
            let mut time = Timestamp::now().as_millisecond();
            loop {
                let path = dir.join(format!("{time}{}.cast", if is_main { MAIN } else { "" }));
                match File::options()
                    .append(true)
                    .create_new(true)
                    .mode(0o600)
                    .open(&path)
                {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => time += 1,
                    file => {
                        return AsciicastWriter::begin(
                            file?,
                            size,
                            &subject.name.to_string(),
                            limit,
                        )
                        .map(|cast| self.pin(cast, path));
                    }
                }
            }
        };
        beginning().map(Some).or_else(|error| {
            tracing::error!(%error, "cannot write a recording");
            self.failed("recordings", &error).map(|()| None)
        })
    }

    /// Keeps its file from being pruned for as long as `cast` lives.
    fn pin(&self, mut cast: AsciicastWriter, path: PathBuf) -> AsciicastWriter {
        self.open
            .lock()
            .push(Arc::downgrade(cast.path.insert(Arc::new(path))));
        cast
    }

    pub fn resume_recording(&self, subject: &SandboxRef) -> Option<AsciicastWriter> {
        let last = self
            .recordings(subject)
            .into_iter()
            .rfind(|recording| recording.id.ends_with(MAIN))
            .filter(|recording| recording.size > 0)?;
        let age = Timestamp::now().duration_since(last.time).try_into().ok()?;
        AsciicastWriter::resume(
            File::options()
                .read(true)
                .append(true)
                .open(&last.path)
                .ok()?,
            age,
            self.config.get().audit.recording_size.0,
        )
        .map(|cast| self.pin(cast, last.path))
        .ok()
    }
}
