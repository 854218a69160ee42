//! A stand-in for Google Cloud Storage, which has no emulator of its XML interface: a mock checks
//! the token, and a MinIO bucket that is open to all does the rest.

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::request::Parts;
use rcgen::{KeyPair, SigningKey};

use super::Action;

static KEY: LazyLock<KeyPair> =
    LazyLock::new(|| KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap());

/// The JSON key of the one service account that the stand-in knows.
pub fn service_account() -> String {
    let key = serde_json::json!({
        "type": "service_account",
        "client_email": "backups@lab.test",
        "private_key_id": "1",
        "private_key": KEY.serialize_pem(),
    });
    key.to_string()
}

/// A `[stores.<name>]` table without its credentials.
pub fn store(name: &str, server: &str) -> String {
    format!("[stores.{name}]\ntype = 'gcs'\nbucket = 'backups'\nendpoint = '{server}'\n")
}

pub fn bearer(request: &Parts) -> Option<&str> {
    request.headers.get("authorization")?.to_str().ok()?.strip_prefix("Bearer ")
}

/// Lets in only tokens that the service account has signed.
pub fn rule(request: &Parts) -> Action {
    let is_signed = |(claims, signature): (&str, &str)| {
        BASE64_URL_SAFE_NO_PAD.encode(KEY.sign(claims.as_bytes()).unwrap()) == signature
    };
    if bearer(request).and_then(|token| token.rsplit_once('.')).is_some_and(is_signed) {
        Action::Amend(|request, _| anonymous_with_short_pages(request))
    } else {
        Action::error(401, "AuthenticationRequired")
    }
}

pub fn anonymous_with_short_pages(request: &mut Parts) {
    for name in ["authorization", "x-amz-security-token", "x-amz-content-sha256"] {
        request.headers.remove(name);
    }
    if request.uri.query().is_some_and(|query| query.contains("delimiter")) {
        request.uri = format!("{}&max-keys=2", request.uri).parse().unwrap();
    }
}
