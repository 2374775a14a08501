//! Issues and revokes the tokens in previews' URLs. They are stored with the sandbox's grants.

use crate::egress::grant_editor::GrantEditor;
use crate::egress::grants::{GrantScope, Record};
use crate::engine::SandboxMeta;
use crate::model::error::Error;
use crate::model::names::{SandboxId, UserName};

const MAX_PREVIEWS: usize = 16;

/// A port that has a token keeps it.
pub async fn issue_token(
    editor: &GrantEditor,
    by: &UserName,
    sandbox: &SandboxMeta,
    port: u16,
) -> Result<String, Error> {
    let name = sandbox.name.clone();
    let issue = move |record: &mut Record| {
        if record.previews.len() >= MAX_PREVIEWS && !record.previews.contains_key(&port) {
            let message = format!("{name} has {MAX_PREVIEWS} previews");
            return Err(Error::limit(message).with_hint("end one with --close"));
        }
        let random = || format!("{:032x}", rand::random::<u128>());
        Ok(record.previews.entry(port).or_insert_with(random).clone())
    };
    let scope = GrantScope::Sandbox(sandbox.id.clone());
    editor.change(by, &scope, issue).await
}

pub async fn revoke_token(
    editor: &GrantEditor,
    by: &UserName,
    sandbox: &SandboxId,
    port: u16,
) -> Result<(), Error> {
    let revoke = move |record: &mut Record| match record.previews.remove(&port) {
        Some(_) => Ok(()),
        None => Err(Error::not_found(format!("port {port} has no preview"))),
    };
    let scope = GrantScope::Sandbox(sandbox.clone());
    editor.change(by, &scope, revoke).await
}
