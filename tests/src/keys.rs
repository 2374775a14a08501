//! Throwaway keys and certificates, made by `ssh-keygen`.

use crate::{Cmd, Scratch};

/// A key pair on disk. `ssh` offers its certificate too, once it has one.
pub struct Key {
    dir: Scratch,
}

impl Key {
    pub fn ed25519() -> Self {
        Self::generate("ed25519", 256)
    }

    pub fn generate(kind: &str, bits: u32) -> Self {
        let key = Self {
            dir: Scratch::default(),
        };
        Cmd::new("ssh-keygen")
            .args([
                "-q",
                "-N",
                "",
                "-C",
                "test",
                "-t",
                kind,
                "-b",
                &bits.to_string(),
            ])
            .args(["-f", &key.path()])
            .run()
            .ok();
        key
    }

    /// The private key's file.
    pub fn path(&self) -> String {
        self.dir.path("key")
    }

    pub fn public_path(&self) -> String {
        self.dir.path("key.pub")
    }

    pub fn certificate_path(&self) -> String {
        self.dir.path("key-cert.pub")
    }

    /// `TYPE BASE64`, with no comment and no newline.
    pub fn public(&self) -> String {
        self.dir
            .read("key.pub")
            .trim_end()
            .trim_end_matches(" test")
            .to_owned()
    }

    /// Makes a new key with a certificate from this one; `options` go to `ssh-keygen -s`.
    pub fn issue(&self, options: &[&str]) -> Key {
        let key = Self::ed25519();
        Cmd::new("ssh-keygen")
            .args(["-q", "-s", &self.path(), "-I", "test-certificate"])
            .args(options)
            .arg(key.public_path())
            .run()
            .ok();
        key
    }
}
