//! What an OpenSSH user certificate allows, once its authority is known to be trusted.

use std::net::IpAddr;

use jiff::Timestamp;
use russh::keys::{Certificate, HashAlg};

use super::key_line::{check_signature, check_strength};
use super::restrictions::Restrictions;
use super::source::Sources;

pub fn restrictions(
    certificate: &Certificate,
    address: IpAddr,
    now: Timestamp,
) -> Result<Restrictions, String> {
    if !certificate.cert_type().is_user() {
        return Err("it is not a user certificate".into());
    }
    check_strength(certificate.public_key())?;
    check_signature(&certificate.signature().algorithm())?;
    let signer = certificate.signature_key().fingerprint(HashAlg::Sha256);
    certificate
        .validate_at(now.as_second().unsigned_abs(), [&signer])
        .map_err(|_| "the certificate is expired, not yet valid or badly signed")?;

    let permits = |name: &str| certificate.extensions().contains_key(name);
    let mut restrictions = Restrictions {
        pty: permits("permit-pty"),
        port_forwarding: permits("permit-port-forwarding"),
        agent_forwarding: permits("permit-agent-forwarding"),
        // `ssh-keygen -O clear` leaves no permission, as `restrict` does on a key.
        restricted: !certificate
            .extensions()
            .keys()
            .any(|name| name.starts_with("permit-")),
        ..Restrictions::default()
    };
    for (name, value) in certificate.critical_options().iter() {
        match name.as_str() {
            "force-command" => restrictions.command = Some(value.clone()),
            "source-address" if Sources::parse(value)?.allow(address) => {}
            "source-address" => {
                return Err("the certificate's source-address does not allow this address".into());
            }
            _ => {
                return Err(format!(
                    "the gateway cannot enforce the critical option {name:?}"
                ));
            }
        }
    }
    Ok(restrictions)
}

/// Its limits as options of `authorized_keys`. One with a forced command never gets to ask for this.
pub fn as_options(certificate: &Certificate, allowed: &Restrictions) -> String {
    let flags = [
        ("no-pty", allowed.pty),
        ("no-port-forwarding", allowed.port_forwarding),
        ("no-agent-forwarding", allowed.agent_forwarding),
    ];
    let lacking = flags.into_iter().filter(|(_, is_allowed)| !is_allowed);
    let mut options = Vec::from_iter(lacking.map(|(flag, _)| flag.to_owned()));
    let sources = certificate.critical_options().get("source-address");
    options.extend(sources.map(|it| format!("from=\"{it}\"")));
    // One that is valid for ever has an end that no clock can show.
    let end = i64::try_from(certificate.valid_before()).ok();
    let end = end.and_then(|it| Timestamp::from_second(it).ok());
    options.extend(end.map(|it| format!("expiry-time=\"{}\"", it.strftime("%Y%m%d%H%M%SZ"))));
    options.join(",")
}
