//! One HTTP request to a server that a test started.

use std::sync::Arc;

use http_body_util::BodyExt;
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use object_store::client::HttpRequest;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::RUNTIME;

/// The body of the answer, if that is a success.
pub fn send(request: HttpRequest, ca_file: Option<&str>) -> Option<Vec<u8>> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(
        ca_file.map(|path| CertificateDer::from_pem_file(path).unwrap()),
    );
    let tls = rustls::ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ));
    let tls = tls
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let connector =
        HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
    RUNTIME.block_on(async {
        let response =
            Client::builder(TokioExecutor::new()).build(connector).request(request).await.ok()?;
        let succeeded = response.status().is_success();
        let body = response.into_body().collect().await.ok()?.to_bytes();
        succeeded.then(|| body.to_vec())
    })
}
