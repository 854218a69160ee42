//! The ways to get temporary keys: from a role, from a program, and from a container's agent.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow};
use object_store::aws::AwsCredentialProvider;
use object_store::client::HttpRequestBody;
use tokio::io::AsyncReadExt;

use super::signer;
use super::temporary::{self, Grant};
use crate::store::cloud::client::variable;
use crate::store::cloud::http::{Http, Secrets};
use crate::store::cloud::page;
use crate::store::cloud::signed::header;
use crate::sys::net::Proxies;
use crate::sys::program::Program;
use crate::sys::{text, text_file};

const MAX_OUTPUT: u64 = 1 << 20;
/// What a `credential_process` gets of our environment, beside the proxies.
const SETTINGS: [&str; 7] = [
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_CA_BUNDLE",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

#[derive(Clone)]
pub struct Role {
    pub arn: String,
    pub session: String,
    pub external_id: Option<String>,
    pub region: String,
    pub sts: String,
    /// The credentials that may assume the role.
    pub source: AwsCredentialProvider,
}

impl Role {
    pub async fn assume(self, http: Http) -> anyhow::Result<Grant> {
        let mut fields = vec![
            ("Action", "AssumeRole"),
            ("Version", "2011-06-15"),
            ("RoleArn", &self.arn),
            ("RoleSessionName", &self.session),
        ];
        fields.extend(self.external_id.as_deref().map(|id| ("ExternalId", id)));
        let mut request = temporary::form(&format!("{}/", self.sts), &fields)?;
        let keys = self.source.get_credential().await?;
        let secrets = signer::sign(&mut request, &keys, "sts", &self.region).await?;
        request.extensions_mut().insert(secrets);

        let answer = temporary::ask(&http, request).await?;
        let answer = String::from_utf8_lossy(&answer);
        let field = |name| {
            page::element(&answer, name)
                .with_context(|| format!("the token service gave no {name}"))
        };
        Ok(Grant {
            access_key_id: field("AccessKeyId")?.to_owned(),
            secret_access_key: field("SecretAccessKey")?.to_owned(),
            session_token: Some(field("SessionToken")?.to_owned()),
            expiration: Some(field("Expiration")?.parse()?),
        })
    }
}

/// Parses `credential_process` as AWS's tools do: split as by a shell, but run without one.
pub fn program(line: &str) -> anyhow::Result<Program> {
    let words = shlex::split(line).context("credential_process has an unclosed quote")?;
    Program::new(words, Path::new("/")).map_err(|problem| anyhow!("credential_process {problem}"))
}

pub async fn from_program(program: Program, timeout: Duration) -> anyhow::Result<Grant> {
    // It must reach AWS as we would. Keys in the environment stay with us.
    let settings = SETTINGS.into_iter().filter_map(|name| Some((name.to_owned(), variable(name)?)));
    let variables = Proxies::from_env().into_variables().into_iter().chain(settings);
    let mut running = program.start(variables, Stdio::null(), Stdio::piped())?;
    let mut output = Vec::new();
    let run = async {
        if let Some(stdout) = running.stdout() {
            stdout.take(MAX_OUTPUT).read_to_end(&mut output).await?;
        }
        anyhow::Ok(running.finish().await?)
    };
    match tokio::time::timeout(timeout, run).await {
        Ok(result) => result.and_then(|()| temporary::parse(&output, program.name())),
        Err(_) => {
            Err(running.failure(&format!("did not finish in {}", text::duration(timeout))).into())
        }
    }
}

/// The keys from a container's agent at `address`. Its token is read anew, since that is rotated.
pub async fn from_agent(address: String, http: Http) -> anyhow::Result<Grant> {
    let token = match variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE") {
        Some(file) => {
            Some(text_file::read(Path::new(&file)).with_context(|| format!("cannot read {file}"))?)
        }
        None => variable("AWS_CONTAINER_AUTHORIZATION_TOKEN"),
    };
    let mut request = http::Request::get(address).body(HttpRequestBody::empty())?;
    if let Some(token) = token.as_deref().map(str::trim) {
        request.headers_mut().insert(http::header::AUTHORIZATION, header(token)?);
        request.extensions_mut().insert(Secrets(vec![token.to_owned()]));
    }
    temporary::parse(&temporary::ask(&http, request).await?, "the container's agent")
}
