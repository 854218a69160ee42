//! Sets up `object_store`'s client.

use std::time::Duration;

use anyhow::{anyhow, ensure};
use http::HeaderValue;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{BackoffConfig, RetryConfig};
use secrecy::ExposeSecret;

use super::http::Http;
use super::options::{Options, Region};

/// For a hiccup. An outage is the daemon's to wait out, without holding up other work.
const RETRIES: usize = 3;

/// Only credentials come from the environment. Where a store is must not depend on whose shell a
/// command runs in.
const CHAIN: [(&str, Key); 11] = [
    ("AWS_ACCESS_KEY_ID", Key::AccessKeyId),
    ("AWS_SECRET_ACCESS_KEY", Key::SecretAccessKey),
    ("AWS_SESSION_TOKEN", Key::Token),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", Key::WebIdentityTokenFile),
    ("AWS_ROLE_ARN", Key::RoleArn),
    ("AWS_ROLE_SESSION_NAME", Key::RoleSessionName),
    ("AWS_ENDPOINT_URL_STS", Key::StsEndpoint),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", Key::ContainerCredentialsRelativeUri),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", Key::ContainerCredentialsFullUri),
    ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", Key::ContainerAuthorizationTokenFile),
    ("AWS_METADATA_ENDPOINT", Key::MetadataEndpoint),
];

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn build(options: &Options) -> anyhow::Result<AmazonS3> {
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(options.bucket.to_string())
        .with_virtual_hosted_style_request(options.is_virtual_hosted())
        // Alibaba OSS and GCS's S3 interface lack the bulk call.
        .with_disable_bulk_delete(true)
        .with_retry(RetryConfig {
            backoff: BackoffConfig {
                max_backoff: Duration::from_secs(1),
                ..BackoffConfig::default()
            },
            max_retries: RETRIES,
            // A request that stalled has used this up, and is not sent again.
            retry_timeout: options.timeout,
        });
    if let Some(url) = options.base_url().map_err(|problem| anyhow!(problem))? {
        builder = builder.with_endpoint(url.as_str().trim_end_matches('/'));
    }
    if let Some(Region(region)) = region(options)? {
        builder = builder.with_region(region);
    }
    builder = with_credentials(builder, options)?;

    let secrets = [Key::AccessKeyId, Key::SecretAccessKey, Key::Token];
    let secrets: Vec<_> = secrets.iter().filter_map(|key| builder.get_config_value(key)).collect();
    // object_store panics on a key that cannot go in a header.
    ensure!(
        secrets.iter().all(|secret| HeaderValue::from_str(secret).is_ok()),
        "a key holds a line break or another control character"
    );
    Ok(builder.with_http_connector(Http::new(options, secrets)?).build()?)
}

fn region(options: &Options) -> anyhow::Result<Option<Region>> {
    match (&options.region, variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION"))) {
        (None, Some(name)) => {
            Ok(Some(name.parse().map_err(|problem| anyhow!("AWS_REGION: {problem}"))?))
        }
        (region, _) => Ok(region.clone()),
    }
}

fn with_credentials(
    mut builder: AmazonS3Builder,
    options: &Options,
) -> anyhow::Result<AmazonS3Builder> {
    if let Some(keys) = &options.keys {
        return Ok(builder
            .with_access_key_id(keys.access_key.read()?.expose_secret().trim())
            .with_secret_access_key(keys.secret_key.read()?.expose_secret()));
    }
    for (name, key) in CHAIN {
        if let Some(value) = variable(name) {
            builder = builder.with_config(key, value);
        }
    }
    if let Some(endpoint) = variable("AWS_EC2_METADATA_SERVICE_ENDPOINT") {
        builder = builder.with_metadata_endpoint(endpoint.trim_end_matches('/'));
    }
    let is_set = |key| builder.get_config_value(&key).is_some();
    let needs_no_instance = is_set(Key::AccessKeyId)
        || is_set(Key::ContainerCredentialsRelativeUri)
        || (is_set(Key::WebIdentityTokenFile) && is_set(Key::RoleArn))
        || (is_set(Key::ContainerCredentialsFullUri)
            && is_set(Key::ContainerAuthorizationTokenFile));
    let disabled = variable("AWS_EC2_METADATA_DISABLED")
        .is_some_and(|value| value.eq_ignore_ascii_case("true"));
    ensure!(needs_no_instance || !disabled, "found no credentials; set access_key and secret_key");
    Ok(builder)
}
