//! A real MinIO, and a view of its bucket that does not go through the code under test.

use std::fs;

use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::HttpRequestBody;
use tempfile::TempDir;

use super::{Pki, Process, free_port, program, wait_for, wait_until};

pub const ACCESS_KEY: &str = "dummy-access-key";
pub const SECRET_KEY: &str = "dummy-secret-key";
/// Buckets are also served as `<bucket>.s3.test`.
pub const DOMAIN: &str = "s3.test";
/// The one key of its built-in key service.
pub const KMS_KEY: &str = "lab-key";

/// A bucket's Object Lock configuration.
pub const LOCK_FOR_A_DAY: &str = "<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled><Rule><DefaultRetention>\
    <Mode>COMPLIANCE</Mode><Days>1</Days></DefaultRetention></Rule></ObjectLockConfiguration>";

pub struct Minio {
    pub url: String,
    pub port: u16,
    ca_file: Option<String>,
    _process: Process,
    _dir: TempDir,
}

/// A `[stores.<name>]` table for the bucket behind `endpoint`. More keys may follow it.
pub fn store(name: &str, endpoint: &str) -> String {
    format!(
        "[stores.{name}]\ntype = 's3'\nbucket = 'backups'\nendpoint = '{endpoint}'\n\
         access_key = '{ACCESS_KEY}'\nsecret_key = '{SECRET_KEY}'\n"
    )
}

fn md5_of(body: &str) -> String {
    let md5 = <md5::Md5 as md5::Digest>::digest(body);
    base64::Engine::encode(&base64::prelude::BASE64_STANDARD, md5)
}

impl Minio {
    pub fn start() -> Self {
        Self::launch(None)
    }

    pub fn with_tls(pki: &Pki) -> Self {
        Self::launch(Some(pki))
    }

    fn launch(pki: Option<&Pki>) -> Self {
        let (dir, port) = (tempfile::tempdir().unwrap(), free_port());
        let certs = dir.path().join("certs");
        fs::create_dir(&certs).unwrap();
        if let Some(pki) = pki {
            fs::copy(pki.file("server.crt"), certs.join("public.crt")).unwrap();
            fs::copy(pki.file("server.key"), certs.join("private.key")).unwrap();
        }
        let mut command = program("minio", "minio");
        command
            .args(["server", "--quiet", "--address", &format!("127.0.0.1:{port}"), "--certs-dir"])
            .args([certs, dir.path().join("data")])
            .envs([
                ("MINIO_ROOT_USER", ACCESS_KEY),
                ("MINIO_ROOT_PASSWORD", SECRET_KEY),
                ("MINIO_DOMAIN", DOMAIN),
            ])
            .envs(
                ["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"]
                    .map(|name| (name, "off")),
            )
            .env("MINIO_KMS_SECRET_KEY", format!("{KMS_KEY}:{}=", "A".repeat(43)))
            .env("HOME", dir.path());
        let minio = Self {
            url: format!("{}://127.0.0.1:{port}", if pki.is_some() { "https" } else { "http" }),
            port,
            ca_file: pki.map(|pki| pki.file("ca.crt")),
            _process: Process::spawn(&mut command, dir.path().join("minio.log")),
            _dir: dir,
        };
        wait_until("MinIO to serve", || minio.request("PUT", "", Vec::new()).is_some());
        minio
    }

    /// The store `offsite`, straight to this server.
    pub fn store(&self) -> String {
        store("offsite", &self.url)
    }

    fn request(&self, method: &str, path: &str, body: Vec<u8>) -> Option<Vec<u8>> {
        self.call(method, &format!("/backups{path}"), &[], body)
    }

    /// The body of the answer, if that is a success. A request to `/` goes to its token service.
    pub fn call(
        &self,
        method: &str,
        target: &str,
        headers: &[(&str, &str)],
        body: Vec<u8>,
    ) -> Option<Vec<u8>> {
        let keys =
            AwsCredential { key_id: ACCESS_KEY.into(), secret_key: SECRET_KEY.into(), token: None };
        self.send(&keys, (method, target), headers, body)
    }

    /// Like [`Self::call`], with keys from [`Self::keys_with_policy`].
    pub fn call_as(
        &self,
        keys: &[String; 3],
        method: &str,
        target: &str,
        body: &str,
    ) -> Option<Vec<u8>> {
        let [key_id, secret_key, token] = keys.clone();
        let keys = AwsCredential { key_id, secret_key, token: Some(token) };
        self.send(&keys, (method, target), &[("content-md5", &md5_of(body))], body.into())
    }

    fn send(
        &self,
        keys: &AwsCredential,
        (method, target): (&str, &str),
        headers: &[(&str, &str)],
        body: Vec<u8>,
    ) -> Option<Vec<u8>> {
        let mut request = (headers.iter())
            .fold(http::Request::builder(), |request, (name, value)| request.header(*name, *value))
            .method(method)
            .uri(format!("{}{target}", self.url))
            .header("content-length", body.len())
            .body(HttpRequestBody::from(body))
            .unwrap();
        let service = if target == "/" { "sts" } else { "s3" };
        AwsAuthorizer::new(keys, service, "us-east-1").try_authorize(&mut request, None).unwrap();

        super::http::send(request, self.ca_file.as_deref())
    }

    /// Sets something of a bucket or an object.
    pub fn put_xml(&self, target: &str, xml: &str) {
        self.call("PUT", target, &[("content-md5", &md5_of(xml))], xml.into()).unwrap();
    }

    /// Lets anyone use the bucket, so that a mock can check the credentials in its place.
    pub fn open_to_all(&self) {
        let policy = r#"{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Principal": "*",
            "Action": "s3:*", "Resource": ["arn:aws:s3:::backups", "arn:aws:s3:::backups/*"]}]}"#;
        wait_for("MinIO to take a policy", || self.request("PUT", "?policy=", policy.into()));
    }

    /// An access key, its secret and a session token. The token service starts after the rest.
    pub fn temporary_keys(&self) -> [String; 3] {
        self.assume_role("")
    }

    /// Temporary keys that may do only what the IAM `policy` allows.
    pub fn keys_with_policy(&self, policy: &str) -> [String; 3] {
        let policy = policy.split_whitespace().collect::<String>();
        let policy: String = url::form_urlencoded::byte_serialize(policy.as_bytes()).collect();
        self.assume_role(&format!("&Policy={policy}"))
    }

    fn assume_role(&self, more: &str) -> [String; 3] {
        let form = [("content-type", "application/x-www-form-urlencoded")];
        let grant = wait_for("MinIO's token service", || {
            self.call(
                "POST",
                "/",
                &form,
                format!("Action=AssumeRole&Version=2011-06-15{more}").into(),
            )
        });
        let grant = String::from_utf8(grant).unwrap();
        ["<AccessKeyId>", "<SecretAccessKey>", "<SessionToken>"]
            .map(|tag| grant.split_once(tag).unwrap().1.split_once('<').unwrap().0.to_owned())
    }

    pub fn get(&self, key: &str) -> Vec<u8> {
        self.request("GET", &format!("/{key}"), Vec::new()).unwrap()
    }

    pub fn put(&self, key: &str, bytes: &[u8]) {
        self.request("PUT", &format!("/{key}"), bytes.to_vec()).unwrap();
    }

    /// Flips one bit of an object.
    pub fn damage(&self, key: &str) {
        let mut bytes = self.get(key);
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        self.put(key, &bytes);
    }

    pub fn delete(&self, key: &str) {
        self.request("DELETE", &format!("/{key}"), Vec::new()).unwrap();
    }

    fn keys_in(&self, query: &str) -> Vec<String> {
        let xml = String::from_utf8(self.request("GET", query, Vec::new()).unwrap()).unwrap();
        xml.split("<Key>").skip(1).map(|rest| rest.split_once('<').unwrap().0.to_owned()).collect()
    }

    /// Every object but the evidence record, which only grows.
    pub fn keys(&self) -> Vec<String> {
        self.all_keys().into_iter().filter(|key| !key.contains(".evidence/")).collect()
    }

    pub fn all_keys(&self) -> Vec<String> {
        let mut keys = self.keys_in("?list-type=2");
        // A full page has 1,000.
        while let Some(last) = keys.last().filter(|_| keys.len().is_multiple_of(1000)) {
            let page =
                self.keys_in(&format!("?list-type=2&start-after={}", last.replace('/', "%2F")));
            if page.is_empty() {
                break;
            }
            keys.extend(page);
        }
        keys
    }

    pub fn snapshots(&self) -> Vec<String> {
        self.keys().into_iter().filter(|key| !key.starts_with('.') && !key.contains("/.")).collect()
    }

    pub fn open_multipart_uploads(&self) -> Vec<String> {
        self.keys_in("?uploads=")
    }
}
