//! TLS to a server, which is trusted by a credential's `ca_file` alone or else by the system's roots.

use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::time::timeout;
use tokio_rustls::client::TlsStream;

use super::dial::CONNECT_TIMEOUT;
use crate::egress::file_cache::{self, Content, FileCache};
use crate::egress::http::Socket;
use crate::model::names::UserName;
use crate::runtime::FairQueue;

const READ_THREADS: usize = 16;
const READS_PER_USER: usize = 2;

static SYSTEM_ROOTS: OnceLock<Roots> = OnceLock::new();

type Roots = Result<Arc<ClientConfig>, RootsError>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum RootsError {
    #[error("the gateway's system has no root certificates; install ca-certificates")]
    NoSystemRoots,
    #[error("its ca_file cannot be read: {0}")]
    Unreadable(String),
    #[error("its ca_file holds no certificate")]
    NoCertificate,
    #[error(transparent)]
    Tls(#[from] rustls::Error),
}

pub struct TlsConnector {
    ca_files: Arc<FileCache<Roots>>,
    reads: FairQueue<UserName>,
}

impl Default for TlsConnector {
    fn default() -> Self {
        Self {
            ca_files: Arc::new(FileCache::new(|_, content| roots_in(content))),
            reads: FairQueue::new(READ_THREADS, READS_PER_USER),
        }
    }
}

impl TlsConnector {
    /// Makes the handshake on `server`. Reading the roots counts against `owner`'s share of the disk.
    pub async fn connect(
        &self,
        owner: &UserName,
        host: &str,
        ca_file: Option<&Path>,
        server: Box<dyn Socket>,
    ) -> io::Result<TlsStream<Box<dyn Socket>>> {
        let roots = match (ca_file.map(Path::to_owned), SYSTEM_ROOTS.get()) {
            (Some(path), _) => {
                let files = self.ca_files.clone();
                self.reads
                    .run(owner, move || Ok(Roots::clone(&files.load(&path))))
                    .await?
            }
            (None, Some(roots)) => roots.clone(),
            (None, None) => self.reads.run(owner, || Ok(system_roots())).await?,
        };
        let connector = tokio_rustls::TlsConnector::from(roots.map_err(io::Error::other)?);
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        timeout(CONNECT_TIMEOUT, connector.connect(name, server)).await?
    }
}

/// Whether there are roots to verify an upstream by. Blocks on the disk.
pub fn check_roots(ca_file: Option<&Path>) -> Result<(), RootsError> {
    match ca_file {
        Some(path) => roots_in(&file_cache::read(path)).map(drop),
        None => system_roots().map(drop),
    }
}

/// Blocks on the disk the first time.
fn system_roots() -> Roots {
    let load = || {
        trusting(
            rustls_native_certs::load_native_certs().certs,
            RootsError::NoSystemRoots,
        )
    };
    SYSTEM_ROOTS.get_or_init(load).clone()
}

fn roots_in(ca_file: &Content) -> Roots {
    let pem = ca_file
        .as_ref()
        .map_err(|why| RootsError::Unreadable(why.clone()))?;
    let certificates = CertificateDer::pem_slice_iter(pem)
        .collect::<Result<_, _>>()
        .map_err(|error| RootsError::Unreadable(error.to_string()))?;
    trusting(certificates, RootsError::NoCertificate)
}

fn trusting(certificates: Vec<CertificateDer<'static>>, if_none: RootsError) -> Roots {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        return Err(if_none);
    }
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config))
}
