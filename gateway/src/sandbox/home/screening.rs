//! Leaves out of a user's files those that an agent must not get. It guards against accidents only.

use std::path::Path;
use std::sync::LazyLock;

use regex::RegexSet;
use serde::Serialize;

use super::archive::Tree;
use crate::engine::{Content, FileEntry};
use crate::model::text;
use crate::store::secrets::Secret;

/// Files and folders in which programs keep a login, in lower case.
const LOGINS: &str = ".aws/cli/cache .aws/credentials .aws/sso .azure .cache/huggingface/token \
    .cargo/credentials .cargo/credentials.toml .claude.json .claude.json.backup \
    .claude/.credentials.json .claude/backups .codex/auth.json .config/cursor/auth.json \
    .config/gcloud .config/gh/hosts.yml \
    .config/git/credentials .config/github-copilot .config/glab-cli/config.yml .config/tea/config.yml \
    .docker/config.json .gem/credentials .git-credentials .gnupg .kube/config .local/share/keyrings \
    .netrc .password-store .pgpass .pi/agent/auth.json \
    .pypirc .terraform.d/credentials.tfrc.json .vault-token _netrc \
    library/keychains";
/// An agent would resume these, and they hold whatever was pasted or typed.
const HISTORIES: &str = ".bash_history .claude/history.jsonl .claude/projects .claude/shell-snapshots \
    .codex/history.jsonl .codex/sessions .zsh_history";
const KEY_STORES: [&str; 4] = ["jks", "p12", "pfx", "ppk"];

const KEY: &str = "a private key";
const TOKEN: &str = "holds a token";
/// Each needs a body, so that a page which only speaks of keys is kept.
const CONTENTS: [(&str, &str); 6] = [
    (
        r"PRIVATE KEY( BLOCK)?-----(?s:.){0,200}?[A-Za-z0-9+/]{40}",
        KEY,
    ),
    (
        r"AGE-SECRET-KEY-1[A-Z0-9]{50}|PuTTY-User-Key-File-[0-9]:",
        KEY,
    ),
    (
        r"gh[opsur]_[A-Za-z0-9]{36}|github_pat_[A-Za-z0-9_]{50}|glpat-[A-Za-z0-9_-]{20}",
        TOKEN,
    ),
    (
        r"sk-(ant|proj|svcacct)-[A-Za-z0-9_-]{40}|xox[abp]-[0-9]{8}",
        TOKEN,
    ),
    (
        r"(?m)^[^#;\n]*_auth(Token)? ?= ?[A-Za-z0-9][A-Za-z0-9_+/=-]{15}",
        TOKEN,
    ),
    (r#"(?m)^\[url "https?://[^/"@]+:[^/"@$]+@"#, TOKEN),
];

static PATTERNS: LazyLock<Option<RegexSet>> =
    LazyLock::new(|| RegexSet::new(CONTENTS.map(|it| it.0)).ok());

#[derive(Debug, PartialEq, Serialize)]
pub struct LeftOut {
    /// Inert.
    pub path: String,
    pub reason: &'static str,
}

/// Takes such files and folders out of `tree`, and names each. `secrets` are the user's own.
pub fn screen(tree: &mut Tree, secrets: &[Secret]) -> Vec<LeftOut> {
    let mut left_out = Vec::new();
    let mut last: Option<std::path::PathBuf> = None;
    // A folder comes just before what it holds.
    tree.retain(|path, entry| {
        if last.as_ref().is_some_and(|it| path.starts_with(it)) {
            return false;
        }
        let Some(reason) = objection(entry, secrets) else {
            return true;
        };
        last = Some(path.clone());
        left_out.push(LeftOut {
            path: text::sanitize(&path.to_string_lossy()),
            reason,
        });
        false
    });
    left_out
}

fn objection(entry: &FileEntry, secrets: &[Secret]) -> Option<&'static str> {
    let lower = entry.path.to_string_lossy().to_lowercase();
    let path = Path::new(&lower);
    let is_among = |list: &str| list.split_whitespace().any(|it| path.ends_with(it));
    if is_among(LOGINS) {
        return Some("a login");
    }
    if is_among(HISTORIES) {
        return Some("a history");
    }
    let Content::File(data) = &entry.content else {
        return None;
    };
    let extension = path.extension().unwrap_or_default();
    let is_ssh_key = lower.starts_with(".ssh/id_") && extension != "pub";
    if is_ssh_key || KEY_STORES.iter().any(|it| extension == *it) {
        return Some(KEY);
    }
    let text = text::decode(data);
    if secrets.iter().any(|it| it.is_in(&text)) {
        return Some(TOKEN);
    }
    let found = PATTERNS.as_ref()?.matches(&text);
    found.iter().next().map(|index| CONTENTS[index].1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::home::archive::add;

    #[test]
    fn keys_logins_and_tokens_are_named_and_what_only_speaks_of_them_is_kept() {
        let mark = ["-----BEGIN EC PRIVATE", "KEY-----"].join(" ");
        let (key, token) = (
            format!("{mark}\r\n{}", "A".repeat(64)),
            format!("ghp_{}", "a".repeat(36)),
        );
        let talk = format!("Never commit `{mark}`, ghp_... or sk-ant-...");
        let mut tree = Tree::new();
        for (path, text) in [
            (".bashrc", &*format!("export GH_TOKEN={token}")),
            (".claude/.credentials.json", "{}"),
            (".claude/skills/a/SKILL.md", &talk),
            (".gnupg/a/b", ""),
            (".npmrc", "//example.com/:_authToken=${TOKEN}"),
            (".ssh/id_rsa.pub", "ssh-rsa AAAA"),
            ("dotfiles/.NETRC", ""),
            ("notes.txt", &key),
        ] {
            let content = Content::File(text.to_owned().into());
            add(
                &mut tree,
                FileEntry {
                    path: path.into(),
                    mode: 0o644,
                    content,
                },
            )
            .unwrap();
        }
        let named = Vec::from_iter(screen(&mut tree, &[]).into_iter().map(|it| it.path));
        assert_eq!(
            named,
            [
                ".bashrc",
                ".claude/.credentials.json",
                ".gnupg",
                "dotfiles/.NETRC",
                "notes.txt"
            ]
        );
        let files = tree.values().filter(|it| it.content != Content::Folder);
        let kept = Vec::from_iter(files.map(|it| it.path.to_str().unwrap()));
        assert_eq!(
            kept,
            [".claude/skills/a/SKILL.md", ".npmrc", ".ssh/id_rsa.pub"]
        );
    }
}
