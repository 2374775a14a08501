//! Finds registries' credentials as `docker` does: in its config file, or through a helper that this
//! names. An engine has none of its own, and takes them with each request.

use std::collections::{BTreeMap, HashMap};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bollard::auth::DockerCredentials;
use docker_credential::{CredentialRetrievalError, DockerCredential, get_credential_from_reader};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::model::images::DEFAULT_REGISTRY;
use crate::model::text;
use crate::runtime::DiskQueue;

/// What `docker login` calls the default registry.
const DEFAULT_SERVER: &str = "https://index.docker.io/v1/";
/// A helper may wait for a keychain that nobody unlocks.
const HELPER_TIMEOUT: Duration = Duration::from_secs(30);
const THREADS: usize = 4;

/// The registries that the config file names.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Servers {
    auths: BTreeMap<String, IgnoredAny>,
    cred_helpers: BTreeMap<String, IgnoredAny>,
}

/// Credentials by registry, and what kept any from being found.
///
/// A public image needs none, so that is told only if the pull or build then fails.
#[derive(Default)]
pub struct Found {
    pub credentials: HashMap<String, DockerCredentials>,
    pub problem: Option<String>,
}

impl Found {
    fn problem(problem: String) -> Self {
        Self {
            credentials: HashMap::new(),
            problem: Some(problem),
        }
    }
}

pub struct Credentials {
    file: Option<PathBuf>,
    threads: DiskQueue,
}

impl Credentials {
    pub fn of_environment() -> Self {
        let in_home = || Some(std::env::home_dir()?.join(".docker"));
        let dir = std::env::var_os("DOCKER_CONFIG").map(PathBuf::from);
        Self {
            file: dir.or_else(in_home).map(|dir| dir.join("config.json")),
            threads: DiskQueue::new(THREADS),
        }
    }

    /// Those of one registry, or for `None` of all: a build finds out only as it goes which it needs.
    /// They are read each time, so a new login takes no restart.
    pub async fn find(&self, registry: Option<&str>) -> Found {
        let Some(file) = self.file.clone() else {
            return Found::default();
        };
        let registry = registry.map(String::from);
        let reading = self.threads.run(move || Ok(read(&file, registry)));
        match tokio::time::timeout(HELPER_TIMEOUT, reading).await {
            Ok(Ok(found)) => found,
            _ => Found::problem("Docker's credential helper did not answer".into()),
        }
    }
}

fn read(file: &Path, registry: Option<String>) -> Found {
    let unreadable = |why: &dyn std::fmt::Display| {
        Found::problem(format!("cannot read {} ({why})", file.display()))
    };
    let config = match text::read(file) {
        Ok(config) => config,
        Err(error) if error.kind() == ErrorKind::NotFound => return Found::default(),
        Err(error) => return unreadable(&error),
    };
    let servers: Vec<String> = match (serde_json::from_str::<Servers>(&config), registry) {
        // The parser's words could quote a password.
        (Err(error), _) => return unreadable(&format!("line {} is wrong", error.line())),
        (Ok(_), Some(registry)) => vec![registry],
        (Ok(all), None) => all
            .auths
            .into_keys()
            .chain(all.cred_helpers.into_keys())
            .collect(),
    };
    let mut found = Found::default();
    for server in servers.iter().map(|it| server_of(it)) {
        match get_credential_from_reader(config.as_bytes(), server) {
            Ok(credential) => drop(
                found
                    .credentials
                    .insert(server.into(), convert(credential, server)),
            ),
            Err(CredentialRetrievalError::NoCredentialConfigured) => {}
            // A helper's output is left out, as users read this.
            Err(CredentialRetrievalError::HelperFailure { helper, .. }) => {
                found.problem = Some(format!("the helper {helper} has no login for {server}"));
            }
            Err(error) => found.problem = Some(format!("no login for {server} ({error})")),
        }
    }
    found
}

/// The name by which helpers and BuildKit know a registry, or a key of the config file.
fn server_of(key: &str) -> &str {
    let address = key.split_once("://").map_or(key, |(_, rest)| rest);
    match address.split('/').next().unwrap_or(address) {
        DEFAULT_REGISTRY | "index.docker.io" | "registry-1.docker.io" => DEFAULT_SERVER,
        host => host,
    }
}

fn convert(credential: DockerCredential, server: &str) -> DockerCredentials {
    let mut converted = DockerCredentials {
        serveraddress: Some(server.into()),
        ..Default::default()
    };
    match credential {
        DockerCredential::IdentityToken(token) => converted.identitytoken = Some(token),
        DockerCredential::UsernamePassword(user, password) => {
            converted.username = Some(user);
            converted.password = Some(password);
        }
    }
    converted
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(config: &str, registry: Option<&str>) -> Found {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, config).unwrap();
        read(file.path(), registry.map(String::from))
    }

    #[test]
    fn a_registry_gets_its_own_login_and_no_other() {
        // `a:1` and `b:2`, after the mark with which some editors begin a file.
        let config = "\u{feff}{\"auths\": {\"https://index.docker.io/v1/\": {\"auth\": \"YTox\"},
            \"https://example.com:5000\": {\"auth\": \"Yjoy\"}}}";
        let users = |registry| {
            let found = found(config, registry).credentials.into_iter();
            let pairs = found.map(|(server, it)| format!("{server} {}", it.username.unwrap()));
            pairs
                .collect::<std::collections::BTreeSet<_>>()
                .into_iter()
                .collect::<Vec<_>>()
        };
        assert_eq!(users(Some("docker.io")), [format!("{DEFAULT_SERVER} a")]);
        assert_eq!(users(Some("example.com:5000")), ["example.com:5000 b"]);
        assert!(users(Some("example.com")).is_empty());
        assert_eq!(users(None).len(), 2);
    }

    #[test]
    fn a_damaged_file_is_named_and_not_quoted() {
        let problem = found(r#"{"auths": "hunter2"}"#, None).problem.unwrap();
        assert!(
            problem.contains("line 1") && !problem.contains("hunter2"),
            "{problem}"
        );
    }
}
