//! S3, its clones, and Alibaba OSS, which differs in its credentials.

mod alibaba;
mod batch;
mod chain;
mod grants;
mod profile;
mod settings;
mod signer;
mod temporary;

use anyhow::anyhow;
use object_store::aws::{self, AmazonS3Builder};
use url::Url;

pub(super) use self::batch::BatchDelete;
pub use self::settings::{Addressing, Checksum, Encryption, Keys, Login, Settings};
use self::signer::SigV4;
use super::client::{self, Client};
use super::http::Http;
use super::signed::{Md5, Signed};
use super::{Options, Provider, Region};

const DEFAULT_REGION: &str = "us-east-1";

impl Settings {
    pub(super) fn client(&self, options: &Options) -> anyhow::Result<Client> {
        let http = Http::new(options, Vec::new())?;
        let is_oss = matches!(options.provider, Provider::Oss(_));
        let (credentials, region) = if is_oss {
            (alibaba::credentials(self, &http)?, self.region.clone())
        } else {
            chain::credentials(self, options, &http)?
        };
        let region = region.map_or(DEFAULT_REGION.to_owned(), |Region(region)| region);

        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(options.bucket.to_string())
            .with_region(&region)
            .with_virtual_hosted_style_request(self.is_virtual_hosted(options))
            .with_retry(client::retry(options));
        let endpoint = self.base_url(options).map_err(|problem| anyhow!(problem))?;
        let bucket_url = self.bucket_url(options, endpoint.as_ref(), &region);
        if let Some(url) = endpoint {
            builder = builder.with_endpoint(url.as_str().trim_end_matches('/'));
        }
        builder = match self.checksum {
            Checksum::Auto | Checksum::Md5 => builder,
            Checksum::Sha256 => builder.with_checksum_algorithm(aws::Checksum::SHA256),
            Checksum::Crc64Nvme => builder.with_checksum_algorithm(aws::Checksum::CRC64NVME),
        };

        // OSS does not promise to compare a body with the SHA-256 in its signature.
        let always = is_oss || self.checksum == Checksum::Md5;
        let signer = SigV4::new(credentials.clone(), region, self, options)?;
        let signed = Signed::new(http, signer, if always { Md5::Always } else { Md5::OnceRefused });
        let builder = builder.with_credentials(credentials).with_skip_signature(true);
        let builder = builder.with_http_connector(signed.clone());
        let batches = BatchDelete::new(builder.clone().build()?, bucket_url);
        // Otherwise even one delete is a batch, which Alibaba OSS and GCS's S3 interface lack.
        let objects = builder.with_disable_bulk_delete(true).build()?;
        Ok(Client { objects: Box::new(objects), signed, batches: (!is_oss).then_some(batches) })
    }

    /// The address that `object_store` derives from the same settings.
    fn bucket_url(&self, options: &Options, endpoint: Option<&Url>, region: &str) -> String {
        let (bucket, server) =
            (&options.bucket, endpoint.map(|url| url.as_str().trim_end_matches('/')));
        match (server, self.is_virtual_hosted(options)) {
            (Some(server), true) => format!("{server}/"),
            (Some(server), false) => format!("{server}/{bucket}"),
            (None, true) => format!("https://{bucket}.s3.{region}.amazonaws.com/"),
            (None, false) => format!("https://s3.{region}.amazonaws.com/{bucket}"),
        }
    }
}
