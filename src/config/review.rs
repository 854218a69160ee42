//! Checks beyond the file's own syntax: the files that it names, and settings that are valid but unwise.

use std::time::Duration;

use jiff::Timestamp;

use super::{Config, Error};
use crate::backup::Request;
use crate::model::{JobName, Secret, pem, text};
use crate::retention::Keep;
use crate::settings::Job;
use crate::store;

/// With less history than this, a mistake is rarely noticed while a snapshot from before it exists.
const SHORT_HISTORY: Duration = Duration::from_hours(1);
/// Enough slots to see every burst in a day of minutes.
const SLOTS_EXAMINED: usize = 1500;

impl Config {
    /// Reads every certificate, key and secret that the settings name.
    pub fn check_files(&self) -> Result<(), Error> {
        self.check_etcd_files()?;
        for (name, remote) in &self.settings.stores {
            let store::Options::S3(s3) = &remote.options else { continue };
            let name = name.to_string();
            self.check(
                &["stores", &name, "ca_file"],
                s3.ca_file.as_deref().map(pem::Certificates::read),
            )?;
            self.check(
                &["stores", &name, "access_key_file"],
                s3.keys.as_ref().map(|keys| keys.access_key.read()),
            )?;
            self.check(
                &["stores", &name, "secret_key_file"],
                s3.keys.as_ref().map(|keys| keys.secret_key.read()),
            )?;
        }
        Ok(())
    }

    /// Only those without which no snapshot can be taken.
    pub fn check_etcd_files(&self) -> Result<(), Error> {
        let etcd = &self.settings.etcd;
        let identity = etcd.identity.as_ref();
        self.check(&["etcd", "ca_file"], etcd.ca_file.as_deref().map(pem::Certificates::read))?;
        self.check(
            &["etcd", "cert_file"],
            identity.map(|identity| pem::Certificates::read(&identity.cert_file)),
        )?;
        self.check(
            &["etcd", "key_file"],
            identity.map(|identity| pem::read_key(&identity.key_file)),
        )?;
        self.check(
            &["etcd", "password_file"],
            etcd.login.as_ref().map(|login| &login.password).map(Secret::read),
        )
    }

    fn check<T>(&self, key: &[&str], read: Option<anyhow::Result<T>>) -> Result<(), Error> {
        read.transpose().map(drop).map_err(|error| self.document.error(key, format!("{error:#}")))
    }

    pub fn warnings(&self, now: Timestamp) -> Vec<String> {
        let mut warnings = Vec::new();
        for (name, job) in &self.settings.jobs {
            warnings.extend(short_history(name, job, now));
            if let Some(Err(error)) =
                job.recipe.metadata_file.as_deref().map(Request::read_metadata_file)
            {
                warnings.push(format!("job {name}: metadata_file will be left out: {error:#}"));
            }
        }
        for (name, remote) in &self.settings.stores {
            if matches!(&remote.options, store::Options::S3(s3) if s3.skip_tls_verify) {
                warnings.push(format!("store {name}: skip_tls_verify lets anyone on the path read the snapshots; prefer ca_file"));
            }
        }
        warnings
    }
}

/// `* */5 * * *` looks like "every five hours", and fires sixty times in one of them.
fn short_history(name: &JobName, job: &Job, now: Timestamp) -> Option<String> {
    let remote = (!job.recipe.stores.is_empty()).then_some(job.remote_keep);
    let counts =
        [job.keep].into_iter().chain(remote).map(|keep| (keep != Keep::All).then(|| keep.count()));
    let kept = counts.collect::<Option<Vec<_>>>()?.into_iter().max()?;
    let slots: Vec<_> = job.schedule.slots_after(now).take(SLOTS_EXAMINED).collect();
    // A snapshot lives from its own slot to the one that is `kept` later.
    let lifetimes = slots.iter().zip(slots.iter().skip(kept));
    let (born, pruned) = lifetimes.min_by_key(|(born, pruned)| born.duration_until(**pruned))?;
    (born.duration_until(*pruned).unsigned_abs() < SHORT_HISTORY).then(|| {
        format!(
            "job {name}: with schedule \"{}\" and keep {kept}, history would span as little as {}",
            job.schedule,
            text::between(*born, *pruned)
        )
    })
}
