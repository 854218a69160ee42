//! `[etcd]`

use std::num::NonZeroUsize;

use super::{Error, Section};
use crate::etcd::{Endpoint, Identity, Login, Options, Security};

pub const KEYS: [&str; 8] = [
    "endpoints",
    "ca_file",
    "cert_file",
    "key_file",
    "username",
    "password",
    "password_file",
    "min_available",
];

pub fn read(section: &Section<'_>) -> Result<Options, Error> {
    section.allow(&KEYS)?;
    let ca_file = section.path("ca_file")?;
    let identity = section
        .pair(("cert_file", section.path("cert_file")?), ("key_file", section.path("key_file")?))?;
    let login = section
        .pair(("username", section.text("username")?), ("password", section.secret("password")?))?;
    let security =
        if ca_file.is_some() || identity.is_some() { Security::Tls } else { Security::Plain };

    let endpoints = match section.list("endpoints")?.as_deref() {
        None => vec![Endpoint::loopback(security)],
        Some([]) => return Err(section.error("endpoints", "must name at least one member")),
        Some(texts) => (texts.iter().zip(1..))
            .map(|(text, number)| {
                let endpoint = Endpoint::parse(text, security, section.folder());
                endpoint.map_err(|problem| {
                    section.error("endpoints", format!("number {number} {problem}"))
                })
            })
            .collect::<Result<_, _>>()?,
    };
    let at_least_one = |count| {
        NonZeroUsize::new(count).ok_or_else(|| section.error("min_available", "must be at least 1"))
    };
    Ok(Options {
        endpoints,
        ca_file,
        identity: identity.map(|(cert_file, key_file)| Identity { cert_file, key_file }),
        login: login.map(|(username, password)| Login { username, password }),
        min_available: section.count("min_available")?.map(at_least_one).transpose()?,
    })
}
