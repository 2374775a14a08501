//! What a client needs to reach this gateway and to pin its key.

use russh::keys::PublicKey;

use crate::config::Config;
use crate::model::names::ProfileName;

/// Each field is a word that is safe in ssh's config. `None` is what the gateway's config suggests.
#[derive(Default)]
pub struct ClientConfig<'a> {
    pub alias: Option<&'a str>,
    pub hostname: Option<&'a str>,
    pub port: Option<u16>,
    /// Those that the user may use.
    pub profiles: Option<&'a [ProfileName]>,
}

impl ClientConfig<'_> {
    /// For an argument that is to be an alias or a hostname.
    pub fn word(text: &str) -> Result<String, &'static str> {
        let plain = |c: char| c.is_ascii_alphanumeric() || "-._:".contains(c);
        match !text.is_empty() && text.chars().all(plain) {
            true => Ok(text.into()),
            false => Err("use letters, digits and `-._:`"),
        }
    }

    pub fn host_block(&self, config: &Config) -> String {
        let (alias, listen) = (self.alias.unwrap_or(&config.host_alias), config.listen.0);
        let hostname = match self.hostname {
            Some(given) => given.into(),
            None if listen.ip().is_unspecified() => rustix::system::uname()
                .nodename()
                .to_string_lossy()
                .into_owned(),
            None => listen.ip().to_string(),
        };
        let port = self.port.unwrap_or(listen.port());
        let usable =
            (config.profiles.keys()).filter(|it| self.profiles.is_none_or(|own| own.contains(it)));
        let login = usable.min_by_key(|it| &***it != "dev");
        let login = login
            .map(|it| format!("    User {it}\n"))
            .unwrap_or_default();
        format!(
            "Host {alias}\n    HostName {hostname}\n    Port {port}\n{login}    HostKeyAlias {alias}\n    ForwardAgent no\n"
        )
    }

    pub fn known_hosts_line(
        &self,
        config: &Config,
        host_key: &PublicKey,
    ) -> Result<String, russh::keys::ssh_key::Error> {
        let key = PublicKey::new(host_key.key_data().clone(), "").to_openssh()?;
        Ok(format!(
            "{} {key}",
            self.alias.unwrap_or(&config.host_alias)
        ))
    }
}
