//! Finds the credentials and the region for S3, in the order of AWS's own tools.

use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredentialProvider};

use super::profile::{Profile, Profiles};
use super::{DEFAULT_REGION, Login, Settings, aws_host, grants, temporary};
use crate::store::cloud::client::{self, address_variable, is_true, server_variable, variable};
use crate::store::cloud::http::Http;
use crate::store::cloud::{Options, Region};

/// The longest chain of roles, since profiles may name each other in a loop.
const MAX_ROLES: usize = 5;
const KEY_VARIABLES: [&str; 3] =
    ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
/// A profile with one of these needs a person to log in, which a daemon cannot wait for.
const INTERACTIVE: [&str; 3] = ["sso_session", "sso_start_url", "login_session"];

/// Credentials, and where they come from.
pub type Named = (AwsCredentialProvider, String);

pub fn credentials(
    settings: &Settings,
    options: &Options,
    http: &Http,
) -> anyhow::Result<(Named, Option<Region>)> {
    let from_environment = variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION"));
    let region = match &settings.region {
        None => region(from_environment.as_ref(), "AWS_REGION")?,
        region => region.clone(),
    };
    let mut chain = Chain { options, http, region };
    let credentials = match &settings.login {
        Login::Keys(keys) => (temporary::configured(keys)?, "access_key".to_owned()),
        Login::Profile(name) => chain.profile(&Profiles::read()?, name, MAX_ROLES)?,
        Login::Chain => chain.first_found()?,
    };
    Ok((credentials, chain.region))
}

fn region(text: Option<&String>, source: &str) -> anyhow::Result<Option<Region>> {
    text.map(|text| text.parse().map_err(|problem| anyhow!("{source}: {problem}"))).transpose()
}

struct Chain<'a> {
    options: &'a Options,
    http: &'a Http,
    region: Option<Region>,
}

type Found = anyhow::Result<Named>;

impl Chain<'_> {
    fn first_found(&mut self) -> Found {
        let chosen = variable("AWS_PROFILE").or_else(|| variable("AWS_DEFAULT_PROFILE"));
        let profiles = Profiles::read();
        // The profile gives the region, wherever the credentials come from. Another server has
        // regions of its own.
        let name = chosen.as_deref().unwrap_or("default");
        if self.region.is_none()
            && self.options.endpoint.is_none()
            && let Some(profile) = profiles.as_ref().ok().and_then(|all| all.named(name).ok())
        {
            self.region = region(profile.get("region"), &format!("profile {name}"))?;
        }
        if let Some(keys) = from_environment()? {
            return Ok(keys);
        }
        if let [Some(file), Some(role)] =
            ["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"].map(variable)
        {
            return self.web_identity(&file, &role, variable("AWS_ROLE_SESSION_NAME").as_ref());
        }
        let profiles = profiles?;
        match chosen {
            Some(name) => self.profile(&profiles, &name, MAX_ROLES),
            None if profiles.named("default").is_ok_and(has_credentials) => {
                self.profile(&profiles, "default", MAX_ROLES)
            }
            None => self.machine(),
        }
    }

    fn profile(&mut self, profiles: &Profiles, name: &str, roles_left: usize) -> Found {
        let profile = profiles.named(name)?;
        if self.region.is_none() {
            self.region = region(profile.get("region"), &format!("profile {name}"))?;
        }
        let Some(role) = profile.get("role_arn") else { return self.own_keys(profile, name) };
        let session = profile.get("role_session_name");
        let (source, origin) =
            match (profile.get("web_identity_token_file"), profile.get("source_profile")) {
                (Some(file), _) => return self.web_identity(file, role, session),
                (_, Some(source)) if source == name => self.own_keys(profile, name)?,
                (_, Some(source)) => {
                    let left = roles_left.checked_sub(1).context("source_profile forms a loop")?;
                    self.profile(profiles, source, left)?
                }
                _ => match profile.get("credential_source").map(String::as_str) {
                    Some("Ec2InstanceMetadata" | "EcsContainer") => self.machine()?,
                    Some("Environment") => from_environment()?
                        .with_context(|| format!("profile {name} needs AWS_ACCESS_KEY_ID"))?,
                    _ => bail!("profile {name} has role_arn, and so needs source_profile"),
                },
            };
        let identity = format!("the role {role}, assumed with {origin}");
        let role = grants::Role {
            arn: role.clone(),
            session: session.map_or(env!("CARGO_PKG_NAME"), String::as_str).to_owned(),
            external_id: profile.get("external_id").cloned(),
            region: self.region_name().to_owned(),
            sts: self.sts()?,
            source,
        };
        let http = self.http.clone();
        Ok((temporary::renewed(move || role.clone().assume(http.clone())), identity))
    }

    fn own_keys(&self, profile: &Profile, name: &str) -> Found {
        let names = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];
        if let [Some(id), Some(secret), token] = names.map(|key| profile.get(key)) {
            let keys = temporary::fixed(id, secret, token.map(String::as_str));
            return Ok((keys, format!("the keys of profile {name}")));
        }
        let line = profile.get("credential_process").with_context(|| {
            match INTERACTIVE.iter().find(|key| profile.contains_key(**key)) {
                Some(key) => format!(
                    "profile {name} has {key}, but SSO is not supported, nor any login by hand; \
                     set another `profile`, or set AWS_CONFIG_FILE=/dev/null to use the machine's role"
                ),
                None => format!("profile {name} has no keys, role_arn or credential_process"),
            }
        })?;
        let (program, timeout) = (grants::program(line)?, self.options.timeout);
        let keys = temporary::renewed(move || grants::from_program(program.clone(), timeout));
        Ok((keys, format!("the credential_process of profile {name}")))
    }

    fn web_identity(&self, file: &str, role: &str, session: Option<&String>) -> Found {
        let session = session.map_or(env!("CARGO_PKG_NAME"), String::as_str);
        let identity = format!("the role {role}, assumed with the token in {file}");
        self.by_object_store(
            &identity,
            [
                (Key::WebIdentityTokenFile, file.to_owned()),
                (Key::RoleArn, role.to_owned()),
                (Key::RoleSessionName, session.to_owned()),
                (Key::StsEndpoint, self.sts()?),
            ],
        )
    }

    /// The role of the container, or else of the instance.
    fn machine(&self) -> Found {
        const CONTAINER: &str = "the container's role";
        if let Some(path) = variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") {
            let is_path = path.starts_with('/') && path.parse::<http::Uri>().is_ok();
            ensure!(is_path, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI is not a path");
            return self.by_object_store(CONTAINER, [(Key::ContainerCredentialsRelativeUri, path)]);
        }
        if let Some(address) = address_variable("AWS_CONTAINER_CREDENTIALS_FULL_URI")? {
            let http = self.http.clone();
            let keys =
                temporary::renewed(move || grants::from_agent(address.clone(), http.clone()));
            return Ok((keys, CONTAINER.to_owned()));
        }
        ensure!(
            !is_true("AWS_EC2_METADATA_DISABLED"),
            "found no credentials; set access_key and secret_key"
        );
        let mode = variable("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE");
        let ipv6 = mode.filter(|mode| mode.eq_ignore_ascii_case("ipv6"));
        let endpoint = server_variable("AWS_EC2_METADATA_SERVICE_ENDPOINT")?
            .or(server_variable("AWS_METADATA_ENDPOINT")?)
            .or(ipv6.map(|_| "http://[fd00:ec2::254]".to_owned()));
        self.by_object_store("the instance's role", endpoint.map(|it| (Key::MetadataEndpoint, it)))
    }

    /// One of `object_store`'s credential providers, which only a whole client gives out.
    fn by_object_store(
        &self,
        identity: &str,
        keys: impl IntoIterator<Item = (Key, String)>,
    ) -> Found {
        let builder = AmazonS3Builder::new()
            .with_bucket_name(self.options.bucket.to_string())
            .with_retry(client::login_retry(self.options))
            .with_http_connector(self.http.clone());
        let builder =
            keys.into_iter().fold(builder, |all, (key, value)| all.with_config(key, value));
        Ok((Arc::clone(builder.build()?.credentials()), identity.to_owned()))
    }

    fn region_name(&self) -> &str {
        self.region.as_ref().map_or(DEFAULT_REGION, |region| &region.0)
    }

    fn sts(&self) -> anyhow::Result<String> {
        let usual = format!("https://{}", aws_host("sts", self.region_name()));
        Ok(server_variable("AWS_ENDPOINT_URL_STS")?.unwrap_or(usual))
    }
}

fn from_environment() -> anyhow::Result<Option<Named>> {
    Ok(temporary::from_environment(KEY_VARIABLES)?.map(|keys| (keys, KEY_VARIABLES[0].to_owned())))
}

/// Whether AWS's own tools would stop at this profile, and not go on to the machine's role.
fn has_credentials(profile: &Profile) -> bool {
    let keys = ["aws_access_key_id", "role_arn", "credential_process"];
    keys.iter().chain(&INTERACTIVE).any(|key| profile.contains_key(*key))
}
