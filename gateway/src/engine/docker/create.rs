//! Makes a sandbox's volumes and its hardened container.
//!
//! A new volume is root's, and the engine writes no file into a container whose root is read-only.
//! So a helper with the same volumes, which is never started, takes the files first.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use arq_wire::account::{Account, ImageUsers};
use bollard::models::{
    ContainerCreateBody, HostConfig, HostConfigLogConfig, Mount, MountBindOptions, MountType,
};
use bollard::query_parameters::{ContainerArchiveInfoOptions, CreateContainerOptions};
use bytes::Bytes;

use super::helper::{no_health_check, volume};
use super::nested::{Nested, Target};
use super::volume_paths::Base;
use super::{Docker, KnownImage, status};
use crate::config::{Cpus, Mode};
use crate::engine::archive::Archive;
use crate::engine::labels::{Naming, SPEC_HASH, role};
use crate::engine::{
    ContainerSpec, Content, CreateRequest, EngineError, FileEntry, SandboxMeta, WORKSPACE,
};

const RUNTIME_DIR: &str = "/.arq";
/// The options of the empty tmpfs that hides a folder.
const HIDDEN: &str = "ro,mode=0555,size=4k";
const MAX_KNOWN_IMAGES: usize = 64;
/// What package managers need to act as root, for a profile that asks for root and a writable root.
const INSTALLING: [&str; 5] = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID"];

fn bind(source: String, target: String, read_only: bool) -> Mount {
    Mount {
        typ: Some(MountType::BIND),
        source: Some(source),
        target: Some(target),
        read_only: Some(read_only),
        // Older engines leave the mounts beneath a read-only source writable.
        bind_options: Some(MountBindOptions {
            non_recursive: Some(read_only),
            ..Default::default()
        }),
        ..Default::default()
    }
}

/// Older engines switch `::1` off, and some servers listen on nothing else. A kernel without IPv6
/// would refuse the setting.
fn ipv6_loopback(spec: &ContainerSpec) -> Option<HashMap<String, String>> {
    let wanted = &*spec.network == "none" && Path::new("/proc/sys/net/ipv6").exists();
    wanted.then(|| HashMap::from([("net.ipv6.conf.all.disable_ipv6".into(), "0".into())]))
}

fn amended(account: &Account) -> impl Iterator<Item = (&'static str, &String)> {
    [("passwd", &account.passwd), ("group", &account.group)]
        .into_iter()
        .filter_map(|(name, text)| Some((name, text.as_ref()?)))
}

impl Docker {
    pub(super) async fn create_sandbox(
        &self,
        request: CreateRequest<'_>,
    ) -> Result<(), EngineError> {
        let CreateRequest { sandbox, spec, .. } = request;
        let account = &self.account(sandbox, spec).await?;
        let declared = self.known_image(sandbox, spec).await?.volumes;
        let name = self.container_name(&sandbox.id);
        let _replacing = self.locks.lock(name.clone()).await;
        // So that only one of the sandboxes that share a home finds it, or a volume in it, new.
        let shared_home = self.base_name(sandbox, Base::SharedHome);
        let alone = if spec.shared_home {
            Some(self.locks.lock(shared_home).await)
        } else {
            None
        };

        let mut survey = self.survey(sandbox).await?;
        let to = Target {
            sandbox,
            spec,
            account,
        };
        if survey.container.is_some() {
            self.migrate_anonymous(&to, &mut survey).await?;
            self.remove_container(&name).await?;
        }
        let nested = self.nest(&to, &declared, &mut survey).await?;
        let helper = self.init_volumes(&request, account, &nested).await?;
        drop(alone);
        let (removed, created) = tokio::join!(
            self.remove_container(&helper),
            self.create_container(&to, nested)
        );
        removed.and(created)
    }

    async fn create_container(&self, to: &Target<'_>, nested: Nested) -> Result<(), EngineError> {
        let sandbox = to.sandbox;
        let (client, name) = (self.client()?, self.container_name(&sandbox.id));
        let runtime_volume = self
            .call(client.inspect_volume(&self.volume_name(&sandbox.id, role::RUNTIME)))
            .await?
            .mountpoint;
        let options = CreateContainerOptions {
            name: Some(name),
            ..Default::default()
        };
        match self
            .with_timeout(client.create_container(
                Some(options),
                self.container(to, nested, &runtime_volume, self.capabilities().await?.cpus),
            ))
            .await
        {
            Ok(_) => Ok(()),
            Err(error) => Err(self.explain_start(error)),
        }
    }

    pub(super) fn explain_start(&self, error: bollard::errors::Error) -> EngineError {
        match (status(&error), self.explain(error)) {
            (Some(_), EngineError::Refused(why)) => {
                EngineError::failed(match why.split_once("bind source path does not exist: ") {
                    Some((_, path)) => format!(
                        "the mount source {path} does not exist on the engine's host; create it, or correct the profile's `mounts`"
                    ),
                    None => format!(
                        "the engine cannot run this sandbox ({why:.400}); correct its profile"
                    ),
                })
            }
            (_, other) => other,
        }
    }

    pub(super) async fn account(
        &self,
        sandbox: &SandboxMeta,
        spec: &ContainerSpec,
    ) -> Result<Account, EngineError> {
        let users = self.known_image(sandbox, spec).await?.users;
        users
            .account(spec.run_as.as_deref())
            .map_err(EngineError::failed)
    }

    async fn known_image(
        &self,
        sandbox: &SandboxMeta,
        spec: &ContainerSpec,
    ) -> Result<KnownImage, EngineError> {
        if let Some(known) = self.known_images.lock().get(&spec.image) {
            return Ok(known.clone());
        }
        let reading = |helper: String| async move {
            let (client, bash) = (
                self.client()?,
                ContainerArchiveInfoOptions {
                    path: "/bin/bash".into(),
                },
            );
            Ok(ImageUsers {
                passwd: self.read_text(&helper, "/etc/passwd").await?,
                group: self.read_text(&helper, "/etc/group").await?,
                has_bash: self
                    .call_optional(client.get_container_archive_info(&helper, Some(bash)))
                    .await?
                    .is_some(),
            })
        };
        let client = self.client()?;
        let (users, inspected) = tokio::join!(
            self.with_helper(sandbox, &spec.image, Vec::new(), reading),
            self.call(client.inspect_image(&spec.image))
        );
        let image = KnownImage {
            users: users?,
            volumes: inspected?
                .config
                .and_then(|config| config.volumes)
                .unwrap_or_default(),
        };
        let mut known = self.known_images.lock();
        if known.len() >= MAX_KNOWN_IMAGES {
            known.clear();
        }
        known.insert(spec.image.clone(), image.clone());
        Ok(image)
    }

    /// The kit, the workspace and the home. An image whose user lives in /workspace has no home apart.
    fn volumes(
        &self,
        sandbox: &SandboxMeta,
        spec: &ContainerSpec,
        account: &Account,
        seed: bool,
    ) -> Vec<Mount> {
        let home = match sandbox.owner.as_ref().filter(|_| spec.shared_home) {
            Some(owner) => volume(
                self.shared_home_name(owner, &sandbox.name.profile),
                &account.home,
                self.labels(sandbox, role::SHARED_HOME),
                seed,
            ),
            None => self.own_volume(sandbox, role::HOME, &account.home, seed),
        };
        let mut volumes = vec![
            self.own_volume(sandbox, role::RUNTIME, RUNTIME_DIR, false),
            self.own_volume(sandbox, role::WORKSPACE, WORKSPACE, seed),
        ];
        volumes.extend(Some(home).filter(|_| account.home != WORKSPACE));
        volumes
    }

    /// Returns the helper that it used, for the caller to remove.
    async fn init_volumes(
        &self,
        request: &CreateRequest<'_>,
        account: &Account,
        nested: &Nested,
    ) -> Result<String, EngineError> {
        let CreateRequest {
            sandbox,
            spec,
            guest,
            skeleton,
        } = request;
        let mut volumes = self.volumes(sandbox, spec, account, true);
        let home = volumes
            .last()
            .and_then(|home| home.source.clone())
            .unwrap_or_default();
        let home_is_new = self
            .call_optional(self.client()?.inspect_volume(&home))
            .await?
            .is_none();
        volumes.extend(nested.mounts.iter().cloned());

        let (mut archive, user) = (Archive::new(), (account.uid, account.gid));
        let entry = |path: &str, mode, content| FileEntry {
            path: path.trim_start_matches('/').into(),
            mode,
            content,
        };
        archive.add(
            RUNTIME_DIR,
            &entry("guest", 0o555, Content::File(Bytes::from_static(guest))),
            (0, 0),
        )?;
        for (name, text) in amended(account) {
            archive.add(
                RUNTIME_DIR,
                &entry(name, 0o444, Content::File(text.clone().into())),
                (0, 0),
            )?;
        }
        for dir in [WORKSPACE, &account.home] {
            archive.add("", &entry(dir, 0o755, Content::Folder), user)?;
        }
        // The engine would make the folders above a mount's target root's.
        let nested_targets = || {
            nested
                .mounts
                .iter()
                .filter_map(|mount| mount.target.as_ref())
        };
        let above = (spec.mounts.iter().map(|mount| &mount.target))
            .chain(nested_targets())
            .flat_map(|target| Path::new(target).ancestors().skip(1))
            .filter(|dir| nested_targets().all(|target| Path::new(target) != *dir));
        let is_inside = |dir: &&Path| {
            [WORKSPACE, &account.home]
                .iter()
                .any(|own| dir.parent().is_some_and(|up| up.starts_with(own)))
        };
        for dir in above.filter(is_inside).collect::<BTreeSet<_>>() {
            archive.add(
                "",
                &entry(&dir.to_string_lossy(), 0o755, Content::Folder),
                user,
            )?;
        }
        for file in skeleton.iter().filter(|_| home_is_new) {
            archive.add(&account.home, file, user)?;
        }
        let initializing = async {
            let helper = self.make_helper(sandbox, &spec.image, volumes).await?;
            if let Err(error) = self.upload(&helper, archive).await {
                let _ = self.remove_container(&helper).await;
                return Err(error);
            }
            Ok(helper)
        };
        let initialized = initializing.await;
        if initialized.is_err() && home_is_new {
            let _ = self.remove_volume(&home).await;
        }
        initialized
    }

    /// `kit` is the kit volume's path on the engine's host.
    fn container(
        &self,
        to: &Target<'_>,
        nested: Nested,
        runtime_volume: &str,
        host_cpus: Cpus,
    ) -> ContainerCreateBody {
        let Target {
            sandbox,
            spec,
            account,
        } = to;
        let Account { uid, gid, home, .. } = account;
        let mut mounts = self.volumes(sandbox, spec, account, false);
        mounts[0].read_only = Some(true);
        mounts.extend(nested.mounts);
        mounts.extend(amended(account).map(|(name, _)| {
            bind(
                format!("{runtime_volume}/{name}"),
                format!("/etc/{name}"),
                true,
            )
        }));
        // Files in /tmp count as memory, so they may take only half of it.
        let tmp = format!(
            "rw,exec,nosuid,nodev,mode=1777,uid={uid},gid={gid},size={}",
            spec.memory.0 / 2
        );
        let mut tmpfs = HashMap::from([("/tmp".to_owned(), tmp)]);
        tmpfs.extend(nested.hidden.into_iter().map(|path| (path, HIDDEN.into())));
        for wanted in &spec.mounts {
            mounts.retain(|mount| mount.target.as_ref() != Some(&wanted.target));
            tmpfs.remove(&wanted.target);
            match &wanted.source {
                Some(source) => mounts.push(bind(
                    source.clone(),
                    wanted.target.clone(),
                    wanted.mode != Mode::Rw,
                )),
                None => drop(tmpfs.insert(wanted.target.clone(), HIDDEN.into())),
            }
        }
        let mut labels = self.labels(sandbox, role::SANDBOX);
        labels.insert(SPEC_HASH.into(), spec.digest());
        let memory = i64::try_from(spec.memory.0).ok();
        ContainerCreateBody {
            image: Some(spec.image.to_string()),
            entrypoint: Some(vec![arq_wire::GUEST_PATH.into()]),
            cmd: Some(vec!["init".into()]),
            hostname: Some(sandbox.name.to_string().replace('.', "-")),
            user: Some(format!("{uid}:{gid}")),
            env: Some(vec![format!("HOME={home}")]),
            working_dir: Some("/".into()),
            stop_signal: Some("SIGTERM".into()),
            healthcheck: Some(no_health_check()),
            labels: Some(labels),
            host_config: Some(HostConfig {
                mounts: Some(mounts),
                tmpfs: Some(tmpfs),
                network_mode: Some(spec.network.to_string()),
                readonly_rootfs: Some(spec.read_only),
                cap_drop: Some(vec!["ALL".into()]),
                cap_add: (*uid == 0 && !spec.read_only)
                    .then(|| INSTALLING.map(String::from).into()),
                security_opt: Some(vec!["no-new-privileges".into()]),
                ipc_mode: Some("private".into()),
                nano_cpus: Some(i64::from(spec.cpus.min(host_cpus).thousandths()) * 1_000_000),
                sysctls: ipv6_loopback(spec),
                memory,
                memory_swap: memory,
                pids_limit: spec.pids.map(i64::from),
                init: Some(false),
                runtime: spec.runtime.as_ref().map(ToString::to_string),
                log_config: Some(HostConfigLogConfig {
                    typ: Some("none".into()),
                    config: None,
                }),
                ..Default::default()
            }),
            ..Default::default()
        }
    }
}
