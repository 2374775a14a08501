//! A link over TCP, straight to a Pod: TLS 1.3 in which each side knows the other's one key.
//!
//! The keys are raw Ed25519 keys (RFC 7250), so there is no authority, name or expiry. The gateway
//! gives its public key to `arq-guest furnish` in [`GATEWAY_KEY`]. That makes the guest's key, and
//! leaves the public half as its termination message, where the Pod's status keeps it.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
};

/// Where the guest listens. It is above the ports that Linux hands out by itself.
pub const PORT: u16 = 61022;
/// The variable in which `furnish` gets the gateway's [`PublicKey`].
pub const GATEWAY_KEY: &str = "ARQ_GATEWAY_KEY";
/// The volume in memory through which `furnish` passes both keys to the guest.
pub const KEYS_VOLUME: &str = "shm";
/// How much is read from TCP at once. rustls by itself reads a record at most.
pub const READ_BUFFER: usize = 128 << 10;

/// What comes before an Ed25519 seed in PKCS #8, as RFC 8410 has it.
const PKCS8_HEADER: [u8; 16] = [
    0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20,
];

/// The secret from which a key is made.
pub type Seed = [u8; 32];

/// A SubjectPublicKeyInfo. As text it is base64.
#[derive(Debug, Clone, PartialEq)]
pub struct PublicKey(Vec<u8>);

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl FromStr for PublicKey {
    type Err = base64::DecodeError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}

/// One side's own key.
pub struct Key {
    provider: Arc<CryptoProvider>,
    pair: Arc<CertifiedKey>,
    pub public: PublicKey,
}

impl Key {
    pub fn new(provider: CryptoProvider, seed: &Seed) -> Result<Self, Error> {
        let pkcs8 = PrivatePkcs8KeyDer::from([&PKCS8_HEADER[..], seed].concat());
        let private = provider.key_provider.load_private_key(pkcs8.into())?;
        let public = private.public_key().map(|it| it.to_vec());
        let public = public.ok_or(Error::NoCertificatesPresented)?;
        Ok(Self {
            provider: provider.into(),
            pair: CertifiedKey::new(vec![public.clone().into()], private).into(),
            public: PublicKey(public),
        })
    }

    fn expect(&self, peer: PublicKey) -> Arc<Pinned> {
        Arc::new(Pinned {
            peer,
            algorithms: self.provider.signature_verification_algorithms,
        })
    }

    /// For the gateway.
    pub fn client(&self, guest: PublicKey) -> Result<Arc<ClientConfig>, Error> {
        let own = AlwaysResolvesClientRawPublicKeys::new(self.pair.clone());
        let mut config = ClientConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(self.expect(guest))
            .with_client_cert_resolver(Arc::new(own));
        config.resumption = Resumption::disabled();
        Ok(config.into())
    }

    /// For the guest.
    pub fn server(&self, gateway: PublicKey) -> Result<Arc<ServerConfig>, Error> {
        let own = AlwaysResolvesServerRawPublicKeys::new(self.pair.clone());
        let mut config = ServerConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(self.expect(gateway))
            .with_cert_resolver(Arc::new(own));
        config.send_tls13_tickets = 0;
        Ok(config.into())
    }
}

/// Admits whoever shows that it has one key.
#[derive(Debug)]
struct Pinned {
    peer: PublicKey,
    algorithms: WebPkiSupportedAlgorithms,
}

type Signed = Result<HandshakeSignatureValid, Error>;

impl Pinned {
    fn check_key(&self, shown: &CertificateDer<'_>) -> Result<(), Error> {
        match **shown == *self.peer.0 {
            true => Ok(()),
            false => Err(CertificateError::UnknownIssuer.into()),
        }
    }

    fn check_signature(&self, message: &[u8], signature: &DigitallySignedStruct) -> Signed {
        let key = self.peer.0.as_slice().into();
        verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }
}

fn no_tls12() -> Signed {
    Err(rustls::PeerIncompatible::Tls12NotOffered.into())
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check_key(shown)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Signed {
        no_tls12()
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        _: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Signed {
        self.check_signature(message, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}

impl ClientCertVerifier for Pinned {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check_key(shown)?;
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Signed {
        no_tls12()
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        _: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Signed {
        self.check_signature(message, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}
