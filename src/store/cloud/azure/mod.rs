//! Azure Blob Storage.

mod chain;

use std::sync::Arc;

use async_trait::async_trait;
use object_store::azure::{
    AzureAuthorizer, AzureConfigKey, AzureCredential, AzureCredentialProvider,
    MicrosoftAzureBuilder,
};
use object_store::client::{HttpRequest, HttpRequestBody};
use object_store::path::Path;
use url::Url;

use super::client::{self, Client};
use super::fault::Advice;
use super::http::{Http, Secrets};
use super::listing::Dialect;
use super::signed::{Md5, Signed, Signer, header};
use super::{Options, Word};
use crate::store::Fault;
use crate::sys::Secret;

#[derive(Debug, Clone)]
pub struct Settings {
    pub account: Word,
    pub login: Login,
}

#[derive(Debug, Clone)]
pub enum Login {
    AccountKey(Secret),
    SasToken(Secret),
    ServicePrincipal {
        tenant_id: Word,
        client_id: Word,
        client_secret: Secret,
    },
    /// One of the machine's managed identities, for when it has several.
    ManagedIdentity {
        client_id: Word,
    },
    /// The environment, and then the machine's identity.
    Chain,
}

impl Settings {
    pub(super) fn default_server(&self) -> String {
        format!("https://{}.blob.core.windows.net", self.account.0)
    }

    pub(super) fn secret(&self) -> Option<(&'static str, &Secret)> {
        match &self.login {
            Login::AccountKey(key) => Some(("account_key", key)),
            Login::SasToken(token) => Some(("sas_token", token)),
            Login::ServicePrincipal { client_secret, .. } => Some(("client_secret", client_secret)),
            Login::ManagedIdentity { .. } | Login::Chain => None,
        }
    }

    fn server(&self, options: &Options) -> String {
        options.server().map_or_else(|| self.default_server(), str::to_owned)
    }

    pub(super) fn client(&self, options: &Options) -> anyhow::Result<Client> {
        let builder = MicrosoftAzureBuilder::new()
            .with_account(&self.account.0)
            .with_container_name(options.bucket.to_string())
            .with_endpoint(self.server(options))
            .with_retry(client::login_retry(options));
        let (builder, identity) = chain::with_login(builder, &self.login)?;
        let secret = builder.get_config_value(&AzureConfigKey::ClientSecret);
        let http = Http::new(options, secret.into_iter().collect())?;

        let finder = builder.clone().with_http_connector(http.clone()).build()?;
        let signer = Authorizer {
            account: self.account.clone(),
            credentials: Arc::clone(finder.credentials()),
            advice: Advice::of(&options.provider),
        };
        let signed = Signed::new(http, signer, Md5::Always, options);
        let objects = builder.with_skip_signature(true).with_http_connector(signed.clone());
        Ok(Client {
            objects: Arc::new(objects.with_retry(client::no_retry()).build()?),
            signed,
            bucket_url: format!("{}/{}", self.server(options), options.bucket),
            dialect: Dialect::Azure,
            identity,
            batches: None,
        })
    }

    /// Deletes one blob. `object_store` only sends batches, which hide why one was refused.
    pub(super) async fn delete(
        &self,
        options: &Options,
        signed: &Signed,
        path: &Path,
    ) -> Result<(), Fault> {
        let invalid = || Fault::other("the endpoint is not a valid address");
        let mut url = Url::parse(&self.server(options)).map_err(|_| invalid())?;
        url.path_segments_mut()
            .map_err(|()| invalid())?
            .push(&options.bucket.0)
            .extend(path.parts());
        let request = http::Request::delete(url.as_str()).body(HttpRequestBody::empty());

        let answer = signed.text(&request.map_err(|_| invalid())?).await;
        answer.map(drop).map_err(|failure| signed.fault(failure))
    }
}

struct Authorizer {
    account: Word,
    credentials: AzureCredentialProvider,
    advice: Advice,
}

#[async_trait]
impl Signer for Authorizer {
    async fn sign(&self, request: &mut HttpRequest) -> Result<Secrets, Fault> {
        let credential = self.credentials.get_credential().await;
        let credential = credential.map_err(|error| self.advice.without_credentials(&error))?;
        let secrets = match &*credential {
            AzureCredential::AccessKey(_) => Vec::new(),
            AzureCredential::BearerToken(token) => header(token).map(|_| vec![token.clone()])?,
            AzureCredential::SASToken(pairs) => {
                let signatures = pairs.iter().filter(|(name, _)| name == "sig");
                let in_url =
                    |sig: &str| url::form_urlencoded::byte_serialize(sig.as_bytes()).collect();
                signatures.flat_map(|(_, sig)| [sig.clone(), in_url(sig)]).collect()
            }
        };
        AzureAuthorizer::new(&credential, &self.account.0)
            .try_authorize(request)
            .map_err(|error| self.advice.explain(&error))?;
        Ok(Secrets(secrets))
    }
}
