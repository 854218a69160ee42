//! `[etcd]`

use std::num::NonZeroUsize;

use super::{Error, Section};
use crate::etcd::{Endpoint, Identity, Login, Options};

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
    let identity = section
        .pair(("cert_file", section.path("cert_file")?), ("key_file", section.path("key_file")?))?;
    let login = section
        .pair(("username", section.text("username")?), ("password", section.secret("password")?))?;
    let at_least_one = |count| {
        NonZeroUsize::new(count).ok_or_else(|| section.error("min_available", "must be at least 1"))
    };
    let mut options = Options {
        endpoints: Vec::new(),
        ca_file: section.path("ca_file")?,
        identity: identity.map(|(cert_file, key_file)| Identity { cert_file, key_file }),
        login: login.map(|(username, password)| Login { username, password }),
        min_available: section.count("min_available")?.map(at_least_one).transpose()?,
    };
    let security = options.default_security();
    options.endpoints = match section.list("endpoints")? {
        None => vec![Endpoint::loopback(security)],
        Some(texts) => Endpoint::parse_all(&texts, security, section.folder())
            .map_err(|problem| section.error("endpoints", problem))?,
    };
    Ok(options)
}
