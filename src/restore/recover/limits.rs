//! Where a plan may bring back less than was lost, or older values.

use std::collections::BTreeSet;
use std::io;

use jiff::{SignedDuration, Timestamp};

use super::item::Item;
use crate::db::UNKNOWN_TTL;
use crate::restore::inspect::deletions::{self, Deletions, Which};
use crate::restore::inspect::{BadValue, Objects, Scope};
use crate::sys::text;

/// A backup that ends this long ago is more than waiting for its next upload.
const STALE: SignedDuration = SignedDuration::from_secs(30);

/// What the operator must know about a plan.
#[derive(Default)]
pub struct Findings {
    pub cautions: Vec<String>,
    /// Why it must not be applied.
    pub obstacles: Vec<String>,
}

impl Findings {
    /// Adds what follows from the limits of the period.
    pub(super) fn add_period(
        &mut self,
        (found, which): (&Deletions, Which),
        (items, scope): (&[Item], &Scope),
        live_revision: Option<u64>,
    ) {
        let (limits, end) = (&found.limits, *found.revisions.end());
        self.obstacles.extend(limits.shortfall.iter().map(|why| {
            format!(
                "{why}; give a period that the backup has, or a point with --to-time or --snapshot"
            )
        }));
        let pending = || items.iter().filter(|item| item.action.is_pending());
        let selected = found.by_key.iter().filter(|(key, _)| scope.reaches(key));
        let containers = pending().flat_map(|item| scope.root.containers_of(&item.key));
        let mut containers = containers.chain(
            selected.clone().map(|(key, _)| key.clone()).filter(|key| scope.root.is_container(key)),
        );
        if let Some(key) = containers.find(|key| which == Which::Last && !found.is_covered(key)) {
            self.obstacles.push(format!(
                "the deletion of {} began before the period that could be searched, so some of its contents may be missing here; name a point from before it, with --to-time or --snapshot",
                text::escaped(&key)
            ));
        }
        let too_old = selected.filter(|(_, deletion)| deletion.whole.is_none());
        self.cautions.extend(too_old.map(|(key, _)| deletions::too_old(key)));
        if limits.has_an_earlier_part
            && which == Which::Last
            && !(scope.is_all_named() && found.answers(scope))
        {
            self.cautions.push("the change log has an earlier part, before a gap or from another node, whose deletions were not searched; --deleted-between can".to_owned());
        }

        let is_unrecorded =
            |item: &&Item| found.by_key.get(&item.key).is_some_and(|it| it.began > end);
        let (unrecorded, now) = (pending().filter(is_unrecorded).count(), Timestamp::now());
        // Only a search for the last deletions looks at what the cluster lacks now.
        let is_stale = |at: &Timestamp| {
            live_revision > Some(end) && (which == Which::All || at.duration_until(now) > STALE)
        };
        if let Some(at) = limits.open_end.filter(|at| unrecorded > 0 || is_stale(at)) {
            let missing = Some(unrecorded).filter(|count| *count > 0).map(|count| {
                format!("; {} went missing since, by a deletion or a restore, and would come back as of then", text::count(count, "key"))
            });
            self.cautions.push(format!(
                "the backup ends at revision {end}, at {}, and lacks what was written and deleted later{}",
                text::time_and_age(at, now),
                missing.unwrap_or_default()
            ));
        }
    }

    /// Adds the items that are to be written, but could not be decoded.
    pub(super) fn add_unreadable(
        &mut self,
        unreadable: &[(&Item, BadValue)],
        found: Option<&Deletions>,
        scope: &Scope,
    ) {
        // The last version before a deletion is just the one that may be terminating.
        let may_be_terminating = |item: &Item| {
            found.is_some_and(|found| {
                let containers = scope.root.containers_of(&item.key);
                let began = containers.filter_map(|key| Some(found.by_key.get(&key)?.began)).max();
                item.entry.version > 1 && began.is_none_or(|began| began < item.entry.mod_revision)
            })
        };
        let risky =
            unreadable.iter().find(|(item, error)| error.needs_a_key() && may_be_terminating(item));
        let unlabelled =
            unreadable.iter().find(|(item, _)| scope.labels.is_some() && scope.has(&item.key));
        if let Some((_, error)) = unlabelled {
            self.obstacles
                .push(format!("cannot tell which objects -l selects: {error}, or name them"));
        } else if let Some((_, error)) = risky {
            self.obstacles.push(format!(
                "a deleted object may have been terminating: {error}, or name a point before the deletion"
            ));
        } else if let Some((_, first)) = unreadable.first() {
            let objects = text::count(unreadable.len(), "object");
            self.cautions.push(format!(
                "cannot tell for {objects} whether it was terminating, or what it needs: {first}"
            ));
        }
    }

    /// Adds the Namespaces and definitions that had begun to lose their contents at the point. It blocks.
    pub(super) fn add_terminating_containers(
        &mut self,
        items: &[Item],
        objects: &Objects,
        scope: &Scope,
    ) -> io::Result<()> {
        let unnamed =
            items.iter().filter(|item| item.action.is_pending() && !scope.names(&item.key));
        let containers: BTreeSet<_> =
            unnamed.flat_map(|item| scope.root.containers_of(&item.key)).collect();
        if containers.is_empty() {
            return Ok(());
        }
        for (key, entry) in objects.entries(|key| containers.contains(key))? {
            if objects.decoder.is_terminating(&key, &objects.keyspace.value(&entry)?) {
                // One that is stuck must not stand in the way of a whole cluster's recovery.
                let list = if scope.names_namespace(&key) {
                    &mut self.obstacles
                } else {
                    &mut self.cautions
                };
                list.push(format!(
                    "{} was already terminating at revision {}, so some of its contents may be missing here; name an earlier point, or use --before-delete",
                    text::escaped(&key),
                    objects.revision
                ));
            }
        }
        Ok(())
    }

    /// Adds the leases whose TTL the backup no longer has at its point. It blocks.
    pub(super) fn add_ended_leases(&mut self, items: &[Item], objects: &Objects) -> io::Result<()> {
        let pending = items.iter().filter(|item| item.action.is_pending() && item.entry.lease != 0);
        let mut ended = 0;
        for lease in pending.map(|item| item.entry.lease).collect::<BTreeSet<_>>() {
            ended += usize::from(objects.keyspace.lease_ttl(lease)?.is_none());
        }
        if ended > 0 {
            self.cautions.push(format!(
                "{} would be granted again for only {UNKNOWN_TTL}s; to get the original TTL, name a point at which the keys still existed",
                text::count(ended, "lease")
            ));
        }
        Ok(())
    }
}
