//! A ledger of the bucket. Every change passes through it, one at a time, so it sees each state
//! that the bucket is ever in, which polling would not.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;
use std::sync::Mutex;

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

use super::config::{CLONE, CLONE_NODE, CLUSTER_JOB, KEEP, NODES, series_of, series_of_node};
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
    /// For each timeline and time at which a segment began, the times at which one ended.
    segments: BTreeMap<String, BTreeSet<String>>,
    snapshots: BTreeMap<String, Identity>,
    /// By their snapshots' names.
    manifests: BTreeSet<String>,
    ever_stored: BTreeSet<Identity>,
    /// The open multipart uploads that have a part, by their IDs.
    uploads: BTreeMap<String, Upload>,
    uploaded_in_parts: usize,
    /// What each snapshot's last manifest said.
    announced: BTreeMap<String, i64>,
    /// The name and revision of every snapshot that the cluster has stored, in that order.
    revisions: Vec<(String, i64)>,
    /// A clone's snapshots are in these two, and in none of the above.
    cloned: BTreeSet<String>,
    ever_cloned: BTreeSet<Identity>,
    /// An operator is deleting them.
    is_clone_condemned: bool,
    /// The deletes in the series that both write: the cluster's, and all clones'.
    shared_prunes: [usize; 2],
    /// What a clone and the cluster did to each other's backups.
    trespasses: Vec<String>,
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
        if let [timeline, _, _, from, until] = key.split('-').collect::<Vec<_>>()[..]
            && key.contains(".seg")
        {
            self.segments.entry(format!("{timeline}-{from}")).or_default().insert(until.to_owned());
        }
        let manifest = subject_of_manifest(key);
        let series = series_of(manifest.unwrap_or(key));
        let before = self.count(series);
        match (change_of(request), manifest) {
            (Some(Change::PutSnapshot), _) => {
                self.uploaded_in_parts += usize::from(joined.is_some());
                let identity = Identity::of(key, joined.as_ref().unwrap_or(request.body()));
                self.ever_stored.insert(identity.clone());
                if self.cloned.remove(key) {
                    self.trespasses.push(format!("the cluster overwrote the clone's {key}"));
                }
                self.revisions.extend(self.announced.get(key).map(|at| (key.to_owned(), *at)));
                self.snapshots.insert(key.to_owned(), identity);
            }
            (Some(Change::DeleteSnapshot), _) => {
                let was_there = self.snapshots.remove(key).is_some();
                self.shared_prunes[0] += usize::from(was_there && key.starts_with(CLUSTER_JOB));
                if self.cloned.remove(key) && !self.is_clone_condemned {
                    self.trespasses.push(format!("the cluster deleted the clone's {key}"));
                }
            }
            (Some(Change::PutManifest), Some(name)) => {
                let manifest: serde_json::Value = serde_json::from_slice(request.body()).unwrap();
                self.announced.insert(name.to_owned(), manifest["revision"].as_i64().unwrap());
                self.manifests.insert(name.to_owned());
            }
            (None, Some(name)) => drop(self.manifests.remove(name)),
            _ => {}
        }
        if self.count(series) < before.min(KEEP) {
            self.offences.push(format!("without {key}, the bucket's series is below its keep"));
        }
    }

    fn apply_for_clone(&mut self, request: &Request<Bytes>) {
        let (key, is_delete) = (key_of(request), request.method() == Method::DELETE);
        let name = subject_of_manifest(key).unwrap_or(key);
        // A clone records no change log, so all of that is the cluster's.
        if self.snapshots.contains_key(name) || (is_delete && key.starts_with(".changelog/")) {
            self.trespasses
                .push(format!("the clone sent {} for the cluster's {key}", request.method()));
        }
        match change_of(request) {
            Some(Change::PutSnapshot) => {
                self.cloned.insert(key.to_owned());
                self.ever_cloned.insert(Identity::of(key, request.body()));
            }
            Some(Change::DeleteSnapshot) => {
                let was_there = self.cloned.remove(key);
                self.shared_prunes[1] += usize::from(was_there && key.starts_with(CLUSTER_JOB));
                self.snapshots.remove(key);
            }
            None if is_delete => drop(self.manifests.remove(name)),
            _ => {}
        }
    }
}

/// A batch of deletions as single ones, or else the request itself.
fn one_by_one(request: &Request<Bytes>) -> Vec<Request<Bytes>> {
    if request.uri().query() != Some("delete") {
        return vec![request.clone()];
    }
    let delete = |rest: &str| {
        let target = format!("{}/{}", request.uri().path(), rest.split_once('<').unwrap().0);
        Request::delete(target).body(Bytes::new()).unwrap()
    };
    String::from_utf8_lossy(request.body()).split("<Key>").skip(1).map(delete).collect()
}

impl Bucket {
    /// How many segments were written that begin where a shorter one did.
    pub fn merges(&self) -> usize {
        let segments = &self.ledger.lock().unwrap().segments;
        segments.values().map(|ends| ends.len() - 1).sum()
    }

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
        let changes = one_by_one(&request);
        let is_foreign = |change: &&Request<Bytes>| {
            !self.may_change(node, key_of(change)) && !self.is_condemned(key_of(change))
        };
        for change in changes.iter().filter(is_foreign) {
            let who = NODES.get(node).unwrap_or(&"the clone");
            let offence = format!("{who} touched the foreign {}", change.uri());
            self.ledger.lock().unwrap().offences.push(offence);
        }
        let _alone = self.changing.lock().await;
        let response = self.send(request).await?;
        if response.status().is_success() {
            let apply = if node == CLONE { Ledger::apply_for_clone } else { Ledger::apply };
            for change in &changes {
                apply(&mut self.ledger.lock().unwrap(), change);
            }
        }
        Ok(response)
    }

    /// Another node's snapshots are as foreign as the planted files.
    fn may_change(&self, node: usize, key: &str) -> bool {
        let name = subject_of_manifest(key).unwrap_or(key);
        !self.foreign.contains(key)
            && (name.starts_with('.')
                || node == CLONE
                || series_of_node(node).contains(&series_of(name).to_owned()))
    }

    fn is_condemned(&self, key: &str) -> bool {
        let name = subject_of_manifest(key).unwrap_or(key);
        self.ledger.lock().unwrap().is_clone_condemned && name.contains(CLONE_NODE)
    }

    /// Lets the cluster's nodes delete the clone's snapshots while `delete` runs.
    pub fn condemn_the_clone<T>(&self, delete: impl FnOnce() -> T) -> T {
        self.ledger.lock().unwrap().is_clone_condemned = true;
        let result = delete();
        self.ledger.lock().unwrap().is_clone_condemned = false;
        result
    }

    /// How many of its own snapshots the cluster has deleted from the series that a clone shares, and
    /// how many the clones have.
    pub fn shared_prunes(&self) -> [usize; 2] {
        self.ledger.lock().unwrap().shared_prunes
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

    /// The snapshots of `series` that were ever stored with at least this revision, oldest first.
    pub fn stored_since(&self, series: &str, revision: i64) -> Vec<String> {
        let ledger = self.ledger.lock().unwrap();
        let since = ledger
            .revisions
            .iter()
            .filter(|(name, at)| series_of(name) == series && *at >= revision);
        since.map(|(name, _)| name.clone()).collect()
    }

    /// A series whose retention may not yet have come to every snapshot from before `revision`.
    pub fn series_not_renewed_since(&self, revision: i64) -> Option<String> {
        let mut all = (0..NODES.len()).flat_map(series_of_node);
        all.find(|series| self.stored_since(series, revision).len() <= KEEP)
    }

    /// Among the snapshots that the cluster has ever stored.
    pub fn highest_revision(&self, within: impl RangeBounds<i64>) -> i64 {
        let ledger = self.ledger.lock().unwrap();
        ledger.revisions.iter().map(|(_, at)| *at).filter(|at| within.contains(at)).max().unwrap()
    }

    /// The clone's snapshots that are in the bucket now.
    pub fn of_the_clone(&self) -> BTreeSet<String> {
        self.ledger.lock().unwrap().cloned.clone()
    }

    pub fn ever_cloned(&self) -> BTreeSet<Identity> {
        self.ledger.lock().unwrap().ever_cloned.clone()
    }

    pub fn trespasses(&self) -> Vec<String> {
        self.ledger.lock().unwrap().trespasses.clone()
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
