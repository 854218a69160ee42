//! Tries each right on each store with a small file of its own, whose time also shows clock skew.

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};

use super::Check;
use crate::index::Catalog;
use crate::model::text;
use crate::store::{self, FaultKind, Store};

const CONTENTS: &[u8] = b"Left by `etcd-snapshotd doctor`, and safe to delete.\n";
/// Beyond this, other nodes take a snapshot for one from the future.
const SKEW_WARNING: SignedDuration = SignedDuration::from_mins(1);
/// S3 refuses requests from a quarter of an hour on.
const SKEW_FAILURE: SignedDuration = SignedDuration::from_mins(10);
const SET_THE_CLOCK: &str = "set the clock, and keep it set with NTP (`timedatectl set-ntp true`)";

pub async fn examine(catalog: &Catalog) -> Vec<Check> {
    let probes =
        catalog.stores().map(|store| probe(store, catalog.settings().may_prune(store.name())));
    join_all(probes.collect::<Vec<_>>()).await.into_iter().flatten().collect()
}

async fn probe(store: &Store, may_prune: bool) -> Vec<Check> {
    let key = format!(".doctor-{:016x}", rand::random::<u64>());
    let name = |right: &str| format!("store {}: {right}", store.name());
    let grade = |right: &str, action: &str, result: Result<String, store::Error>| match result {
        Ok(message) => Check::new(name(right), message),
        Err(error) => {
            Check::new(name(right), &error.fault.detail).failed(fix(store, &error, action))
        }
    };

    let put = store.write(&key, CONTENTS.to_vec()).await;
    let (is_there, written_at) = (put.is_ok(), Timestamp::now());
    let mut checks = vec![grade(
        "put",
        "s3:PutObject",
        put.map(|()| format!("wrote to {}", store.location(""))),
    )];
    if is_there {
        checks.push(match store.read(&key, CONTENTS.len()).await {
            Ok(read) if read.as_deref() != Some(CONTENTS) => {
                Check::new(name("get"), "it gave back something else")
                    .failed("look for a cache or proxy in front of it")
            }
            read => {
                grade("get", "s3:GetObject", read.map(|_| "read the same bytes back".to_owned()))
            }
        });
    }
    let listed =
        store.list("").await.map(|objects| objects.into_iter().find(|object| object.name == key));
    checks.push(match &listed {
        Ok(None) if is_there => Check::new(name("list"), "the new file is not in the listing")
            .failed("check `addressing` and `endpoint`"),
        listed => {
            grade("list", "s3:ListBucket", listed.clone().map(|_| "listed the folder".to_owned()))
        }
    });
    if is_there {
        checks.push(match store.delete(&key).await {
            Err(error) if !may_prune && error.fault.kind == FaultKind::Denied => {
                Check::new(name("delete"), format!("not allowed, which prune = false does not need; {key} is left to the bucket's rules"))
            }
            Err(error) => {
                let fix = format!("{}, or set prune = false; then delete {key}", fix(store, &error, "s3:DeleteObject"));
                Check::new(name("delete"), error.fault.detail).failed(fix)
            }
            Ok(()) => Check::new(name("delete"), "removed the file again"),
        });
    }
    if let (Ok(Some(object)), false) = (listed, store.name().is_local()) {
        checks.push(clock(name("clock"), written_at, object.modified));
    }
    checks
}

fn clock(name: String, ours: Timestamp, theirs: Timestamp) -> Check {
    let skewed = |name| {
        Check::new(name, format!("differs from this machine's by {}", text::between(ours, theirs)))
    };
    match ours.duration_until(theirs).abs() {
        skew if skew >= SKEW_FAILURE => skewed(name).failed(SET_THE_CLOCK),
        skew if skew >= SKEW_WARNING => skewed(name).warning(SET_THE_CLOCK),
        _ => Check::new(name, "agrees with this machine's to within a minute"),
    }
}

fn fix(store: &Store, error: &store::Error, action: &str) -> String {
    match error.fault.kind {
        _ if store.name().is_local() => {
            "run this as root, and check that snapshot_dir can be written".to_owned()
        }
        _ if error.fault.detail.contains("RequestTimeTooSkewed") => SET_THE_CLOCK.to_owned(),
        FaultKind::Denied => format!("check the keys, and grant them {action}"),
        _ => format!("check [stores.{}], and that this machine can reach it", store.name()),
    }
}
