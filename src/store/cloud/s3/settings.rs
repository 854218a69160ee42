//! What an S3 bucket has beyond the options of every cloud.

use serde::Serialize;
use url::Url;

use crate::store::cloud::listing::ARCHIVE_CLASSES;
use crate::store::cloud::{Options, Provider, Region, Word};
use crate::sys::Secret;

#[derive(Debug, Clone)]
pub struct Settings {
    pub region: Option<Region>,
    pub login: Login,
    pub addressing: Addressing,
    pub storage_class: Option<Word>,
    /// Server-side encryption, unless it is the bucket's default.
    pub encryption: Option<Encryption>,
    pub checksum: Checksum,
}

#[derive(Debug, Clone)]
pub enum Login {
    Keys(Keys),
    /// A profile in `~/.aws`.
    Profile(String),
    /// The provider's default search for credentials.
    Chain,
}

#[derive(Debug, Clone)]
pub struct Keys {
    pub access_key: Secret,
    pub secret_key: Secret,
    pub session_token: Option<Secret>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Addressing {
    Auto,
    Path,
    Virtual,
}

#[derive(Debug, Clone)]
pub enum Encryption {
    S3,
    Kms {
        key_id: Option<String>,
    },
    /// 32 bytes, in base64.
    Customer {
        key: Secret,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Checksum {
    /// The signature's SHA-256, and an MD5 too once the server has refused an upload without it.
    Auto,
    Md5,
    Sha256,
    Crc64Nvme,
}

impl Settings {
    /// Whether the bucket goes into the host name.
    pub(super) fn is_virtual_hosted(&self, options: &Options) -> bool {
        let prefers_it = |host: &str| {
            matches!(options.provider, Provider::Oss(_))
                || host.ends_with(".amazonaws.com")
                || host.ends_with(".aliyuncs.com")
        };
        let suits_endpoint =
            options.endpoint.as_ref().is_none_or(|url| url.domain().is_some_and(prefers_it));
        match self.addressing {
            Addressing::Path => false,
            Addressing::Virtual => true,
            // A dot in the bucket's name would not match the provider's wildcard certificate.
            Addressing::Auto => suits_endpoint && !options.bucket.0.contains('.'),
        }
    }

    /// The endpoint as `object_store` wants it: with the bucket in it, if that is the style.
    pub fn base_url(&self, options: &Options) -> Result<Option<Url>, String> {
        let Some(mut url) = options.endpoint.clone() else { return Ok(None) };
        if self.is_virtual_hosted(options) {
            let domain = url
                .domain()
                .ok_or("\"virtual\" needs a host name in `endpoint`, not an IP address")?;
            let host = format!("{}.{domain}", options.bucket);
            url.set_host(Some(&host))
                .map_err(|error| format!("{host} is not a host name: {error}"))?;
        }
        Ok(Some(url))
    }

    pub fn secrets(&self) -> Vec<(&'static str, &Secret)> {
        let mut secrets = Vec::new();
        if let Login::Keys(keys) = &self.login {
            secrets.extend([("access_key", &keys.access_key), ("secret_key", &keys.secret_key)]);
            secrets.extend(keys.session_token.iter().map(|token| ("session_token", token)));
        }
        if let Some(Encryption::Customer { key }) = &self.encryption {
            secrets.push(("sse_customer_key", key));
        }
        secrets
    }
}

impl Region {
    /// The OSS server of this region, which Alibaba writes both with and without `oss-`.
    pub fn oss_endpoint(&self) -> String {
        format!("https://oss-{}.aliyuncs.com", self.0.trim_start_matches("oss-"))
    }
}

impl Word {
    /// Whether an object of this storage class must be retrieved from an archive to be read.
    pub fn is_archive_class(&self) -> bool {
        ARCHIVE_CLASSES.contains(&self.0.as_str())
    }
}
