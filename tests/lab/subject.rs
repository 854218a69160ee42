//! Each kind of store behind one face, for the tests that all of them must pass.

use std::any::Any;
use std::fs;
use std::io::{Seek, Write};

use http::request::Parts;

use super::azurite::{self, Azurite};
use super::garage::{self, Garage};
use super::{Action, Minio, Node, Proxy, gcs, minio, output_of, program};

/// The remote `lab:`, as a view of a store that does not go through the code under test.
pub struct Rclone(Vec<(String, String)>);

impl Rclone {
    pub fn new(settings: &[(&str, &str)]) -> Self {
        let named =
            |(key, value): &(&str, &str)| (format!("RCLONE_CONFIG_LAB_{key}"), (*value).to_owned());
        let no_file = ("RCLONE_CONFIG".to_owned(), "/dev/null".to_owned());
        Self(settings.iter().map(named).chain([no_file]).collect())
    }

    fn s3(port: u16, access_key: &str, secret_key: &str) -> Self {
        Self::new(&[
            ("TYPE", "s3"),
            ("PROVIDER", "Other"),
            ("ENDPOINT", &format!("http://127.0.0.1:{port}")),
            ("ACCESS_KEY_ID", access_key),
            ("SECRET_ACCESS_KEY", secret_key),
            ("NO_CHECK_BUCKET", "true"),
        ])
    }

    fn of_minio(minio: &Minio) -> Self {
        Self::s3(minio.port, minio::ACCESS_KEY, minio::SECRET_KEY)
    }

    fn of_folder(folder: &std::path::Path) -> Self {
        fs::create_dir(folder.join("backups")).unwrap();
        Self::new(&[("TYPE", "alias"), ("REMOTE", folder.to_str().unwrap())])
    }

    #[track_caller]
    pub fn run(&self, arguments: &[&str], input: &[u8]) -> Vec<u8> {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input).unwrap();
        stdin.rewind().unwrap();
        output_of(program("stores", "rclone").args(arguments).envs(self.0.clone()).stdin(stdin))
    }

    /// Every file in the bucket but the evidence record, sorted.
    pub fn keys(&self) -> Vec<String> {
        let lines = self.run(&["lsf", "-R", "--files-only", "lab:backups"], b"");
        let mut keys: Vec<_> = str::from_utf8(&lines).unwrap().lines().map(str::to_owned).collect();
        keys.retain(|key| !key.contains(".evidence/"));
        keys.sort();
        keys
    }

    pub fn get(&self, key: &str) -> Vec<u8> {
        self.run(&["cat", &format!("lab:backups/{key}")], b"")
    }

    pub fn put(&self, key: &str, bytes: &[u8]) {
        self.run(&["rcat", &format!("lab:backups/{key}")], bytes);
    }
}

/// A folder with what URLs, XML, shells and patterns would each take for something else.
pub const FOLDER: &str = "été 東京/a+b&c=%41 $(x) #?*";

pub struct Subject {
    /// The table of the store `offsite`, in [`FOLDER`] of the bucket `backups`.
    pub table: String,
    pub view: Rclone,
    /// In front of a store that is reached over HTTP.
    pub proxy: Option<Proxy>,
    is_behind_proxy: bool,
    _server: Box<dyn Any>,
}

impl Subject {
    fn new(table: &str, view: Rclone, proxy: Option<Proxy>, server: impl Any) -> Self {
        let table = format!("{table}folder = '{FOLDER}'\n");
        Self { table, view, proxy, is_behind_proxy: false, _server: Box::new(server) }
    }

    pub fn minio() -> Self {
        let minio = Minio::start();
        let proxy = Proxy::to(&minio);
        Self::new(&proxy.store(), Rclone::of_minio(&minio), Some(proxy), minio)
    }

    pub fn garage() -> Self {
        let garage = Garage::start();
        let proxy = Proxy::to_port(garage.port);
        let table = (proxy.store().replace(minio::ACCESS_KEY, garage::ACCESS_KEY))
            .replace(minio::SECRET_KEY, garage::SECRET_KEY);
        let view = Rclone::s3(garage.port, garage::ACCESS_KEY, garage::SECRET_KEY);
        Self::new(&table, view, Some(proxy), garage)
    }

    pub fn azurite() -> Self {
        let azurite = Azurite::start();
        let proxy = Proxy::to_port(azurite.port);
        let key = format!("account_key = '{}'\n", azurite::ACCOUNT_KEY);
        Self::new(
            &(azurite::store("offsite", &proxy.url) + &key),
            azurite.view(),
            Some(proxy),
            azurite,
        )
    }

    pub fn gcs() -> Self {
        let minio = Minio::start();
        minio.open_to_all();
        let proxy = Proxy::to(&minio);
        proxy.rule(gcs::rule);
        let key = format!("service_account = '{}'\n", gcs::service_account());
        Self::new(
            &(gcs::store("offsite", &proxy.url) + &key),
            Rclone::of_minio(&minio),
            Some(proxy),
            minio,
        )
    }

    /// Like OSS, it wants the bucket in the host name, and has no bulk delete.
    pub fn oss() -> Self {
        let minio = Minio::start();
        let proxy = Proxy::to(&minio);
        let is_refused = |request: &Parts| {
            request.uri.host() == Some(minio::DOMAIN)
                || request.uri.query().is_some_and(|query| query.starts_with("delete"))
                || (request.method == "PUT" && !request.headers.contains_key("content-md5"))
        };
        proxy.when(is_refused, || Action::error(403, "SecondLevelDomainForbidden"));
        let table = minio::store("offsite", "http://s3.test").replace("'s3'", "'oss'");
        let subject = Self::new(&table, Rclone::of_minio(&minio), Some(proxy), minio);
        Self { is_behind_proxy: true, ..subject }
    }

    pub fn dir() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let table =
            format!("[stores.offsite]\ntype = 'dir'\npath = '{}/backups'\n", dir.path().display());
        Self::new(&table, Rclone::of_folder(dir.path()), None, dir)
    }

    /// The example in the docs, word for word but for where rclone and its remote are.
    pub fn rclone() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let view = Rclone::of_folder(dir.path());
        let docs = fs::read_to_string(super::repository("docs/stores.md")).unwrap();
        let example = docs.split("```toml\n").find(|block| block.contains("\"rclone\"")).unwrap();
        let lines = example.lines().take_while(|line| !line.starts_with("env")).skip(1);
        let rclone = format!("'{}'", program("stores", "rclone").get_program().display());
        let programs = (lines.collect::<Vec<_>>().join("\n").replace("\"rclone\"", &rclone))
            .replace("remote:etcd", &format!("lab:backups/{FOLDER}"));
        let env: Vec<_> =
            view.0.iter().map(|(name, value)| format!("{name} = '{value}'")).collect();
        let table = format!("[stores.offsite]\n{programs}\nenv = {{ {} }}\n", env.join(", "));
        Self { table, ..Self::new("", view, None, dir) }
    }

    /// A machine that can reach the store. `config` is as for [`Node::new`].
    pub fn node(&self, name: &str, endpoint: &str, config: &str) -> Node {
        let mut node = Node::named(name, endpoint, config);
        // As an HTTP proxy the mock gets every request, so no name has to resolve.
        if let Some(proxy) = self.proxy.as_ref().filter(|_| self.is_behind_proxy) {
            node.set_env("HTTP_PROXY", &proxy.url);
        }
        node
    }
}
