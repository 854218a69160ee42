//! Turns what the index learns into entries of the evidence record.

use super::index::{Event, Index};
use super::scan::Scans;
use crate::evidence::{Fact, SavedCopy};
use crate::model::{Record, Status};
use crate::settings::Settings;

/// The entries for an event. Removals, pins and repairs have theirs where the reason is known.
pub async fn of_event(event: &Event, settings: &Settings) -> Vec<Fact> {
    let fact = match event {
        Event::RunEnded(job, run) if run.status == Status::Failed => {
            let message = run.message.clone().unwrap_or_default();
            Fact::RunFailed { job: job.clone(), message }
        }
        Event::RunFailed(job, message) => {
            Fact::RunFailed { job: job.clone(), message: message.clone() }
        }
        Event::RunEnded(_, copy) | Event::Uploaded(copy, _) if copy.info.imported.is_none() => {
            let allowed = settings.allowed_age(copy.started()).map(Into::into);
            Fact::Saved(SavedCopy::new(copy, settings.is_off_node(&copy.store).await, allowed))
        }
        Event::UploadFailed(_, store, problem) => {
            Fact::UploadFailed { store: store.clone(), message: problem.message.clone() }
        }
        Event::FoundDamaged { store, name, cause, .. } => {
            Fact::Damaged { snapshot: name.clone(), store: store.clone(), message: cause.clone() }
        }
        Event::FoundIntact(store, name) => {
            Fact::Repaired { snapshot: name.clone(), store: store.clone() }
        }
        Event::Drilled(report) => Fact::Drilled((&**report).into()),
        Event::LogChecked(check) | Event::LogCheckedByDrill(check) => {
            let failed = |why: &String| Fact::LogCheckFailed { message: why.clone() };
            return check.failure.iter().map(failed).collect();
        }
        Event::LossesAcknowledged(names) => {
            return names
                .iter()
                .cloned()
                .map(|snapshot| Fact::LossAcknowledged { snapshot })
                .collect();
        }
        _ => return Vec::new(),
    };
    vec![fact]
}

/// The entries for this node's copies in which a listing differs from the `known` index.
pub fn of_scans(scans: &Scans, known: &Index, settings: &Settings) -> Vec<Fact> {
    let mut facts = Vec::new();
    for (store, scan) in scans {
        let Ok(scan) = scan else { continue };
        let is_own = |copy: &&Record| copy.status.has_file() && settings.owns(&copy.info);
        let newest = scan.records.iter().filter(is_own).map(|copy| &copy.name).max();
        let expected = known.in_store(store).filter(is_own).map(|copy| &copy.name);
        facts.extend(expected.filter(|name| !scan.fingerprints.contains_key(name)).map(|name| {
            let (snapshot, store) = (name.clone(), store.clone());
            // A bucket's rules take the oldest first.
            if settings.may_prune(&store) || Some(name) > newest {
                return Fact::Vanished { snapshot, store };
            }
            let rule = "left to the bucket's own rules".to_owned();
            Fact::Pruned { snapshot, store, rule, on_demand: false }
        }));
        // The disk's copies count for no recovery point, and an empty index has lost none.
        let has_index = !(known.records.is_empty() && known.losses.is_empty());
        let found =
            scan.records.iter().filter(is_own).filter(|copy| {
                has_index && !store.is_local() && !scan.expected.contains(&copy.name)
            });
        facts.extend(
            found.map(|it| Fact::Found { snapshot: it.name.clone(), store: store.clone() }),
        );
    }
    facts
}
