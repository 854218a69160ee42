//! `verify --all` for the change log: checks each segment's checksums, which needs no key.

use anyhow::Context;
use futures::StreamExt;
use jiff::Timestamp;

use super::{CopyState, Finding, OnDamage, descriptions};
use crate::changelog::{self, Broken, Gone, Listings, SegmentName, StoredLog, Timeline};
use crate::evidence::Fact;
use crate::model::{Level, StoreName};
use crate::repo::Repository;
use crate::repo::index::Event;

const READS_AT_ONCE: usize = 8;

/// One finding for each bad segment, description or hole, and one for all the good ones of a store.
pub async fn examine(repo: &Repository, stores: &[StoreName], bad: OnDamage) -> Vec<Finding> {
    let listings = repo.logs(&repo.settings().store_names()).await;
    let cluster = repo.settings().cluster_name.as_ref();
    let finding = |name: String, store: &StoreName, result, message: String| {
        let level = matches!(result, CopyState::Good | CopyState::Repaired).then_some(Level::Hash);
        Finding { name, store: store.clone(), result, level, message: Some(message) }
    };
    let unlisted = listings.unlisted.iter().filter(|error| stores.contains(&error.store));
    let mut findings: Vec<_> = unlisted
        .map(|error| {
            finding(
                changelog::FOLDER.to_owned(),
                &error.store,
                CopyState::Unread,
                error.to_string(),
            )
        })
        .collect();
    for log in listings.logs().filter(|log| stores.contains(log.store.name())) {
        let (store, undescribed) = (log.store, descriptions::check(repo, &listings, log).await);
        let listing = &descriptions::completed(&listings, log.listing);
        let (good, problems) = read_all(repo, StoredLog { listing, ..log }).await;
        if good > 0 {
            findings.push(finding(
                changelog::FOLDER.to_owned(),
                store.name(),
                CopyState::Good,
                format!("{good} segments"),
            ));
        }
        let known =
            repo.index().await.stores.remove(store.name()).unwrap_or_default().damaged_segments;
        let (mut damaged, mut unusable, mut repaired) = (Vec::new(), Vec::new(), Vec::new());
        for (id, error) in undescribed {
            let (result, message) =
                settle(&error, bad, descriptions::repair(&listings, log, id, cluster)).await;
            unusable.extend(log.listing.segments_of(id).filter(|_| result == CopyState::Damaged));
            repaired.extend(log.listing.segments_of(id).filter(|_| result == CopyState::Repaired));
            findings.push(finding(Timeline::key(id), store.name(), result, message));
        }
        for (name, error) in problems {
            let (result, message) = settle(&error, bad, repair(repo, &listings, log, name)).await;
            if result == CopyState::Damaged
                || (result == CopyState::Unread && known.contains(&name.key()))
            {
                damaged.push(name);
            }
            repaired.extend((result == CopyState::Repaired).then_some(name));
            findings.push(finding(log.listing.key_of(&name), store.name(), result, message));
        }
        let (name, keys) = (store.name(), damaged.iter().map(SegmentName::key).collect());
        let repair = Fact::LogRepaired { store: name.clone(), segments: repaired.len() };
        let mut new = repaired.clone();
        new.retain(|segment| !known.contains(&segment.key()));
        // One after the other, since a repair ends all damage that was entered before it.
        repo.add_evidence(SegmentName::evidence_of_damage(&new, name)).await;
        repo.add_evidence((!repaired.is_empty()).then_some(repair)).await;
        unusable.append(&mut damaged);
        repo.add_evidence(SegmentName::evidence_of_damage(&unusable, name)).await;
        repo.record(Event::SegmentsVerified(name.clone(), keys)).await;
    }
    findings
}

/// The finding for a file that gave `error`. `repair` is awaited only if it is wanted.
async fn settle(
    error: &anyhow::Error,
    bad: OnDamage,
    repair: impl Future<Output = anyhow::Result<()>>,
) -> (CopyState, String) {
    match bad {
        _ if !error.is::<Broken>() => (CopyState::Unread, format!("{error:#}")),
        OnDamage::Report => (CopyState::Damaged, error.to_string()),
        OnDamage::Repair => match Box::pin(repair).await {
            Ok(()) => (CopyState::Repaired, error.to_string()),
            Err(why) => (CopyState::Damaged, format!("{error}; not repaired: {why:#}")),
        },
    }
}

async fn read_all(
    repo: &Repository,
    log: StoredLog<'_>,
) -> (usize, Vec<(SegmentName, anyhow::Error)>) {
    let (listing, cluster) = (log.listing, repo.settings().cluster_name.as_ref());
    let timelines = listing.timelines_of(cluster);
    let names: Vec<_> = timelines.flat_map(|it| listing.segments_of(it.id)).copied().collect();
    let read = |name: SegmentName| async move {
        let Err(error) = log.read(name).await else { return Some(Ok(())) };
        (!error.is::<Gone>()).then_some(Err((name, error)))
    };
    let results: Vec<_> =
        futures::stream::iter(names).map(read).buffered(READS_AT_ONCE).collect().await;
    let good = results.iter().flatten().filter(|result| result.is_ok()).count();
    let missing = |hole: SegmentName| {
        let (first, last) = (hole.after.revision + 1, hole.end.revision);
        (hole, Broken(format!("revisions {first} to {last} are missing")).into())
    };
    let holes =
        repo.index().await.holes_in(repo.settings(), (log.store.name(), listing), Timestamp::now());
    let bad = results.into_iter().flatten().filter_map(Result::err);
    (good, bad.chain(holes.into_iter().map(missing)).collect())
}

async fn repair(
    repo: &Repository,
    listings: &Listings<'_>,
    log: StoredLog<'_>,
    name: SegmentName,
) -> anyhow::Result<()> {
    let may_go_there = name.is_encrypted
        || repo.settings().encryption.is_none()
        || log.store.name().is_local()
        || log.listing.segments.contains_key(&name);
    anyhow::ensure!(may_go_there, "they are not encrypted, and so no longer leave this machine");
    let key = log.listing.key_of(&name);
    // Its first bytes are enough, since they hold the version.
    let own = log.store.read(&key, 0).await?.unwrap_or_default();
    anyhow::ensure!(!changelog::frame::has_newer_format(&own), "it is from a newer release");
    let good = listings.read_or_rebuild(name).await.context("no other store has a good copy")?;
    log.store.put(&key, good.size(), good.chunks()).await?;
    log.read(name).await.map(drop).context("cannot read it back")
}
