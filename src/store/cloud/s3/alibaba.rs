//! Finds the credentials for Alibaba OSS.

use std::path::Path;

use anyhow::{anyhow, ensure};
use http::Request;
use jiff::Timestamp;
use object_store::client::HttpRequestBody;
use serde::Deserialize;

use super::chain::Named;
use super::temporary::{self, Grant, ask};
use super::{Login, Settings};
use crate::store::cloud::client::{is_true, server_variable, variable};
use crate::store::cloud::http::{Http, Secrets};
use crate::sys::{text, text_file};

/// The names that Alibaba's SDKs read, and those of its OSS tools.
const KEY_VARIABLES: [[&str; 3]; 2] = [
    [
        "ALIBABA_CLOUD_ACCESS_KEY_ID",
        "ALIBABA_CLOUD_ACCESS_KEY_SECRET",
        "ALIBABA_CLOUD_SECURITY_TOKEN",
    ],
    ["OSS_ACCESS_KEY_ID", "OSS_ACCESS_KEY_SECRET", "OSS_SESSION_TOKEN"],
];
const OIDC_VARIABLES: [&str; 3] =
    ["ALIBABA_CLOUD_ROLE_ARN", "ALIBABA_CLOUD_OIDC_PROVIDER_ARN", "ALIBABA_CLOUD_OIDC_TOKEN_FILE"];
const STS: &str = "https://sts.aliyuncs.com";
const METADATA: &str = "http://100.100.100.200";

pub fn credentials(settings: &Settings, http: &Http) -> anyhow::Result<Named> {
    if let Login::Keys(keys) = &settings.login {
        return Ok((temporary::configured(keys)?, "access_key".to_owned()));
    }
    for names in KEY_VARIABLES {
        if let Some(keys) = temporary::from_environment(names)? {
            return Ok((keys, names[0].to_owned()));
        }
    }
    let http = http.clone();
    if let [Some(role), Some(provider), Some(file)] = OIDC_VARIABLES.map(variable) {
        let sts = server_variable("ALIBABA_CLOUD_STS_ENDPOINT")?.unwrap_or(STS.to_owned());
        let name = format!("the role {role}, assumed with the token in {file}");
        let identity = PodIdentity { sts, role, provider, file };
        return Ok((temporary::renewed(move || identity.clone().assume(http.clone())), name));
    }
    ensure!(
        !is_true("ALIBABA_CLOUD_ECS_METADATA_DISABLED"),
        "found no credentials; set access_key and secret_key"
    );
    let service = server_variable("ALIBABA_CLOUD_ECS_METADATA_ENDPOINT")?;
    let service = service.unwrap_or(METADATA.to_owned());
    let keys = temporary::renewed(move || instance_role(http.clone(), service.clone()));
    Ok((keys, "the instance's role".to_owned()))
}

#[derive(Clone)]
struct PodIdentity {
    sts: String,
    role: String,
    provider: String,
    file: String,
}

impl PodIdentity {
    async fn assume(self, http: Http) -> anyhow::Result<Grant> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Answer {
            credentials: Grant,
        }

        let token = text_file::read(Path::new(&self.file))
            .map_err(|error| anyhow!("cannot read {}: {error}", self.file))?;
        let address = format!(
            "{}/?Action=AssumeRoleWithOIDC&Format=JSON&Version=2015-04-01&Timestamp={}",
            self.sts,
            text::time(Timestamp::now()).replace(':', "%3A"),
        );
        let fields = [
            ("RoleArn", self.role.as_str()),
            ("OIDCProviderArn", &self.provider),
            ("OIDCToken", token.trim()),
            ("RoleSessionName", env!("CARGO_PKG_NAME")),
        ];
        let mut request = temporary::form(&address, &fields)?;
        request.extensions_mut().insert(Secrets(vec![token.trim().to_owned()]));
        let answer: Answer = temporary::parse(&ask(&http, request).await?, "the token service")?;
        Ok(answer.credentials)
    }
}

async fn instance_role(http: Http, service: String) -> anyhow::Result<Grant> {
    let session = Request::put(format!("{service}/latest/api/token"))
        .header("x-aliyun-ecs-metadata-token-ttl-seconds", "60");
    let session = ask(&http, session.body(HttpRequestBody::empty())?).await?;
    let get = |role: &str| {
        Request::get(format!("{service}/latest/meta-data/ram/security-credentials/{role}"))
            .header("x-aliyun-ecs-metadata-token", session.trim_ascii())
            .body(HttpRequestBody::empty())
    };
    let role = ask(&http, get("")?).await?;
    let grant = ask(&http, get(String::from_utf8_lossy(&role).trim())?).await?;
    temporary::parse(&grant, "the instance metadata service")
}
