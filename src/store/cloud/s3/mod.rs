//! S3, its clones, and Alibaba OSS, which differs in its credentials.

mod alibaba;
mod batch;
mod chain;
mod grants;
mod profile;
mod rules;
mod settings;
mod signer;
mod temporary;
mod versions;

use std::sync::Arc;

use anyhow::anyhow;
use object_store::aws::{self, AmazonS3Builder};

pub(super) use self::batch::BatchDelete;
pub use self::settings::{Addressing, Checksum, Encryption, Keys, Login, Settings};
use self::signer::SigV4;
use super::client::{self, Client};
use super::http::Http;
use super::listing::Dialect;
use super::signed::{Md5, Signed};
use super::{Options, Provider, Region};

const DEFAULT_REGION: &str = "us-east-1";

impl Settings {
    pub(super) fn client(&self, options: &Options) -> anyhow::Result<Client> {
        let http = Http::new(options, Vec::new())?;
        let is_oss = matches!(options.provider, Provider::Oss(_));
        let ((credentials, identity), region) = if is_oss {
            (alibaba::credentials(self, &http)?, self.region.clone())
        } else {
            chain::credentials(self, options, &http)?
        };
        let region = region.map_or(DEFAULT_REGION.to_owned(), |Region(region)| region);

        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(options.bucket.to_string())
            .with_region(&region)
            .with_virtual_hosted_style_request(self.is_virtual_hosted(options))
            .with_retry(client::no_retry());
        let (endpoint, bucket_url) = self.addresses(options, &region)?;
        builder = builder.with_endpoint(endpoint);
        builder = match self.checksum {
            Checksum::Auto | Checksum::Md5 => builder,
            Checksum::Sha256 => builder.with_checksum_algorithm(aws::Checksum::SHA256),
            Checksum::Crc64Nvme => builder.with_checksum_algorithm(aws::Checksum::CRC64NVME),
        };

        // OSS does not promise to compare a body with the SHA-256 in its signature.
        let always = is_oss || self.checksum == Checksum::Md5;
        let signer = SigV4::new(credentials.clone(), region, self, options)?;
        let md5 = if always { Md5::Always } else { Md5::OnceRefused };
        let signed = Signed::new(http, signer, md5, options);
        let builder = builder.with_credentials(credentials).with_skip_signature(true);
        let builder = builder.with_http_connector(signed.clone());
        let batches = BatchDelete::new(builder.clone().build()?);
        // Otherwise even one delete is a batch, which Alibaba OSS and GCS's S3 interface lack.
        let objects = builder.with_disable_bulk_delete(true).build()?;
        Ok(Client {
            objects: Arc::new(objects),
            signed,
            bucket_url,
            dialect: Dialect::S3,
            identity,
            batches: (!is_oss).then_some(batches),
        })
    }

    /// The endpoint as `object_store` wants it, and the bucket's own address.
    fn addresses(&self, options: &Options, region: &str) -> anyhow::Result<(String, String)> {
        let (bucket, is_virtual) = (&options.bucket, self.is_virtual_hosted(options));
        let endpoint = match self.base_url(options).map_err(|problem| anyhow!(problem))? {
            Some(url) => url.as_str().trim_end_matches('/').to_owned(),
            None if is_virtual => format!("https://{bucket}.{}", aws_host("s3", region)),
            None => format!("https://{}", aws_host("s3", region)),
        };
        let bucket_url =
            if is_virtual { format!("{endpoint}/") } else { format!("{endpoint}/{bucket}") };
        Ok((endpoint, bucket_url))
    }
}

/// The host of an AWS service. China and the sovereign clouds have domains of their own.
fn aws_host(service: &str, region: &str) -> String {
    let partitions = [
        ("cn-", "amazonaws.com.cn"),
        ("eusc-", "amazonaws.eu"),
        ("us-iso-", "c2s.ic.gov"),
        ("us-isob-", "sc2s.sgov.gov"),
        ("us-isof-", "csp.hci.ic.gov"),
        ("eu-isoe-", "cloud.adc-e.uk"),
    ];
    let partition = partitions.into_iter().find(|(prefix, _)| region.starts_with(prefix));
    format!("{service}.{region}.{}", partition.map_or("amazonaws.com", |(_, domain)| domain))
}
