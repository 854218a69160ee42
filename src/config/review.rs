//! Checks beyond the file's own syntax: the files that it names, and settings that are valid but unwise.

use std::path::Path;

use jiff::Timestamp;
use rustix::fs::Access;
use rustix::io::Errno;

use super::{Config, Error};
use crate::etcd::{Identity, Login};
use crate::settings::{Job, read_heartbeat_url, read_metadata_file};
use crate::sys::{UNIT, pem, text};

impl Config {
    /// Reads every certificate, key and secret that the settings name.
    pub fn check_files(&self) -> Result<(), Error> {
        self.check_etcd_files()?;
        for (name, job) in &self.settings.jobs {
            let url = job.options.hooks.heartbeat_url.as_ref().map(read_heartbeat_url);
            self.check(&["jobs", &name.to_string(), "heartbeat_url_file"], url)?;
        }
        self.check_store_files()
    }

    /// Reads only etcd's certificates, key and password, without which no snapshot can be taken.
    pub fn check_etcd_files(&self) -> Result<(), Error> {
        let etcd = &self.settings.etcd;
        let certificate = |identity: &Identity| pem::certificates(&identity.cert_file);
        let key = |identity: &Identity| pem::read_key(&identity.key_file);
        let password = |login: &Login| login.password.read();
        self.check(&["etcd", "ca_file"], etcd.ca_file.as_deref().map(pem::certificates))?;
        self.check(&["etcd", "cert_file"], etcd.identity.as_ref().map(certificate))?;
        self.check(&["etcd", "key_file"], etcd.identity.as_ref().map(key))?;
        self.check(&["etcd", "password_file"], etcd.login.as_ref().map(password))
    }

    /// Fails if `read` did and the configuration sets `key`. A discovered file may yet appear.
    pub(super) fn check<T>(
        &self,
        key: &[&str],
        read: Option<anyhow::Result<T>>,
    ) -> Result<(), Error> {
        match read {
            Some(Err(error)) if self.document.sets(key) => {
                Err(self.document.error(key, format!("{error:#}")))
            }
            _ => Ok(()),
        }
    }

    /// Under systemd, finds a folder that backups need and the unit's sandbox keeps read-only.
    pub fn check_sandbox(&self) -> Result<(), Error> {
        self.check_writable(&["state_dir"], &self.settings.state_dir)?;
        self.check_writable(&["snapshot_dir"], &self.settings.snapshot_dir)
    }

    /// As [`Self::check_sandbox`], for the folders that only drills, checks and the metrics need.
    pub fn check_sandbox_for_extras(&self) -> Result<(), Error> {
        let folder = self.settings.metrics.textfile.as_deref().and_then(Path::parent);
        let needs_scratch = |job: &Job| job.drill_schedule.is_some() || job.changelog.is_some();
        if self.settings.jobs.values().any(needs_scratch) {
            self.check_writable(&["scratch_dir"], &self.settings.scratch_dir)?;
        }
        folder.map_or(Ok(()), |folder| self.check_writable(&["metrics", "textfile"], folder))
    }

    fn check_writable(&self, key: &[&str], folder: &Path) -> Result<(), Error> {
        if std::env::var_os("INVOCATION_ID").is_none() {
            return Ok(());
        }
        let existing = folder.ancestors().find(|path| path.exists()).unwrap_or(folder);
        let shown = folder.to_string_lossy();
        let remedy = match rustix::fs::access(existing, Access::WRITE_OK) {
            Err(Errno::ROFS) if shown.contains(char::is_whitespace) => {
                format!("ReadWritePaths=\"{shown}\"")
            }
            Err(Errno::ROFS) => format!("ReadWritePaths={shown}"),
            // The service is root, but without the right to write in other users' folders.
            Err(Errno::ACCESS) => "CapabilityBoundingSet=CAP_DAC_OVERRIDE".to_owned(),
            _ => return Ok(()),
        };
        let create = if existing == folder { "" } else { "create the folder, " };
        Err(self.document.error(key, format!(
            "the unit's sandbox keeps the service from writing in {shown}; {create}run `systemctl edit \
             {UNIT}`, add this line under [Service], and restart: {remedy}"
        )))
    }

    /// A line for each setting that is valid but probably a mistake.
    pub fn warnings(&self, now: Timestamp) -> Vec<String> {
        let unreadable = self.settings.discovered().into_iter().flat_map(|local| &local.unreadable);
        let mut warnings: Vec<_> =
            unreadable.map(|file| format!("discovery could not read {file}")).collect();
        let included = self.settings.encryption.iter().flat_map(|encryption| &encryption.include);
        let named =
            included.chain(self.settings.identity_files()).chain(&self.settings.etcd_binary);
        let missing = named.filter(|path| !path.exists());
        warnings.extend(missing.map(|path| format!("{} does not exist", path.display())));
        for (name, job) in &self.settings.jobs {
            if let Some(reach) = job.reach(now).filter(|_| job.has_short_history(now)) {
                let (schedule, keep, reach) =
                    (&job.schedule, job.deepest_keep(), text::duration(reach));
                warnings.push(format!("job {name}: with schedule \"{schedule}\" and {keep}, history would span as little as {reach}"));
            }
            if let Some((_, Some(problem))) =
                job.options.metadata_file.as_deref().map(read_metadata_file)
            {
                warnings.push(format!("job {name}: {problem}"));
            }
        }
        warnings.extend(self.store_warnings());
        warnings
    }
}
