//! Adds to the gateway's proxy variables what only the inside can know, or merge with the image's.

use std::fs;
use std::path::Path;

use arq_wire::PROXY_PORT;
use arq_wire::machine::{GIT_SSH_COMMAND, NO_PROXY, PROXY_URL, SSH_SETTINGS};

use super::variables::Variables;

/// Whatever a profile has set to another value stays as it is.
pub fn complete(variables: &mut Variables<'_>) {
    if variables.get("HTTPS_PROXY").as_deref() != Some(PROXY_URL) {
        return;
    }
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    for name in ["NO_PROXY", "no_proxy"] {
        if variables.get(name).as_deref() == Some(NO_PROXY) {
            let local = format!("{NO_PROXY},0.0.0.0,{host},.localhost,127.0.0.0/8");
            variables.set(name, local);
        }
    }
    variables.set_default("YARN_HTTP_PROXY", PROXY_URL);
    variables.set_default("YARN_HTTPS_PROXY", PROXY_URL);

    // Of two options for one property the later holds, so any others go last.
    let others = variables.get("JAVA_TOOL_OPTIONS").unwrap_or_default();
    let options = format!("{} {others}", java_options(&host));
    variables.set("JAVA_TOOL_OPTIONS", options.trim_end());

    // It would override the user's `core.sshCommand`.
    if variables.get("GIT_SSH_COMMAND").as_deref() == Some(GIT_SSH_COMMAND) && ssh_finds_proxy() {
        variables.remove_own("GIT_SSH_COMMAND");
    }
}

fn java_options(host: &str) -> String {
    format!(
        "-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort={PROXY_PORT} \
         -Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort={PROXY_PORT} \
         -Dhttp.nonProxyHosts=localhost|*.localhost|127.*|[::1]|0.0.0.0|{host} \
         -Daether.connector.http.useSystemProperties=true"
    )
}

/// Whether the image's `ssh` reads the sandbox's settings. Those of OpenSSH before 8.2 do not.
fn ssh_finds_proxy() -> bool {
    let config = fs::read_to_string("/etc/ssh/ssh_config").unwrap_or_default();
    let includes = |line: &str| {
        let words = line.split_whitespace();
        words.eq(["Include", "/etc/ssh/ssh_config.d/*.conf"])
    };
    config.lines().any(includes) && Path::new(SSH_SETTINGS).is_file()
}
