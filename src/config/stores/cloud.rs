//! The stores of type `s3`, `oss`, `azure` and `gcs`.

use std::time::Duration;

use super::{Error, Section};
use crate::store::cloud::azure::{self, Login};
use crate::store::cloud::{Options, Provider, gcs, parse_endpoint};

pub fn s3(section: &Section<'_>, timeout: Duration) -> Result<Options, Error> {
    let options = shared(section, Provider::S3(super::s3::read(section)?), "bucket", timeout)?;
    addressable(section, options)
}

pub fn oss(section: &Section<'_>, timeout: Duration) -> Result<Options, Error> {
    let settings = super::s3::read(section)?;
    let usual = settings.region.as_ref().map(|region| parse_endpoint(&region.oss_endpoint()));
    let mut options = shared(section, Provider::Oss(settings), "bucket", timeout)?;
    if options.endpoint.is_none() {
        let missing = || Err("is required, such as \"cn-hangzhou\", unless endpoint is set".into());
        let usual = usual.unwrap_or_else(missing);
        options.endpoint = Some(usual.map_err(|problem| section.error("region", problem))?);
    }
    addressable(section, options)
}

pub fn azure(section: &Section<'_>, timeout: Duration) -> Result<Options, Error> {
    let account = section.required("account", Section::parsed)?;
    let settings = azure::Settings { account, login: azure_login(section)? };
    shared(section, Provider::Azure(settings), "container", timeout)
}

pub fn gcs(section: &Section<'_>, timeout: Duration) -> Result<Options, Error> {
    let settings = gcs::Settings { service_account: section.secret("service_account")? };
    shared(section, Provider::Gcs(settings), "bucket", timeout)
}

fn shared(
    section: &Section<'_>,
    provider: Provider,
    bucket_key: &str,
    timeout: Duration,
) -> Result<Options, Error> {
    Ok(Options {
        provider,
        bucket: section.required(bucket_key, Section::parsed)?,
        folder: section.parsed("folder")?.unwrap_or_default(),
        endpoint: section.with("endpoint", parse_endpoint)?,
        ca_file: section.path("ca_file")?,
        skip_tls_verify: section.flag("skip_tls_verify")?.unwrap_or(false),
        timeout,
    })
}

fn addressable(section: &Section<'_>, options: Options) -> Result<Options, Error> {
    if let Some(s3) = options.provider.s3() {
        s3.base_url(&options).map_err(|problem| section.error("addressing", problem))?;
    }
    Ok(options)
}

fn azure_login(section: &Section<'_>) -> Result<Login, Error> {
    let principal = section.pair(
        ("client_secret", section.secret("client_secret")?),
        ("tenant_id", section.parsed("tenant_id")?),
    )?;
    let identity = match (section.parsed("client_id")?, principal) {
        (Some(client_id), Some((client_secret, tenant_id))) => {
            Some(Login::ServicePrincipal { tenant_id, client_id, client_secret })
        }
        (Some(client_id), None) => Some(Login::ManagedIdentity { client_id }),
        (None, Some(_)) => return Err(section.error("client_secret", "needs client_id too")),
        (None, None) => None,
    };
    let logins = [
        ("account_key", section.secret("account_key")?.map(Login::AccountKey)),
        ("sas_token", section.secret("sas_token")?.map(Login::SasToken)),
        ("client_id", identity),
    ];
    Ok(section.one_of(logins)?.unwrap_or(Login::Chain))
}
