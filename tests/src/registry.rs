//! An image registry on loopback, which the engine may use without TLS.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use serde_json::json;

use crate::{Cmd, Container, Instance, docker};

const MANIFEST_TYPE: &str = "application/vnd.docker.distribution.manifest.v2+json";

/// Serves busybox as the repository `present`, until the run ends.
pub struct Registry {
    address: SocketAddr,
    image: Arc<Image>,
}

struct Image {
    manifest: Blob,
    config: Blob,
    layer: Blob,
    pulls: AtomicUsize,
}

struct Blob {
    digest: String,
    bytes: Vec<u8>,
}

impl Registry {
    /// The image is labelled as `instance`'s, and so is removed from the engine with it.
    pub fn start(instance: &Instance) -> Self {
        let source = Container::busybox();
        let layer = Blob::of(docker(["export", &source.name]).run().exits(0).stdout);
        let architecture = docker(["version", "--format", "{{.Server.Arch}}"])
            .run()
            .ok();
        let config = json!({
            "os": "linux",
            "architecture": architecture,
            "config": { "Env": ["PATH=/bin"], "Labels": { "arq.instance": instance.name } },
            "rootfs": { "type": "layers", "diff_ids": [layer.digest] },
        });
        let config = Blob::of(config.to_string().into());
        let refer = |blob: &Blob, kind: &str| {
            let kind = format!("application/vnd.docker.{kind}");
            json!({ "mediaType": kind, "size": blob.bytes.len(), "digest": blob.digest })
        };
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": refer(&config, "container.image.v1+json"),
            "layers": [refer(&layer, "image.rootfs.diff.tar.gzip")],
        });
        let image = Arc::new(Image {
            manifest: Blob::of(manifest.to_string().into()),
            config,
            layer,
            pulls: AtomicUsize::new(0),
        });
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let served = image.clone();
        thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                let image = served.clone();
                thread::spawn(move || image.answer(&stream));
            }
        });
        Self { address, image }
    }

    /// The full name of an image in this registry.
    pub fn image(&self, repository: &str) -> String {
        format!("{}/{repository}:latest", self.address)
    }

    /// How often the manifest has been downloaded.
    pub fn pulls(&self) -> usize {
        self.image.pulls.load(Ordering::SeqCst)
    }
}

impl Blob {
    fn of(bytes: Vec<u8>) -> Self {
        let digest = format!("sha256:{}", &Cmd::new("sha256sum").feed(&bytes).ok()[..64]);
        Self { digest, bytes }
    }
}

impl Image {
    fn answer(&self, mut stream: &TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        // The engine tries TLS first.
        if !reader
            .fill_buf()?
            .first()
            .is_some_and(u8::is_ascii_uppercase)
        {
            return stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
        }
        let lines = reader.lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let words: Vec<_> = head[0].split(' ').collect();
        let wants_body = words[0] == "GET";
        let path = words[1];
        let blob = if path.starts_with("/v2/present/manifests/") {
            self.pulls.fetch_add(wants_body.into(), Ordering::SeqCst);
            Some(&self.manifest)
        } else {
            [&self.config, &self.layer]
                .into_iter()
                .find(|blob| path.ends_with(&blob.digest))
        };
        write!(stream, "HTTP/1.1 ")?;
        let body: &[u8] = match blob {
            Some(Blob { digest, bytes }) => {
                write!(stream, "200 OK\r\nContent-Type: {MANIFEST_TYPE}\r\n")?;
                write!(stream, "Docker-Content-Digest: {digest}\r\n")?;
                bytes
            }
            None if path == "/v2/" => {
                write!(stream, "200 OK\r\n")?;
                b"{}"
            }
            None => {
                write!(
                    stream,
                    "404 Not Found\r\nContent-Type: application/json\r\n"
                )?;
                br#"{"errors":[{"code":"MANIFEST_UNKNOWN","message":"manifest unknown"}]}"#
            }
        };
        write!(
            stream,
            "Connection: close\r\nContent-Length: {}\r\n\r\n",
            body.len()
        )?;
        stream.write_all(if wants_body { body } else { b"" })
    }
}
