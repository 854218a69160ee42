//! What each provider calls the rights that a store needs, and where to grant them.

use std::fmt;

use crate::store::Options;
use crate::store::cloud::Provider;

/// A permission that a store's credentials may need.
#[derive(Clone, Copy)]
pub enum Right {
    Put,
    Get,
    List,
    Delete,
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.pick(["put", "get", "list", "delete"]))
    }
}

impl Right {
    fn pick(self, names: [&'static str; 4]) -> &'static str {
        names[self as usize]
    }

    /// The next step after the store has refused this.
    pub fn grant(self, options: &Options) -> String {
        let Some(cloud) = options.cloud() else {
            return "check the folder's owner and mode; an NFS server may map root to nobody"
                .into();
        };
        match cloud.provider {
            Provider::S3(_) => format!(
                "check the keys, and grant them s3:{}",
                self.pick(["PutObject", "GetObject", "ListBucket", "DeleteObject"])
            ),
            Provider::Oss(_) => format!(
                "check the keys, and grant them oss:{}",
                self.pick(["PutObject", "GetObject", "ListObjects", "DeleteObject"])
            ),
            Provider::Gcs(_) => format!(
                "check the service account, and grant it storage.objects.{}",
                self.pick(["create", "get", "list", "delete"])
            ),
            Provider::Azure(_) => format!(
                "check the credentials: a SAS token needs the permission `{}`, and an identity the \
                 role Storage Blob Data Contributor",
                self.pick(["w", "r", "l", "d"])
            ),
        }
    }
}

/// The next step after a store has refused an upload in parts, but taken a small one.
pub fn for_multipart(options: &Options) -> &'static str {
    match options.cloud().map(|cloud| &cloud.provider) {
        Some(Provider::Gcs(_)) => "grant storage.multipartUploads.create and .abort",
        Some(Provider::Azure(_)) => "a SAS token needs the permission `w`, and not only `c`",
        _ => "if the bucket uses KMS, grant kms:Decrypt on its key; otherwise check its policy",
    }
}
