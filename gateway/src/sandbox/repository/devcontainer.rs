//! Reads `devcontainer.json` (containers.dev). Nothing here does I/O.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::model::names::VariableName;
use crate::model::text;
use crate::store::checkouts::Needs;

pub const MAX_FILE: usize = 256 << 10;
/// For all variables together, and for all commands, once their placeholders are filled in.
const MAX_TEXT: usize = 32 << 10;
const MAX_PORTS: usize = 10;

const ENV_KEYS: [&str; 2] = ["containerEnv", "remoteEnv"];
/// In the order in which they run.
const COMMAND_KEYS: [&str; 3] = [
    "onCreateCommand",
    "updateContentCommand",
    "postCreateCommand",
];
const PORT_KEYS: [&str; 2] = ["forwardPorts", "appPort"];
/// The guest sets these for the sandbox's user.
const ACCOUNT_VARIABLES: [&str; 4] = ["HOME", "LOGNAME", "SHELL", "USER"];

/// What a file's placeholders stand for. Nothing of the gateway's own machine is among it.
pub struct Surroundings<'a> {
    pub workdir: &'a str,
    pub repository_name: &'a str,
    /// The sandbox's.
    pub variables: BTreeMap<String, String>,
    /// Those that the gateway or the profile sets, and that no repository can change.
    pub fixed: &'a BTreeMap<String, String>,
}

#[derive(Debug, Default, PartialEq)]
pub struct DevContainer {
    pub image: Option<String>,
    pub needs: Needs,
    /// Keys, and parts of keys.
    pub ignored: Vec<String>,
}

/// An error is why the whole file is of no use.
pub fn parse(file: &str, mut surroundings: Surroundings<'_>) -> Result<DevContainer, String> {
    if file.len() > MAX_FILE {
        return Err("it is larger than 256 KiB".into());
    }
    let parsed =
        jsonc_parser::parse_to_serde_value(&text::decode(file.as_bytes()), &Default::default());
    let Value::Object(mut keys) = parsed.map_err(|why| why.to_string())? else {
        return Err("it is not a JSON object".into());
    };
    keys.retain(|_, value| !value.is_null());
    let mut found = DevContainer::default();
    if let Some(image) = keys.get("image").and_then(Value::as_str) {
        found.image = Some(surroundings.fill(image)?.trim().into());
        keys.remove("image");
    }
    for key in ENV_KEYS {
        if let Some(Value::Object(variables)) = keys.get(key) {
            found.take_variables(key, variables, &surroundings)?;
            surroundings.variables.extend(found.needs.env.clone());
            keys.remove(key);
        }
    }
    for key in COMMAND_KEYS {
        if let Some(commands) = keys
            .get(key)
            .and_then(|it| commands_in(it, &surroundings).transpose())
        {
            found
                .needs
                .commands
                .extend(commands?.into_iter().filter(|it| !it.trim().is_empty()));
            keys.remove(key);
        }
    }
    for key in PORT_KEYS {
        match keys.remove(key) {
            Some(Value::Array(ports)) => ports.iter().for_each(|it| found.take_port(key, it)),
            other => other.iter().for_each(|it| found.take_port(key, it)),
        }
    }
    found.ignored.extend(keys.into_iter().map(|it| it.0));
    match found.needs.commands.concat() {
        all if all.len() > MAX_TEXT || all.contains('\0') => Err(too_long()),
        _ => Ok(found),
    }
}

fn too_long() -> String {
    "its variables or commands take more than 32 KiB, or hold a NUL".into()
}

/// A shell command, a program with its arguments, or several of those by name. `None` for any other.
fn commands_in(
    value: &Value,
    surroundings: &Surroundings<'_>,
) -> Result<Option<Vec<String>>, String> {
    let all = match value {
        Value::Object(named) => named.values().collect(),
        one => vec![one],
    };
    let (mut commands, mut bytes) = (Vec::new(), 0);
    let mut fill = |text: &str| {
        let filled = surroundings.fill(text)?;
        bytes += filled.len();
        if bytes > MAX_TEXT {
            Err(too_long())
        } else {
            Ok(filled)
        }
    };
    for command in all {
        commands.push(match command {
            Value::String(line) => fill(line)?,
            Value::Array(words) if words.iter().all(Value::is_string) => {
                let words = words.iter().filter_map(Value::as_str).map(&mut fill);
                shell_words::join(words.collect::<Result<Vec<_>, _>>()?)
            }
            _ => return Ok(None),
        });
    }
    Ok(Some(commands))
}

impl DevContainer {
    fn take_variables(
        &mut self,
        key: &str,
        variables: &Map<String, Value>,
        surroundings: &Surroundings<'_>,
    ) -> Result<(), String> {
        let mut bytes = self
            .needs
            .env
            .iter()
            .map(|(name, value)| name.len() + value.len())
            .sum::<usize>();
        for (name, value) in variables {
            let is_free = name.parse::<VariableName>().is_ok()
                && !surroundings.fixed.contains_key(name)
                && !ACCOUNT_VARIABLES.contains(&name.as_str());
            let value = match value {
                // It would be taken from the machine of whoever opens the repository.
                Value::String(text) if is_only_from_outside(text) => None,
                Value::String(text) => Some(surroundings.fill(text)?),
                Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
                _ => None,
            };
            let Some(value) = value.filter(|_| is_free) else {
                self.ignored.push(format!("{key}.{name}"));
                continue;
            };
            bytes += name.len() + value.len();
            if bytes > MAX_TEXT || value.contains('\0') {
                return Err(too_long());
            }
            self.needs.env.insert(name.clone(), value);
        }
        Ok(())
    }

    fn take_port(&mut self, key: &str, port: &Value) {
        let text = port.as_str().map_or(port.to_string(), String::from);
        let number = match (key, text.rsplit_once(':')) {
            ("appPort", Some((_, number))) | (_, Some(("localhost" | "127.0.0.1", number))) => {
                number
            }
            _ => &text,
        };
        let ports = &mut self.needs.ports;
        match number
            .parse()
            .ok()
            .filter(|it| *it > 0 && *it != arq_wire::PROXY_PORT)
        {
            Some(port) if ports.contains(&port) => {}
            Some(port) if ports.len() < MAX_PORTS => ports.push(port),
            _ => self.ignored.push(format!("{key} {text}")),
        }
    }
}

fn is_only_from_outside(text: &str) -> bool {
    let name = text
        .strip_prefix("${localEnv:")
        .and_then(|it| it.strip_suffix('}'));
    name.is_some_and(|it| !it.contains([':', '}']))
}

impl Surroundings<'_> {
    /// `text` with its placeholders filled in. Any other `${…}` is left for the shell.
    fn fill(&self, text: &str) -> Result<String, String> {
        let mut pieces = text.split("${");
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            match piece
                .split_once('}')
                .and_then(|(name, rest)| Some((self.value_of(name)?, rest)))
            {
                Some((value, rest)) => filled.extend([value, rest]),
                None => filled.extend(["${", piece]),
            }
            if filled.len() > MAX_TEXT {
                return Err(too_long());
            }
        }
        Ok(filled)
    }

    fn value_of<'a>(&'a self, placeholder: &'a str) -> Option<&'a str> {
        let mut parts = placeholder.splitn(3, ':');
        let (kind, name, default) = (
            parts.next()?,
            parts.next(),
            parts.next().unwrap_or_default(),
        );
        match (kind, name) {
            ("containerWorkspaceFolder" | "localWorkspaceFolder", None) => Some(self.workdir),
            ("containerWorkspaceFolderBasename", None) => self.workdir.rsplit('/').next(),
            ("localWorkspaceFolderBasename", None) => Some(self.repository_name),
            ("containerEnv", Some(name)) => Some(self.variables.get(name).map_or(default, |it| it)),
            ("localEnv" | "env", Some(_)) => Some(default),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(file: &str) -> Result<DevContainer, String> {
        let pairs = |name: &str, value: &str| BTreeMap::from([(name.to_owned(), value.to_owned())]);
        let surroundings = Surroundings {
            workdir: "/workspace",
            repository_name: "app",
            variables: pairs("PATH", "/bin"),
            fixed: &pairs("HTTPS_PROXY", "x"),
        };
        parse(file, surroundings)
    }

    #[test]
    fn a_file_as_people_write_it_gives_its_needs_and_names_the_rest() {
        let file = r#"// For the editor.
        {
            "name": "App", "image": "node:${localEnv:VERSION:22}", /* https://example.com */
            "containerEnv": { "DATA": "${containerWorkspaceFolder}/data", "HTTPS_PROXY": "", "N": 1, },
            "remoteEnv": { "PATH": "${containerEnv:PATH}:${containerEnv:DATA}", "KEY": "${localEnv:HOME}" },
            "postCreateCommand": { "a": "echo ${HOME} // not a comment", "b": ["make", "a b"] },
            "onCreateCommand": "npm ci", "updateContentCommand": 7, "initializeCommand": "rm -rf /",
            "forwardPorts": [3000, "localhost:8080", "db:5432", 3000,], "appPort": "80:8000",
            "runArgs": ["--privileged"],
        }"#;
        let found = read(file).unwrap();
        assert_eq!(
            read(&format!("\u{feff}{}", file.replace('\n', "\r\n"))).unwrap(),
            found
        );
        assert_eq!(found.image.unwrap(), "node:22");
        let env = Vec::from_iter(
            found
                .needs
                .env
                .iter()
                .map(|(name, value)| format!("{name}={value}")),
        );
        assert_eq!(
            env,
            ["DATA=/workspace/data", "N=1", "PATH=/bin:/workspace/data"]
        );
        assert_eq!(
            found.needs.commands,
            ["npm ci", "echo ${HOME} // not a comment", "make 'a b'"]
        );
        assert_eq!(found.needs.ports, [3000, 8080, 8000]);
        let mut ignored = found.ignored;
        ignored.sort();
        assert_eq!(
            ignored.join(", "),
            "containerEnv.HTTPS_PROXY, forwardPorts db:5432, initializeCommand, name, remoteEnv.KEY, \
             runArgs, updateContentCommand"
        );
    }

    #[test]
    fn a_broken_or_swelling_file_is_refused_with_its_cause() {
        assert!(read("{\n\"image\": }").unwrap_err().contains("line 2"));
        let swelling = format!(
            r#"{{"containerEnv": {{"A": "{}"}}, "remoteEnv": {{"B": "{}"}}}}"#,
            "a".repeat(30_000),
            "${containerEnv:A}".repeat(10_000)
        );
        for file in ["", "[]", &"[".repeat(100_000), &swelling] {
            assert!(read(file).is_err());
        }
    }
}
