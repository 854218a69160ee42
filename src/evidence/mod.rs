//! The evidence record: what happened to the backups, when, and who did it.
//!
//! An *entry* first waits on this disk. Now and then the waiting entries are *sealed* into one *file*,
//! which is sent to each store, and never changed or deleted there. No failure here fails the caller.

mod entry;
mod fact;
mod file;
mod lookback;
mod outbox;
mod read;
mod span;
mod user;

use std::path::PathBuf;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use tracing::warn;

pub use self::entry::{Drill, Entry, Millis, Restored, SavedCopy};
pub use self::fact::Fact;
pub use self::file::{File, FileName};
#[cfg(test)]
pub use self::lookback::Lookback;
use self::outbox::Outbox;
pub use self::outbox::Seal;
pub use self::read::Excerpt;
pub use self::span::{LogBase, LogSpan};
pub use self::user::{Actor, User};
use crate::model::{ClusterName, NodeName, StoreName};
use crate::store::{self, FaultKind, Store};
use crate::sys::task::blocking;
use crate::sys::{durable, text};

pub const FOLDER: &str = ".evidence";
/// Routine entries are sealed this often, so that a node writes four files a day.
pub const SEAL_INTERVAL: Duration = Duration::from_hours(6);
/// How long a command waits for a store to take a file.
const COMMAND_DEADLINE: Duration = Duration::from_secs(5);

/// This node's way to add to the record.
#[derive(Clone)]
pub struct Evidence {
    pub state_dir: PathBuf,
    pub node: NodeName,
    pub cluster: Option<ClusterName>,
    pub actor: Actor,
    /// `local` too.
    pub stores: Vec<(StoreName, store::Options)>,
}

impl Evidence {
    /// Notes that these things have just happened.
    pub async fn add(&self, facts: impl IntoIterator<Item = Fact>) {
        let facts: Vec<_> = facts.into_iter().map(Fact::fit_to_keep).collect();
        if facts.is_empty() {
            return;
        }
        let (outbox, node, actor) = (self.outbox(), self.node.clone(), self.actor);
        let (added, entries) = blocking(move || {
            let (at, user) = (Timestamp::now(), actor.user());
            let entry = |fact| Entry { at, node: node.clone(), user: user.clone(), fact };
            let entries: Vec<_> = facts.into_iter().map(entry).collect();
            (outbox.add(&entries), entries)
        })
        .await;
        if let Err(error) = added
            && !self.send_without_the_disk(entries).await
        {
            warn!("this is missing from the evidence record: {error}");
        }
    }

    /// Notes how far a span has come. That replaces its last entry, unless that is sealed.
    pub async fn update(&self, span: LogSpan) -> std::io::Result<()> {
        let (outbox, label) =
            (self.outbox(), format!("{}-{}", span.from.as_millisecond(), span.store));
        let (at, node) = (span.until, self.node.clone());
        let entry = Entry { at, node, user: None, fact: Fact::Logged(span) };
        blocking(move || outbox.replace(&label, entry)).await
    }

    /// Seals the waiting entries if they are due.
    pub async fn seal(&self, when: Seal) -> std::io::Result<()> {
        let (outbox, cluster) = (self.outbox(), self.cluster.clone());
        let stores: Vec<_> = self.stores.iter().map(|(name, _)| name.clone()).collect();
        blocking(move || outbox.seal(when, cluster.as_ref(), &stores, Timestamp::now())).await
    }

    /// Sends each store the sealed files that it lacks. Returns why some still wait.
    pub async fn send(&self, deadline: Duration) -> Vec<String> {
        let send = async |store: Store| {
            let sent = tokio::time::timeout(deadline, self.send_to(&store)).await;
            let (name, deadline) = (store.name(), text::duration(deadline));
            let error = match sent {
                Ok(result) => format!("{:#}", result.err()?),
                Err(_) => format!("store {name} did not answer within {deadline}"),
            };
            Some(format!("the evidence record waits on this node: {}", text::one_line(&error)))
        };
        let sends: Vec<_> = self.open_stores().map(send).collect();
        join_all(sends).await.into_iter().flatten().collect()
    }

    /// Ends a command. What somebody did by hand goes to the stores at once.
    pub async fn finish_command(&self) {
        match self.seal(Seal::IfDue).await {
            Ok(()) => self.send(COMMAND_DEADLINE).await.iter().for_each(|why| warn!("{why}")),
            Err(error) => warn!("the evidence record waits on this node: {error}"),
        }
    }

    async fn send_to(&self, store: &Store) -> anyhow::Result<()> {
        let (outbox, name) = (self.outbox(), store.name().clone());
        for (name, path) in blocking(move || outbox.unsent(&name)).await? {
            // Another process may be sending the same files.
            let read = path.clone();
            let Some(json) = blocking(move || outbox::read(&read)).await? else { continue };
            put(store, name, json).await?;
            blocking(move || durable::remove(&path)).await?;
        }
        Ok(())
    }

    /// A full disk is a common reason to delete by hand. Returns whether any store has the entries.
    async fn send_without_the_disk(&self, entries: Vec<Entry>) -> bool {
        if !entries.iter().any(Entry::is_manual) {
            return false;
        }
        let name = FileName::after(None, &entries, Timestamp::now());
        let send = async |store: Store| {
            let file = File::new(entries.clone()).addressed(self.cluster.as_ref(), store.name());
            let sent = tokio::time::timeout(COMMAND_DEADLINE, put(&store, name, file.to_json()));
            matches!(sent.await, Ok(Ok(())))
        };
        join_all(self.open_stores().map(send).collect::<Vec<_>>()).await.contains(&true)
    }

    fn outbox(&self) -> Outbox {
        Outbox::new(&self.state_dir)
    }

    fn open_stores(&self) -> impl Iterator<Item = Store> {
        let journals = self.state_dir.join("uploads").join(FOLDER);
        self.stores.iter().map(move |(name, options)| Store::open(name.clone(), options, &journals))
    }
}

/// It looks first, as an upload does, since a store's program may create a folder that is only mistyped.
async fn put(store: &Store, name: FileName, json: Vec<u8>) -> Result<(), store::Error> {
    match store.size(&name.key()).await {
        Ok(size) if size == Some(json.len() as u64) => return Ok(()),
        Err(error) if error.fault.kind != FaultKind::Denied => return Err(error),
        _ => {}
    }
    match store.create(&name.key(), json).await {
        Err(error) if error.fault.kind.is_taken() => Ok(()),
        result => result,
    }
}
