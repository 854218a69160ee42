//! The files that a store's settings name, and settings that are valid but unwise.

use url::Url;

use crate::config::{Config, Error};
use crate::store::Options;
use crate::store::cloud::Word;
use crate::store::cloud::s3::Encryption;
use crate::sys::pem;

impl Config {
    pub(in crate::config) fn check_store_files(&self) -> Result<(), Error> {
        for (name, remote) in &self.settings.stores {
            let (name, options) = (name.to_string(), &remote.options);
            let certificates = options.ca_file().map(pem::certificates);
            self.check(&["stores", &name, "ca_file"], certificates)?;
            for (key, secret) in options.secrets() {
                self.check(&["stores", &name, &format!("{key}_file")], Some(secret.read()))?;
            }
            if let Options::Command(command) = options {
                for (variable, value) in &command.env {
                    self.check(&["stores", &name, "env_file", variable], Some(value.read()))?;
                }
            }
        }
        Ok(())
    }

    pub(in crate::config) fn store_warnings(&self) -> impl Iterator<Item = String> {
        self.settings.stores.iter().flat_map(|(name, remote)| {
            warnings(&remote.options).into_iter().map(move |what| format!("store {name}: {what}"))
        })
    }
}

fn warnings(options: &Options) -> Vec<&'static str> {
    let Some(cloud) = options.cloud() else { return Vec::new() };
    let s3 = cloud.provider.s3();
    let is_plain = cloud.endpoint.as_ref().is_some_and(|url| url.scheme() == "http");
    let sends_key = s3.is_some_and(|s3| matches!(s3.encryption, Some(Encryption::Customer { .. })));
    let class = s3.and_then(|s3| s3.storage_class.as_ref());
    let mut warnings = Vec::new();
    if cloud.skip_tls_verify {
        warnings.push("skip_tls_verify lets an eavesdropper read the snapshots; prefer ca_file");
    }
    if is_plain && sends_key {
        warnings.push("sse_customer_key is sent unencrypted; use an https endpoint");
    }
    let bucket = cloud.bucket.to_string();
    let names_the_bucket = |url: &Url| {
        let host = url.host_str().unwrap_or_default();
        url.path().trim_end_matches('/').rsplit('/').next() == Some(&bucket)
            || host.starts_with(&format!("{bucket}.s3"))
            || host.starts_with(&format!("{bucket}.oss-"))
    };
    if cloud.endpoint.as_ref().is_some_and(names_the_bucket) {
        warnings.push(
            "`endpoint` seems to hold the bucket's name, so files may go to BUCKET/BUCKET/; \
             take it out, and put it at the start of `folder` if you have backups there",
        );
    }
    if class.is_some_and(Word::is_archive_class) {
        warnings.push("with this storage_class, a restore must wait hours for the snapshot");
    }
    warnings
}
