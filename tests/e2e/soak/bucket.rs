//! A ledger of the bucket. Every change passes through it, one at a time, so it sees each state
//! that the bucket is ever in, which polling would not.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

use super::config::{KEEP, NODES, series_of, series_of_node};
use super::restorer::Identity;
use super::trap::Change;
use crate::lab::Minio;

pub struct Bucket {
    port: u16,
    client: Client<HttpConnector, Full<Bytes>>,
    foreign: BTreeSet<String>,
    changing: tokio::sync::Mutex<()>,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    snapshots: BTreeMap<String, Identity>,
    /// By their snapshots' names.
    manifests: BTreeSet<String>,
    ever_stored: BTreeSet<Identity>,
    /// The open multipart uploads that have a part, by their IDs.
    uploads: BTreeMap<String, Upload>,
    uploaded_in_parts: usize,
    offences: Vec<String>,
}

#[derive(Default)]
struct Upload {
    key: String,
    parts: BTreeMap<u32, Bytes>,
}

fn parameter<'a>(request: &'a Request<Bytes>, name: &str) -> Option<&'a str> {
    let mut pairs = request.uri().query()?.split('&').filter_map(|pair| pair.split_once('='));
    pairs.find(|(key, _)| *key == name).map(|(_, value)| value)
}

fn key_of(request: &Request<Bytes>) -> &str {
    request.uri().path().trim_start_matches("/backups").trim_start_matches('/')
}

fn subject_of_manifest(key: &str) -> Option<&str> {
    key.strip_prefix(".manifests/")?.strip_suffix(".json")
}

pub fn change_of(request: &Request<Bytes>) -> Option<Change> {
    let key = key_of(request);
    match (request.method().as_str(), key.starts_with('.'), parameter(request, "uploadId")) {
        ("PUT", false, None) | ("POST", false, Some(_)) => Some(Change::PutSnapshot),
        ("PUT", false, Some(_)) => Some(Change::PutPart),
        ("PUT", true, _) => subject_of_manifest(key).map(|_| Change::PutManifest),
        ("DELETE", false, None) => Some(Change::DeleteSnapshot),
        _ => None,
    }
}

impl Ledger {
    /// A snapshot without its manifest is of no use to `latest`, so it does not count.
    fn count(&self, series: &str) -> usize {
        let names = self.snapshots.keys().filter(|name| series_of(name) == series);
        names.filter(|name| self.manifests.contains(*name)).count()
    }

    /// Follows a multipart upload. Returns its bytes if this request ends it.
    fn apply_to_upload(&mut self, request: &Request<Bytes>) -> Option<Bytes> {
        let id = parameter(request, "uploadId")?;
        let Some(number) = parameter(request, "partNumber") else {
            return Some(
                self.uploads.remove(id)?.parts.into_values().collect::<Vec<_>>().concat().into(),
            );
        };
        let upload = self.uploads.entry(id.to_owned()).or_default();
        key_of(request).clone_into(&mut upload.key);
        upload.parts.insert(number.parse().unwrap(), request.body().clone());
        None
    }

    fn apply(&mut self, request: &Request<Bytes>) {
        let joined = self.apply_to_upload(request);
        let key = key_of(request);
        let manifest = subject_of_manifest(key);
        let series = series_of(manifest.unwrap_or(key));
        let before = self.count(series);
        match (change_of(request), manifest) {
            (Some(Change::PutSnapshot), _) => {
                self.uploaded_in_parts += usize::from(joined.is_some());
                let identity = Identity::of(key, joined.as_ref().unwrap_or(request.body()));
                self.ever_stored.insert(identity.clone());
                self.snapshots.insert(key.to_owned(), identity);
            }
            (Some(Change::DeleteSnapshot), _) => drop(self.snapshots.remove(key)),
            (Some(Change::PutManifest), Some(name)) => drop(self.manifests.insert(name.to_owned())),
            (None, Some(name)) => drop(self.manifests.remove(name)),
            _ => {}
        }
        if self.count(series) < before.min(KEEP) {
            self.offences.push(format!("without {key}, the bucket's series is below its keep"));
        }
    }
}

impl Bucket {
    pub fn new(minio: &Minio, foreign: BTreeSet<String>) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self {
            port: minio.port,
            client: Client::builder(TokioExecutor::new()).build(connector),
            foreign,
            changing: tokio::sync::Mutex::default(),
            ledger: Mutex::default(),
        }
    }

    pub async fn forward(
        &self,
        node: usize,
        request: Request<Bytes>,
    ) -> anyhow::Result<Response<Bytes>> {
        if [Method::GET, Method::HEAD].contains(request.method()) {
            return self.send(request).await;
        }
        if !self.may_change(node, key_of(&request)) {
            let offence = format!("{} touched the foreign {}", NODES[node], request.uri());
            self.ledger.lock().unwrap().offences.push(offence);
        }
        let _alone = self.changing.lock().await;
        let response = self.send(request.clone()).await?;
        if response.status().is_success() {
            self.ledger.lock().unwrap().apply(&request);
        }
        Ok(response)
    }

    /// Another node's snapshots are as foreign as the planted files.
    fn may_change(&self, node: usize, key: &str) -> bool {
        let name = subject_of_manifest(key).unwrap_or(key);
        !self.foreign.contains(key)
            && (name.starts_with('.') || series_of_node(node).contains(&series_of(name).to_owned()))
    }

    async fn send(&self, mut request: Request<Bytes>) -> anyhow::Result<Response<Bytes>> {
        // The Host header stays, since it is signed.
        *request.uri_mut() = format!("http://127.0.0.1:{}{}", self.port, request.uri()).parse()?;
        let (head, body) = self.client.request(request.map(Full::new)).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    }

    pub fn assert_no_offence(&self) {
        let offences = self.ledger.lock().unwrap().offences.clone();
        assert!(offences.is_empty(), "{offences:?}");
    }

    /// One that has yet to reach its keep.
    pub fn short_series(&self) -> Option<String> {
        let ledger = self.ledger.lock().unwrap();
        (0..NODES.len()).flat_map(series_of_node).find(|series| ledger.count(series) < KEEP)
    }

    /// A manifest without its snapshot, or the other way round, in a series that `node` looks after.
    pub fn unpaired(&self, node: usize) -> Option<String> {
        let ledger = self.ledger.lock().unwrap();
        let snapshots: BTreeSet<_> = ledger.snapshots.keys().cloned().collect();
        let mut unpaired = snapshots.symmetric_difference(&ledger.manifests);
        unpaired.find(|name| self.may_change(node, name)).cloned()
    }

    /// A snapshot of `node` whose parts are neither completed nor aborted.
    pub fn unfinished(&self, node: usize) -> Option<String> {
        let ledger = self.ledger.lock().unwrap();
        let mut keys = ledger.uploads.values().map(|upload| &upload.key);
        keys.find(|key| self.may_change(node, key)).cloned()
    }

    pub fn uploaded_in_parts(&self) -> usize {
        self.ledger.lock().unwrap().uploaded_in_parts
    }

    /// Whether it holds this snapshot, or a later one of its series.
    pub fn has_caught_up_with(&self, name: &str) -> bool {
        let ledger = self.ledger.lock().unwrap();
        ledger.snapshots.keys().any(|other| series_of(other) == series_of(name) && **other >= *name)
    }

    pub fn has_stored(&self, snapshot: &Identity) -> bool {
        self.ledger.lock().unwrap().ever_stored.contains(snapshot)
    }

    pub fn ever_stored(&self) -> BTreeSet<Identity> {
        self.ledger.lock().unwrap().ever_stored.clone()
    }

    /// What was concluded from the ledger holds only if it is true to the bucket.
    pub fn assert_it_matches(&self, minio: &Minio) {
        self.assert_no_offence();
        let mut stored = minio.snapshots();
        stored.retain(|key| !self.foreign.contains(key));
        let stored: Vec<_> = stored.iter().map(|key| Identity::of(key, &minio.get(key))).collect();
        let noted: Vec<_> = self.ledger.lock().unwrap().snapshots.values().cloned().collect();
        assert_eq!(stored, noted);
    }
}
