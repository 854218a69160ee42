//! Finds the credentials for Azure.

use anyhow::{anyhow, ensure};
use object_store::azure::{AzureAccessKey, MicrosoftAzureBuilder, split_sas};
use secrecy::ExposeSecret;

use super::Login;
use crate::store::cloud::Word;
use crate::store::cloud::client::{address_variable, server_variable, variable};
use crate::store::cloud::signed::header;

type Builder = MicrosoftAzureBuilder;

pub fn with_login(builder: Builder, login: &Login) -> anyhow::Result<(Builder, String)> {
    Ok((configure(builder, login)?, describe(login)))
}

/// Where the credentials come from, in the order of [`with_environment`].
fn describe(login: &Login) -> String {
    let is_set = |name: &&str| variable(name).is_some();
    match login {
        Login::AccountKey(_) => "account_key".to_owned(),
        Login::SasToken(_) => "sas_token".to_owned(),
        Login::ServicePrincipal { client_id, .. } => {
            format!("the service principal {}", client_id.0)
        }
        Login::ManagedIdentity { client_id } => format!("the managed identity {}", client_id.0),
        Login::Chain => {
            let has_principal = ["AZURE_TENANT_ID", "AZURE_CLIENT_ID"].iter().all(is_set);
            let keys =
                ["AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_SAS_TOKEN"];
            let proofs = ["AZURE_FEDERATED_TOKEN_FILE", "AZURE_CLIENT_SECRET"];
            let mut names = keys.into_iter().chain(proofs.into_iter().filter(|_| has_principal));
            names.find(is_set).unwrap_or("the machine's managed identity").to_owned()
        }
    }
}

fn configure(mut builder: Builder, login: &Login) -> anyhow::Result<Builder> {
    match login {
        Login::AccountKey(key) => return with_key(builder, key.read()?.expose_secret()),
        Login::SasToken(token) => return with_sas(builder, token.read()?.expose_secret()),
        _ => {}
    }
    if let Some(host) = server_variable("AZURE_AUTHORITY_HOST")? {
        builder = builder.with_authority_host(host);
    }
    if let Some(endpoint) = address_variable("IDENTITY_ENDPOINT")? {
        builder = builder.with_msi_endpoint(endpoint);
    }
    variable("IDENTITY_HEADER").as_deref().map(header).transpose()?;
    match login {
        Login::ServicePrincipal { tenant_id, client_id, client_secret } => Ok(builder
            .with_client_secret_authorization(
                &client_id.0,
                client_secret.read()?.expose_secret(),
                &tenant_id.0,
            )),
        Login::ManagedIdentity { client_id } => Ok(builder.with_client_id(&client_id.0)),
        _ => with_environment(builder),
    }
}

/// Adds the credentials in the environment. Without any, the machine's managed identity is used.
fn with_environment(mut builder: Builder) -> anyhow::Result<Builder> {
    if let Some(key) = variable("AZURE_STORAGE_KEY").or(variable("AZURE_STORAGE_ACCOUNT_KEY")) {
        return with_key(builder, &key);
    }
    if let Some(token) = variable("AZURE_STORAGE_SAS_TOKEN") {
        return with_sas(builder, &token);
    }
    if let Some(tenant) = variable("AZURE_TENANT_ID") {
        let Word(tenant) =
            tenant.parse().map_err(|problem| anyhow!("AZURE_TENANT_ID {problem}"))?;
        builder = builder.with_tenant_id(tenant);
    }
    if let Some(client) = variable("AZURE_CLIENT_ID") {
        builder = builder.with_client_id(client);
    }
    if let Some(secret) = variable("AZURE_CLIENT_SECRET") {
        builder = builder.with_client_secret(secret);
    }
    if let Some(file) = variable("AZURE_FEDERATED_TOKEN_FILE") {
        builder = builder.with_federated_token_file(file);
    }
    Ok(builder)
}

fn with_key(builder: Builder, key: &str) -> anyhow::Result<Builder> {
    ensure!(
        AzureAccessKey::try_new(key.trim()).is_ok(),
        "account_key is not base64; give the key alone, not a connection string"
    );
    Ok(builder.with_access_key(key.trim()))
}

fn with_sas(builder: Builder, token: &str) -> anyhow::Result<Builder> {
    let pairs = split_sas(token.trim()).unwrap_or_default();
    ensure!(
        pairs.iter().any(|(name, _)| name == "sig") && !token.contains("://"),
        "sas_token is not a shared access signature; give the part of its URL after the '?'"
    );
    Ok(builder.with_sas_authorization(pairs))
}
