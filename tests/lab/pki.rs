//! A private CA, with a server's certificate and a client's.

use std::fs;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tempfile::TempDir;
use tokio_rustls::TlsAcceptor;

pub struct Pki(TempDir);

impl Pki {
    pub fn new() -> Self {
        let pki = Self(tempfile::tempdir().unwrap());
        let ca = CertifiedIssuer::self_signed(ca_params(), KeyPair::generate().unwrap()).unwrap();
        fs::write(pki.file("ca.crt"), ca.pem()).unwrap();
        fs::write(pki.file("ca.key"), ca.key().serialize_pem()).unwrap();
        for name in ["server", "client"] {
            let key = KeyPair::generate().unwrap().serialize_pem();
            fs::write(pki.file(&format!("{name}.crt")), pki.certify(name, &key)).unwrap();
            fs::write(pki.file(&format!("{name}.key")), key).unwrap();
        }
        pki
    }

    /// A certificate for a private key, both in PEM.
    pub fn certify(&self, name: &str, key: &str) -> String {
        let ca_key = KeyPair::from_pem(&fs::read_to_string(self.file("ca.key")).unwrap()).unwrap();
        let (ca, key) = (Issuer::new(ca_params(), ca_key), KeyPair::from_pem(key).unwrap());
        params(name, IsCa::ExplicitNoCa).signed_by(&key, &ca).unwrap().pem()
    }

    /// Replaces a certificate with one for these names and usages.
    pub fn reissue(&self, name: &str, hosts: &[&str], usages: &[ExtendedKeyUsagePurpose]) {
        let key = |name: &str| {
            KeyPair::from_pem(&fs::read_to_string(self.file(&format!("{name}.key"))).unwrap())
                .unwrap()
        };
        let mut params =
            CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>())
                .unwrap();
        params.extended_key_usages = usages.to_vec();
        let certificate =
            params.signed_by(&key(name), &Issuer::new(ca_params(), key("ca"))).unwrap();
        fs::write(self.file(&format!("{name}.crt")), certificate.pem()).unwrap();
    }

    /// Runs `openssl` in this folder, for certificates that rcgen will not make.
    pub fn openssl(&self, arguments: &str) {
        super::output_of(
            super::program("openssl", "openssl")
                .current_dir(self.0.path())
                .args(arguments.split(' ')),
        );
    }

    pub fn file(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// For a mock that speaks TLS with the server's certificate.
    pub fn acceptor(&self) -> TlsAcceptor {
        let certificate = CertificateDer::from_pem_file(self.file("server.crt")).unwrap();
        let key = PrivateKeyDer::from_pem_file(self.file("server.key")).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = rustls::ServerConfig::builder_with_provider(provider);
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        Arc::new(config.with_single_cert(vec![certificate], key).unwrap()).into()
    }

    /// The keys of `[etcd]` for mutual TLS.
    pub fn client_keys(&self) -> String {
        let [ca, cert, key] = ["ca.crt", "client.crt", "client.key"].map(|name| self.file(name));
        format!("ca_file = '{ca}'\ncert_file = '{cert}'\nkey_file = '{key}'\n")
    }
}

fn params(name: &str, is_ca: IsCa) -> CertificateParams {
    let mut params = CertificateParams::new(["localhost", "127.0.0.1"].map(String::from)).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = is_ca;
    params
}

fn ca_params() -> CertificateParams {
    params("ca", IsCa::Ca(BasicConstraints::Unconstrained))
}
