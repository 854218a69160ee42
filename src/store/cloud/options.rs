//! Where a bucket is, and how to reach it.

use std::path::PathBuf;
use std::time::Duration;

use url::Url;

use super::{Bucket, Prefix, azure, gcs, s3};
use crate::sys::Secret;

#[derive(Debug, Clone)]
pub struct Options {
    pub provider: Provider,
    /// The bucket, which Azure calls a container.
    pub bucket: Bucket,
    pub folder: Prefix,
    /// The server, unless it is the provider's own.
    pub endpoint: Option<Url>,
    pub ca_file: Option<PathBuf>,
    pub skip_tls_verify: bool,
    /// How long a request may make no progress.
    pub timeout: Duration,
}

#[derive(Debug, Clone)]
pub enum Provider {
    S3(s3::Settings),
    /// Alibaba OSS, through its S3 interface.
    Oss(s3::Settings),
    Azure(azure::Settings),
    Gcs(gcs::Settings),
}

impl Options {
    /// The endpoint without a final slash.
    pub fn server(&self) -> Option<&str> {
        self.endpoint.as_ref().map(|url| url.as_str().trim_end_matches('/'))
    }

    pub fn place(&self) -> String {
        let server = self.server().map_or_else(|| self.provider.scheme(), str::to_owned);
        format!("{server}/{}/{}", self.bucket, self.folder.join(""))
    }

    /// The URL of `key`, as the provider's own tools write it.
    pub fn location(&self, key: &str) -> String {
        match self.provider {
            Provider::Azure(_) => self.place() + key,
            _ => format!("{}/{}/{}", self.provider.scheme(), self.bucket, self.folder.join(key)),
        }
    }
}

impl Provider {
    /// What comes before `/bucket` in a URL.
    fn scheme(&self) -> String {
        match self {
            Self::S3(_) => "s3:/".to_owned(),
            Self::Oss(_) => "oss:/".to_owned(),
            Self::Azure(azure) => azure.default_server(),
            Self::Gcs(_) => "gs:/".to_owned(),
        }
    }

    pub fn s3(&self) -> Option<&s3::Settings> {
        match self {
            Self::S3(s3) | Self::Oss(s3) => Some(s3),
            Self::Azure(_) | Self::Gcs(_) => None,
        }
    }

    pub fn secrets(&self) -> Vec<(&'static str, &Secret)> {
        match self {
            Self::S3(s3) | Self::Oss(s3) => s3.secrets(),
            Self::Azure(azure) => azure.secret().into_iter().collect(),
            Self::Gcs(gcs) => {
                gcs.service_account.iter().map(|secret| ("service_account", secret)).collect()
            }
        }
    }
}
