//! Whether a backup holds all that a control plane needs, and whether drills can prove it.

use std::path::PathBuf;

use super::Check;
use crate::archive::{self, Keys};
use crate::drill::binary;
use crate::node::{api_server, control_plane};
use crate::repo::included::NO_CONTROL_PLANE;
use crate::settings::{Encryption, Settings};

pub async fn examine(settings: &Settings) -> Vec<Check> {
    let include = &settings.encryption.as_ref().map(Encryption::included).unwrap_or_default();
    let mut checks = Vec::new();
    let wants_all = settings.encryption.as_ref().is_some_and(|it| it.include_control_plane);
    if wants_all && control_plane::files(&settings.local_etcd).is_empty() {
        checks.push(
            Check::new("include", NO_CONTROL_PLANE).failed("name the files with `include` instead"),
        );
    }
    checks.extend(completeness(include));
    if !include.is_empty() {
        let left_out = archive::bundle(include)
            .map_or_else(|error| vec![error.to_string()], |bundle| bundle.left_out);
        checks.push(match left_out.first() {
            Some(why) => Check::new("include", why).failed("correct `include` in [encryption]"),
            None => Check::new("include", "every file can be read"),
        });
    }
    let drills = settings.jobs.values().any(|job| job.drill_schedule.is_some());
    checks.extend(settings.encryption.as_ref().map(|encryption| identity(encryption, drills)));
    if drills {
        checks.push(match binary::find(settings, settings.etcd_binary.clone(), None).await {
            Some(etcd) if binary::can_run(&etcd) => {
                Check::new("drill", format!("would start {}", etcd.display()))
            }
            Some(etcd) => Check::new("drill", format!("{} cannot be run", etcd.display()))
                .failed("correct etcd_binary"),
            None => Check::new("drill", "would not boot").warning(binary::NOT_FOUND),
        });
    }
    checks
}

/// A check that does not pass, if a kubeadm node needs files that `include` leaves out.
fn completeness(include: &[PathBuf]) -> Option<Check> {
    let real = |path: &PathBuf| path.canonicalize().unwrap_or_else(|_| path.clone());
    let mut missing = api_server::irreplaceable_files();
    missing.retain(|file| {
        !include.iter().any(|path| file.starts_with(path) || real(file).starts_with(real(path)))
    });
    let files =
        missing.iter().map(|file| file.display().to_string()).collect::<Vec<_>>().join(", ");
    match (&missing[..], include) {
        ([], _) => None,
        (_, []) => Some(
            Check::new("include", "this is a kubeadm node, and its PKI is not backed up; a snapshot alone cannot rebuild its control plane")
                .warning(format!("under [encryption], set recipients and include_control_plane = true, to cover {files}")),
        ),
        _ => Some(
            Check::new("include", format!("the control plane cannot be rebuilt without {files}"))
                .failed("set include_control_plane = true in [encryption], or add each of those files to `include`"),
        ),
    }
}

fn identity(encryption: &Encryption, drills: bool) -> Check {
    let check = |message: &str| Check::new("encryption", message);
    let tried = Keys::load(&[], &encryption.identity_files).and_then(|keys| {
        let opens = keys.open(std::io::Cursor::new(encryption.recipients.encrypt(b"")?)).is_ok();
        Ok((keys, opens))
    });
    match tried {
        Err(error) => check(&format!("{error:#}")).failed("correct `recipients`"),
        Ok((_, true)) => {
            check("identity_file can decrypt new snapshots; keep a copy of it off this machine")
        }
        Ok((keys, false)) => match keys.problems().first() {
            Some(problem) => check(problem)
                .warning("correct identity_file, or remove it from a node that only saves"),
            None if !keys.is_empty() => check("identity_file matches none of the recipients")
                .failed("add its public key to `recipients`"),
            None if drills => check("no private key is here, so drills check only the hash")
                .warning("set identity_file, or drill on another host"),
            None => check("no private key is here, so a restore needs --identity"),
        },
    }
}
