//! When the certificates that backups depend on run out.

use std::path::Path;

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};

use super::Check;
use crate::settings::Settings;
use crate::sys::net::Certificate;
use crate::sys::{pem, text};

const NOTICE: SignedDuration = SignedDuration::from_hours(30 * 24);
const RENEW: &str =
    "renew it (on kubeadm: `kubeadm certs renew all`); the next run reads the new one";

#[derive(Clone, Copy)]
enum Role {
    /// It is used as a whole, so it ends with its first certificate.
    Chain,
    /// An old CA may well stay beside its successor.
    Authorities,
}

pub fn examine(settings: &Settings, now: Timestamp) -> Vec<Check> {
    let etcd = &settings.etcd;
    let server = settings.local_etcd.server_cert.as_deref().filter(|path| path.exists());
    let chains = [etcd.identity.as_ref().map(|identity| identity.cert_file.as_path()), server];
    let of_stores = settings.stores.values().map(|remote| remote.options.ca_file());
    let authorities = [etcd.ca_file.as_deref()].into_iter().chain(of_stores);
    let mut files: Vec<_> = chains.into_iter().flatten().map(|path| (path, Role::Chain)).collect();
    files.extend(authorities.flatten().map(|path| (path, Role::Authorities)));
    files.dedup_by_key(|(path, _)| *path);
    files.into_iter().map(|(path, role)| check(path, role, now)).collect()
}

fn check(path: &Path, role: Role, now: Timestamp) -> Check {
    let finding = |what: String| Check::new("certificate", format!("{} {what}", path.display()));
    match expiry(path, role) {
        Err(error) => Check::new("certificate", format!("{error:#}"))
            .failed("correct the path, or run this as root"),
        Ok(end) if end <= now => finding(format!("expired at {}", text::time(end))).failed(RENEW),
        Ok(end) if now.duration_until(end) < NOTICE => {
            finding(format!("expires in {}", text::between(now, end))).warning(RENEW)
        }
        Ok(end) => finding(format!("is valid until {}", text::time(end))),
    }
}

fn expiry(path: &Path, role: Role) -> anyhow::Result<Timestamp> {
    let file = pem::certificates(path)?;
    let ends = file
        .iter()
        .filter_map(Certificate::parse)
        .map(|one| Timestamp::from_second(one.expiry()).unwrap_or(Timestamp::MAX));
    let end = match role {
        Role::Chain => ends.min(),
        Role::Authorities => ends.max(),
    };
    end.with_context(|| format!("{} holds no X.509 certificate", path.display()))
}
