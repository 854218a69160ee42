//! `[etcd]`

use std::num::NonZeroUsize;

use rustls::pki_types::ServerName;

use super::{Error, Section};
use crate::etcd::{Endpoint, Identity, Login, Options, Security};
use crate::node::LocalEtcd;
use crate::settings::EtcdOrigin;
use crate::sys::Instance;

pub const KEYS: [&str; 9] = [
    "endpoints",
    "ca_file",
    "server_name",
    "cert_file",
    "key_file",
    "username",
    "password",
    "password_file",
    "min_available",
];

/// Reads `[etcd]`. Without `endpoints`, what is not set comes from the `local` etcd.
pub fn read(section: &Section<'_>, local: &LocalEtcd) -> Result<(Options, EtcdOrigin), Error> {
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
        server_name: section.with("server_name", server_name)?,
        identity: identity.map(|(cert_file, key_file)| Identity { cert_file, key_file }),
        login: login.map(|(username, password)| Login { username, password }),
        min_available: section.count("min_available")?.map(at_least_one).transpose()?,
    };
    let security = options.default_security();
    if let Some(texts) = section.list("endpoints")? {
        options.endpoints = Endpoint::parse_all(&texts, security, section.folder())
            .map_err(|problem| section.error("endpoints", problem))?;
        return Ok((options, EtcdOrigin::Configured));
    }
    if Instance::current().is_some() {
        let problem = "is required for an instance, which does not look for its etcd; write it like \"https://127.0.0.1:2382\"";
        return Err(section.error("endpoints", problem));
    }
    let is_last_resort = local.endpoints == [Endpoint::loopback(Security::Plain)];
    options.endpoints =
        if is_last_resort { vec![Endpoint::loopback(security)] } else { local.endpoints.clone() };
    options.server_name = options.server_name.or_else(|| local.server_name.clone());
    options.ca_file = options.ca_file.or_else(|| local.ca_file.clone());
    options.identity = options.identity.or_else(|| local.identity.clone());
    Ok((options, EtcdOrigin::Discovered))
}

fn server_name(text: &str) -> Result<ServerName<'static>, String> {
    let problem = |_| "must be a host name or an IP address, without a scheme or a port".to_owned();
    ServerName::try_from(text.trim().to_owned()).map_err(problem)
}
