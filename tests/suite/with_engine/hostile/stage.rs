//! A gateway with a [`Puppet`] in the place of a guest, on each kind of link.
//!
//! On Docker's exec, the real guest's file is replaced by a relay to a socket that the test holds. On
//! a socket, the real guest is frozen, and the test calls the gateway with its token.

use std::fs::{Permissions, set_permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use arq_tests::{
    Client, Container, Gateway, Scratch, Setup, docker, eventually, on_kubernetes, test_image,
};

use super::pod::PuppetPod;
use super::puppet::{Puppet, SETTINGS};
use crate::kubernetes::rigged;

pub struct Stage {
    /// Leads to the puppet.
    pub ssh: Client,
    link: Link,
}

enum Link {
    Exec {
        gateway: Gateway,
        container: Container,
        listener: UnixListener,
        _folder: Scratch,
    },
    Socket {
        gateway: Gateway,
        container: String,
        folder: String,
    },
    Pod(PuppetPod),
}

/// The profile `honest` leads to a real guest elsewhere.
fn start(setup: Setup) -> Gateway {
    setup
        .set("profiles.dev", "agent_forwarding = true")
        .profile("honest", &Container::shared().name)
        .set("profiles.honest", "transport = 'guest'")
        .set("limits", "guest_timeout = '5s'")
        .start()
}

impl Stage {
    /// One on each kind of link, each made when it is needed.
    pub fn each() -> impl Iterator<Item = Self> {
        let makers: [fn() -> Self; 2] = match on_kubernetes() {
            true => [|| Self::in_pod("exec"), || Self::in_pod("tls")],
            false => [Self::on_exec, Self::on_socket],
        };
        makers.into_iter().map(|make| make())
    }

    fn in_pod(kind: &'static str) -> Self {
        let pod = PuppetPod::new(kind);
        Self {
            ssh: pod.sandbox.ssh.clone(),
            link: Link::Pod(pod),
        }
    }

    pub fn on_exec() -> Self {
        let folder = Scratch::default();
        let listener = UnixListener::bind(folder.path("puppet")).unwrap();
        listener.set_nonblocking(true).unwrap();
        set_permissions(folder.path("puppet"), Permissions::from_mode(0o777)).unwrap();
        let mount = format!("{}:/puppet", folder.path("puppet"));
        let container = Container::start_with(&["--network", "none", "--volume", &mount]);
        let gateway = start(Setup::on(&container).set("profiles.dev", "transport = 'guest'"));
        gateway.setup.command("check").run().ok();
        let swap = r#"cd /tmp/.arq-* && for guest in guest-*; do
            mv $guest real; printf '#!/bin/sh\nexec socat - UNIX:/puppet\n' >$guest; chmod 755 $guest; done"#;
        container.exec(swap).run().ok();
        let ssh = gateway.client.clone();
        let link = Link::Exec {
            gateway,
            container,
            listener,
            _folder: folder,
        };
        Self { ssh, link }
    }

    pub fn on_socket() -> Self {
        let setup = Setup::on_docker(test_image()).set("engine", "link = 'auto'");
        let gateway = setup.start();
        gateway.client.run("true").ok();
        let id = gateway.client.control("inspect dev --json").json()["id"].take();
        let folder = format!("state/links/{}", id.as_str().unwrap());
        let folder = gateway.setup.dir.path(&folder);
        let container = gateway.instance().container("dev");
        let setup = gateway.kill();
        docker(["kill", "--signal", "STOP", &container]).run().ok();
        let gateway = start(setup);
        Self {
            ssh: gateway.client.clone(),
            link: Link::Socket {
                gateway,
                container,
                folder,
            },
        }
    }

    fn try_to_meet(&self) -> io::Result<UnixStream> {
        match &self.link {
            Link::Exec { listener, .. } => Ok(listener.accept()?.0),
            Link::Socket { folder, .. } => {
                let mut socket = UnixStream::connect(format!("{folder}/shared/socket"))?;
                socket.write_all(&std::fs::read(format!("{folder}/token-v1"))?)?;
                Ok(socket)
            }
            Link::Pod(pod) => pod.accept(),
        }
    }

    /// Waits for the gateway to link, and sends `greeting`.
    pub fn greet(&self, greeting: &[u8]) -> Puppet {
        let mut socket = None;
        eventually("the gateway links", || {
            socket = self.try_to_meet().ok();
            socket.is_some()
        });
        let mut socket = socket.unwrap();
        socket
            .set_read_timeout(Some(Duration::from_secs(30)))
            .unwrap();
        socket
            .set_write_timeout(Some(Duration::from_secs(30)))
            .unwrap();
        socket.write_all(greeting).unwrap();
        Puppet(socket)
    }

    pub fn link(&self) -> Puppet {
        // A new Pod's guest is first called only to see that it runs.
        let mut calls = (0..2).map(|_| self.greet(b"arq-link\0\0\0\x01"));
        let mut puppet = calls
            .find(|it| (&it.0).read_exact(&mut [0; 12 + 24]).is_ok())
            .unwrap();
        puppet.frame(SETTINGS, 0, 0, &[]).unwrap();
        puppet
    }

    /// The gateway's memory has stayed small.
    #[track_caller]
    pub fn assert_small(&self) {
        let peak = match &self.link {
            Link::Exec { gateway, .. } | Link::Socket { gateway, .. } => gateway.peak_data_mib(),
            Link::Pod(_) => rigged::peak_data_mib(),
        };
        assert!(peak < 24, "{peak} MiB");
    }

    /// The gateway is small still, serves other containers, and serves this one once it is honest.
    pub fn assert_unharmed(self) {
        let other = match &self.link {
            Link::Pod(_) => rigged::bystander().run("echo other"),
            _ => self.ssh.login("honest").run("echo other"),
        };
        assert_eq!(other.ok(), "other");
        match &self.link {
            Link::Exec { container, .. } => {
                container
                    .exec("cd /tmp/.arq-* && mv real guest-*")
                    .run()
                    .ok();
            }
            Link::Socket { container, .. } => {
                docker(["kill", "--signal", "CONT", container]).run().ok();
            }
            Link::Pod(pod) => pod.make_honest(),
        }
        assert_eq!(self.ssh.run("echo again").ok(), "again");
        self.assert_small();
    }
}
