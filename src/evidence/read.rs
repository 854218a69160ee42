//! Reads the part of the record that a period needs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;

use super::lookback::Lookback;
use super::{Entry, Evidence, FOLDER, File, FileName, Millis};
use crate::model::{Fingerprint, NodeName, SnapshotName, StoreName};
use crate::store::{self, Store};
use crate::sys::task::blocking;
use crate::sys::text;

const FILES_AT_ONCE: usize = 16;
/// A file that is dated further ahead of its store's clock shows a wrong clock.
const MAX_SKEW: Duration = Duration::from_mins(15);

/// The entries of a period, and those from before it that bear on it.
#[derive(Default)]
pub struct Excerpt {
    /// They call the stores as this machine does.
    pub entries: BTreeSet<Entry>,
    /// For each other node, when it sealed its last file.
    pub ends: BTreeMap<NodeName, Timestamp>,
    /// The files that are missing, unusable or misdated.
    pub flaws: Vec<String>,
    pub unlisted: Vec<store::Error>,
}

/// The stores that have each file.
type Holders<'a> = BTreeMap<FileName, Vec<&'a Store>>;

/// What each writer calls each of our stores. Another machine may have other names for them.
#[derive(Default)]
struct Aliases(BTreeMap<(Fingerprint, StoreName), Option<StoreName>>);

impl Evidence {
    /// Reads from `stores`. With `local`, that includes the entries that are not sealed yet.
    /// `listed` are the snapshots that the remote stores have now.
    pub async fn read(
        &self,
        stores: &[&Store],
        period: RangeInclusive<Timestamp>,
        listed: BTreeSet<SnapshotName>,
    ) -> Excerpt {
        let (mut excerpt, mut lookback) =
            (Excerpt::default(), Lookback::to(*period.start(), listed));
        // First, so that entries which are sealed meanwhile are not missed.
        let own = self.read_waiting(stores, &mut excerpt).await;
        excerpt.entries.iter().rev().for_each(|entry| _ = lookback.wants(entry));
        let holders = list(stores, &period, &mut excerpt).await;

        let (mut nodes, mut aliases) = (BTreeMap::new(), Aliases::default());
        let newest_first: Vec<_> =
            holders.iter().rev().filter(|(name, _)| name.since <= *period.end()).collect();
        for files in newest_first.chunks(FILES_AT_ONCE) {
            if lookback.is_done_at(files[0].0.until) {
                break;
            }
            aliases.learn(files).await;
            let reads: Vec<_> = files.iter().map(|(name, stores)| fetch(name, stores)).collect();
            let mut entries = BTreeSet::new();
            for ((name, _), file) in files.iter().zip(join_all(reads).await) {
                match file {
                    Ok(file)
                        if file.cluster_name.is_none() || file.cluster_name == self.cluster =>
                    {
                        nodes.extend(file.entries.first().map(|it| (name.writer, it.node.clone())));
                        entries.extend(file.entries.into_iter().map(|it| aliases.apply(name, it)));
                    }
                    Err(why) if name.until >= *period.start() => excerpt.flaws.push(why),
                    Ok(_) | Err(_) => {}
                }
            }
            excerpt.entries.extend(entries.into_iter().rev().filter(|it| lookback.wants(it)));
        }
        for (writer, node) in nodes {
            let mut files: Vec<_> = holders.keys().filter(|name| name.writer == writer).collect();
            files.sort_by_key(|name| name.number);
            excerpt.flaws.extend(missing(&files, &node, &period));
            if let Some(last) = files.last().filter(|_| !(own && node == self.node)) {
                let end = excerpt.ends.entry(node).or_insert(last.until);
                *end = last.until.max(*end);
            }
        }
        excerpt
    }

    /// Returns whether this is a node that writes a record, and all of that is here.
    async fn read_waiting(&self, stores: &[&Store], excerpt: &mut Excerpt) -> bool {
        if !stores.iter().any(|store| store.name().is_local()) {
            return false;
        }
        let outbox = self.outbox();
        match blocking(move || std::io::Result::Ok((outbox.waiting()?.0, outbox.last()?))).await {
            Ok((entries, last)) => {
                excerpt.entries.extend(entries);
                last.is_some()
            }
            Err(error) => {
                excerpt.flaws.push(error.to_string());
                false
            }
        }
    }
}

async fn list<'a>(
    stores: &[&'a Store],
    period: &RangeInclusive<Timestamp>,
    excerpt: &mut Excerpt,
) -> Holders<'a> {
    let mut holders = Holders::new();
    for store in stores {
        let files = store.list(FOLDER).await.map_err(|error| excerpt.unlisted.push(error));
        let mut ahead = None;
        for file in files.unwrap_or_default() {
            let Ok(name) = file.name.parse::<FileName>() else { continue };
            holders.entry(name).or_default().push(store);
            let skew = Millis::between(file.modified, name.until).duration();
            let concerns = period.contains(&file.modified) || period.contains(&name.until);
            let is_ahead = skew > MAX_SKEW && file.stored_at().is_some() && concerns;
            ahead = ahead.max(is_ahead.then_some((skew, file.modified)));
        }
        excerpt.flaws.extend(ahead.filter(|_| !store.name().is_local()).map(|(skew, at)| {
            let (skew, at, store) = (text::roughly(skew), text::time(at), store.name());
            format!("at {at}, a node's clock was {skew} ahead of that of store {store}, so some entries have wrong times")
        }));
    }
    holders
}

impl Aliases {
    /// Reads one file of each writer from each remote store, since each copy names its own store.
    async fn learn(&mut self, files: &[(&FileName, &Vec<&Store>)]) {
        let mut unknown = BTreeMap::new();
        for (name, stores) in files {
            let remotes = stores.iter().filter(|store| !store.name().is_local());
            unknown
                .extend(remotes.map(|store| ((name.writer, store.name().clone()), (*name, store))));
        }
        unknown.retain(|key, _| self.0.get(key).is_none_or(Option::is_none));
        let reads: Vec<_> = unknown
            .values()
            .map(|(name, store)| fetch(name, std::slice::from_ref(store)))
            .collect();
        let theirs = join_all(reads).await.into_iter().map(|file| file.ok()?.store);
        self.0.extend(unknown.into_keys().zip(theirs));
    }

    fn apply(&self, file: &FileName, mut entry: Entry) -> Entry {
        if let Some(store) = entry.fact.store_mut() {
            let mut all = self.0.iter();
            let alias =
                all.find(|((writer, _), it)| *writer == file.writer && it.as_ref() == Some(store));
            alias.inspect(|((_, ours), _)| store.clone_from(ours));
        }
        entry
    }
}

/// The first good copy of a file, or what is wrong with the last one.
async fn fetch(name: &FileName, holders: &[&Store]) -> Result<File, String> {
    let (key, mut problem) = (name.key(), String::new());
    for store in holders {
        let json = store.read(&key, File::MAX_SIZE).await;
        problem = match json.map(|json| json.map(|json| File::from_json(&json))) {
            Ok(Some(Ok(file))) => return Ok(file),
            Ok(Some(Err(error))) => format!("store {}: {key} {error}", store.name()),
            Ok(None) => format!("store {}: {key} has just been deleted", store.name()),
            Err(error) => error.to_string(),
        };
    }
    Err(problem)
}

/// Says which of one writer's `files` are missing in the period. They are in order.
fn missing(
    files: &[&FileName],
    node: &NodeName,
    period: &RangeInclusive<Timestamp>,
) -> Vec<String> {
    let before = std::iter::once(None).chain(files.iter().map(Some));
    let describe = |(before, next): (Option<&&FileName>, &&FileName)| {
        let count =
            (next.number.saturating_sub(before.map_or(0, |it| it.number))).checked_sub(1)?;
        let is_in_period =
            next.since >= *period.start() && before.is_none_or(|it| it.until <= *period.end());
        (count > 0 && is_in_period).then(|| {
            let files = text::count(count, "file");
            format!("the record of node {node} lacks {files} before {}", text::time(next.since))
        })
    };
    before.zip(files).filter_map(describe).collect()
}
