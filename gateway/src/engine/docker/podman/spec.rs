//! Words a container of Docker's API as Podman's `SpecGenerator`, free of I/O.

use std::collections::HashMap;

use bollard::models::{ContainerCreateBody, HostConfig, Mount, MountType};
use serde_json::{Value, json};

const CPU_PERIOD: i64 = 100_000;
const SIGTERM: u8 = 15;

/// Covers the fields that this gateway sets.
pub fn translate(name: &str, body: &ContainerCreateBody) -> Value {
    let host = body.host_config.clone().unwrap_or_default();
    let variables = body.env.iter().flatten();
    let env = HashMap::<_, _>::from_iter(variables.filter_map(|it| it.split_once('=')));
    let mounts = host.mounts.iter().flatten();
    let volumes = Vec::from_iter(mounts.clone().filter_map(named_volume));
    let binds = host.binds.iter().flatten().filter_map(|it| short_bind(it));
    let mut in_memory = host.tmpfs.clone().unwrap_or_default();
    // Podman's own would be as read-only as the root.
    if let Some(size) = host.shm_size {
        let options = format!("rw,noexec,nosuid,nodev,mode=1777,size={size}");
        in_memory.entry("/dev/shm".into()).or_insert(options);
    }
    let in_memory = in_memory.iter().map(tmpfs);
    let others = Vec::from_iter(mounts.filter_map(other_mount).chain(binds).chain(in_memory));
    let (netns, networks) = network(host.network_mode.as_deref().unwrap_or("none"));
    let log = host.log_config.clone().unwrap_or_default();
    let mut security = host.security_opt.iter().flatten();
    let mut spec = json!({
        "name": name,
        "image": body.image,
        "entrypoint": body.entrypoint,
        "command": body.cmd,
        "hostname": body.hostname,
        "user": body.user,
        "env": env,
        "work_dir": body.working_dir,
        "create_working_dir": true,
        "labels": body.labels,
        "stdin": body.open_stdin,
        "stop_signal": body.stop_signal.as_ref().map(|_| SIGTERM),
        "healthconfig": body.healthcheck,
        "volumes": volumes,
        "mounts": others,
        "netns": netns,
        "Networks": networks,
        "hostadd": host.extra_hosts,
        "sysctl": host.sysctls,
        "cap_add": host.cap_add,
        "cap_drop": host.cap_drop,
        "no_new_privileges": security.any(|it| it == "no-new-privileges"),
        "read_only_filesystem": host.readonly_rootfs.unwrap_or_default(),
        "resource_limits": limits(&host),
        "remove": host.auto_remove,
        "log_configuration": { "driver": log.typ, "size": log.config.map(|_| 1 << 20) },
    });
    if let (Value::Object(spec), Value::Object(more)) = (&mut spec, docker_defaults()) {
        spec.extend(more);
    }
    spec
}

/// What Docker does unasked. Podman would take it from containers.conf.
fn docker_defaults() -> Value {
    json!({
        "privileged": false,
        "init": false,
        "env_host": false,
        "httpproxy": false,
        "manage_password": false,
        "read_write_tmpfs": false,
        "systemd": "false",
        "sdnotifyMode": "ignore",
        "base_hosts_file": "none",
        "image_volume_mode": "anonymous",
        "ipcns": { "nsmode": "private" },
        "pidns": { "nsmode": "private" },
        "utsns": { "nsmode": "private" },
    })
}

fn limits(host: &HostConfig) -> Value {
    let quota = (host.nano_cpus).map(|nanos| nanos / (1_000_000_000 / CPU_PERIOD));
    json!({
        "cpu": { "period": host.cpu_period.unwrap_or(CPU_PERIOD), "quota": quota.or(host.cpu_quota) },
        "memory": { "limit": host.memory, "swap": host.memory_swap },
        "pids": { "limit": host.pids_limit.unwrap_or(-1) },
    })
}

/// The network namespace, and the networks that it joins.
fn network(mode: &str) -> (Value, Value) {
    match mode.split_once(':') {
        Some((kind, other)) => (json!({ "nsmode": kind, "value": other }), Value::Null),
        None if ["none", "host", "bridge"].contains(&mode) => {
            (json!({ "nsmode": mode }), Value::Null)
        }
        None => (json!({ "nsmode": "bridge" }), json!({ mode: {} })),
    }
}

fn access(mount: &Mount) -> &'static str {
    match mount.read_only {
        Some(true) => "ro",
        _ => "rw",
    }
}

fn named_volume(mount: &Mount) -> Option<Value> {
    let name = (mount.source.as_ref()).filter(|_| mount.typ == Some(MountType::VOLUME))?;
    let is_bare = mount.volume_options.as_ref()?.no_copy == Some(true);
    let options = [access(mount), if is_bare { "nocopy" } else { "copy" }];
    Some(json!({ "Name": name, "Dest": mount.target, "Options": options }))
}

/// A bind, or a file system that Docker can only be asked for as an anonymous volume.
fn other_mount(mount: &Mount) -> Option<Value> {
    let target = mount.target.as_deref()?;
    if mount.typ == Some(MountType::BIND) {
        let is_flat = (mount.bind_options.iter()).any(|it| it.non_recursive == Some(true));
        let options = [access(mount), if is_flat { "bind" } else { "rbind" }];
        return Some(oci_mount("bind", mount.source.as_ref()?, target, options));
    }
    let driver = mount.volume_options.as_ref()?.driver_config.as_ref()?;
    let setting = |key| driver.options.as_ref()?.get(key);
    let options = setting("o")?.split(',');
    Some(oci_mount(
        setting("type")?,
        setting("device")?,
        target,
        options,
    ))
}

/// From `SOURCE:TARGET:MODE`.
fn short_bind(text: &str) -> Option<Value> {
    let (source, rest) = text.split_once(':')?;
    let (target, mode) = rest.split_once(':')?;
    Some(oci_mount("bind", source, target, [mode]))
}

fn tmpfs((target, options): (&String, &String)) -> Value {
    // Podman takes no owner but the container's user, which is `U`.
    let options = options.split(',').filter(|it| !it.starts_with("gid="));
    let options = options.map(|it| if it.starts_with("uid=") { "U" } else { it });
    // It would also copy in the files that the tmpfs is there to hide.
    oci_mount("tmpfs", "tmpfs", target, options.chain(["notmpcopyup"]))
}

fn oci_mount<'a>(
    kind: &str,
    source: &str,
    target: &str,
    options: impl IntoIterator<Item = &'a str>,
) -> Value {
    let options = Vec::from_iter(options);
    json!({ "type": kind, "source": source, "destination": target, "options": options })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Mode;
    use crate::engine::docker::mounts::{self, Seed};

    fn with(host: HostConfig) -> Value {
        let body = ContainerCreateBody {
            host_config: Some(host),
            ..Default::default()
        };
        translate("name", &body)
    }

    #[test]
    fn each_kind_of_mount_keeps_its_path_and_its_restrictions() {
        let spec = with(HostConfig {
            mounts: Some(vec![
                mounts::volume("work".into(), "/work", Default::default(), Seed::Nothing),
                mounts::bind("/a,rw".into(), "/b".into(), Mode::Ro),
                mounts::devpts(64),
            ]),
            binds: Some(vec!["/link:/.arq/link:ro".into()]),
            tmpfs: Some([("/c".into(), "ro,uid=7,gid=7".into())].into()),
            ..Default::default()
        });
        let volume = json!({ "Name": "work", "Dest": "/work", "Options": ["rw", "nocopy"] });
        assert_eq!(spec["volumes"], json!([volume]));
        let [bind, pts, link, hidden] = &spec["mounts"].as_array().unwrap()[..] else {
            panic!("{spec}");
        };
        assert_eq!(*bind, oci_mount("bind", "/a,rw", "/b", ["ro", "bind"]));
        assert!(
            pts["options"]
                .as_array()
                .unwrap()
                .contains(&"max=64".into())
        );
        assert_eq!(*link, oci_mount("bind", "/link", "/.arq/link", ["ro"]));
        assert_eq!(hidden["options"], json!(["ro", "U", "notmpcopyup"]));
    }

    #[test]
    fn limits_are_kept_and_there_is_no_network_unless_one_is_named() {
        let spec = with(HostConfig {
            nano_cpus: Some(1_500_000_000),
            pids_limit: Some(9),
            ..Default::default()
        });
        assert_eq!(spec["resource_limits"]["cpu"]["quota"], 150_000);
        assert_eq!(spec["resource_limits"]["pids"]["limit"], 9);
        assert_eq!(spec["netns"]["nsmode"], "none");
        assert_eq!(network("team").1, json!({ "team": {} }));
        assert_eq!(network("container:other").0["value"], "other");
    }
}
