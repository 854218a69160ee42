//! What an X.509 certificate says of itself. rustls keeps that private.

use std::net::IpAddr;
use std::path::Path;

use rustls::pki_types::{CertificateDer, UnixTime};
use x509_parser::prelude::{ASN1Time, GeneralName, X509Certificate};
use x509_parser::public_key::PublicKey;

use crate::sys::pem;

/// rustls accepts no shorter RSA key.
const MIN_RSA_BITS: usize = 2048;

/// One parsed certificate.
pub struct Certificate<'a>(X509Certificate<'a>);

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a CertificateDer<'_>) -> Option<Self> {
        x509_parser::parse_x509_certificate(der).ok().map(|(_, parsed)| Self(parsed))
    }

    /// Asks `question` of the first certificate in a file. `None` if that cannot be read.
    pub fn ask<T>(path: &Path, question: impl FnOnce(&Certificate<'_>) -> T) -> Option<T> {
        let chain = pem::certificates(path).ok()?;
        Some(question(&Certificate::parse(chain.first()?)?))
    }

    /// The host names and IP addresses that it is valid for.
    pub fn names(&self) -> Vec<String> {
        let text = |name: &GeneralName<'_>| match *name {
            GeneralName::DNSName(name) => Some(name.to_owned()),
            GeneralName::IPAddress(bytes) => <[u8; 4]>::try_from(bytes)
                .map(IpAddr::from)
                .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
                .ok()
                .map(|address| address.to_string()),
            _ => None,
        };
        let extension = self.0.subject_alternative_name().ok().flatten();
        extension.iter().flat_map(|names| &names.value.general_names).filter_map(text).collect()
    }

    /// Whether a server may accept it as a client's. One that names no usage is good for any.
    pub fn allows_clients(&self) -> bool {
        let usage = self.0.extended_key_usage().ok().flatten();
        usage.is_none_or(|usage| usage.value.client_auth || usage.value.any)
    }

    pub fn allows_servers(&self) -> bool {
        let usage = self.0.extended_key_usage().ok().flatten();
        usage.is_none_or(|usage| usage.value.server_auth || usage.value.any)
    }

    /// The complaint about its key, if that is too short to be used.
    pub fn weakness(&self) -> Option<String> {
        let Ok(PublicKey::RSA(key)) = self.0.public_key().parsed() else { return None };
        let bits = key.modulus.iter().skip_while(|byte| **byte == 0).count() * 8;
        (bits < MIN_RSA_BITS).then(|| {
            format!(
                "has a weak RSA key of {bits} bits; issue it again with at least {MIN_RSA_BITS}"
            )
        })
    }

    pub fn is_valid_at(&self, now: UnixTime) -> bool {
        ASN1Time::from_timestamp(now.as_secs().cast_signed())
            .is_ok_and(|now| self.0.validity().is_valid_at(now))
    }

    /// When it expires, in Unix seconds.
    pub fn expiry(&self) -> i64 {
        self.0.validity().not_after.timestamp()
    }

    /// Its public key, as a DER `SubjectPublicKeyInfo`.
    pub fn public_key(&self) -> &[u8] {
        self.0.public_key().raw
    }
}
