//! Words an item for a webhook.

use serde_json::json;

use super::settings::{Settings, Style};
use crate::audit::SandboxRef;
use crate::inbox::{Item, ItemView};
use crate::model::names::HostAlias;

/// A phone shows no more.
const MAX_QUOTED: usize = 500;

/// A request's content type and body.
pub type Message = (&'static str, String);

pub fn of_item(
    settings: &Settings,
    sandbox: &SandboxRef,
    item: &Item,
    alias: &HostAlias,
) -> Message {
    let mut view = item.discreet_view(sandbox, alias);
    match (
        settings.style,
        item.matter.quotation().filter(|_| settings.has_messages),
    ) {
        (Style::Json, Some(_)) => view = item.view(sandbox, alias),
        (_, Some(quoted)) => view.message = defanged(&quoted),
        (_, None) => {}
    }
    of_view(settings.style, &view)
}

pub fn of_view(style: Style, view: &ItemView) -> Message {
    let ItemView {
        sandbox,
        kind,
        message,
        command,
        ..
    } = view;
    let text = format!("{sandbox} ({kind}): {message}\n{command}");
    match style {
        Style::Json => ("application/json", json!(view).to_string()),
        Style::Ntfy => ("text/plain; charset=utf-8", text),
        Style::Slack => {
            let text = text
                .replace('&', "&amp;")
                .replace('<', "&lt;")
                .replace('>', "&gt;");
            let off = false;
            let body = json!({ "text": text, "mrkdwn": off, "link_names": off, "unfurl_links": off, "unfurl_media": off });
            ("application/json", body.to_string())
        }
    }
}

/// Chat programs make links and mentions of plain text too, and fetch the links.
fn defanged(text: &str) -> String {
    let mut chars = text.chars().take(MAX_QUOTED).peekable();
    let mut inert = String::new();
    while let Some(c) = chars.next() {
        let joins = chars.peek().is_some_and(|next| !next.is_whitespace());
        match c {
            '.' | '。' | ':' if joins => inert.extend(['[', c, ']']),
            '@' => inert += "(at)",
            _ => inert.push(c),
        }
    }
    inert
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inbox::Matter;

    fn body(style: Style, has_messages: bool, matter: Matter) -> String {
        let settings = Settings {
            url: String::new(),
            style,
            has_messages,
        };
        let sandbox = SandboxRef::shared(&"a".parse().unwrap(), &"p".parse().unwrap());
        let item = Item {
            matter,
            since_ms: 0,
            is_notified: false,
        };
        of_item(&settings, &sandbox, &item, &HostAlias::default()).1
    }

    #[test]
    fn the_sandboxs_text_is_sent_only_when_asked_for_and_then_stays_text() {
        let host = || Matter::Host {
            host: "leak.example.com".into(),
        };
        let message =
            Some("<!channel> @here <https://leak.example.com|*see*>. Fine: yes".to_owned());
        let question = || Matter::Blocked {
            on: None,
            message: message.clone(),
        };
        for style in [Style::Json, Style::Ntfy, Style::Slack] {
            for matter in [host(), question()] {
                assert!(!body(style, false, matter.clone()).contains("leak"));
                let has_address = body(style, true, matter).contains("leak.example");
                assert_eq!(has_address, style == Style::Json);
            }
        }
        let expected =
            "&lt;!channel&gt; (at)here &lt;https[:]//leak[.]example[.]com|*see*&gt;. Fine: yes";
        assert!(body(Style::Slack, true, question()).contains(expected));
    }
}
