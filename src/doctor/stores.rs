//! Tries each right on each store with a small file of its own, whose time also shows clock skew.

use std::fmt::Display;

use futures::future::join_all;
use jiff::Timestamp;

use super::clock::{self, SET_THE_CLOCK};
use super::rights::{self, Right};
use super::{Check, bucket};
use crate::model::Pin;
use crate::repo::Repository;
use crate::settings::Remote;
use crate::store::{self, Fault, FaultKind, Store};
use crate::sys::text;

const CONTENTS: &[u8] = b"Left by `etcd-snapshotd doctor`, and safe to delete.\n";
const PUT_ONLY: &str =
    "keep credentials that may get and list somewhere safe, and test a restore with them";

pub async fn examine(repo: &Repository) -> Vec<Check> {
    let probes = repo.stores().map(|store| {
        let remote = repo.settings().stores.get(store.name());
        Probe { store, remote, key: format!(".doctor-{:016x}", rand::random::<u64>()) }.run()
    });
    join_all(probes.collect::<Vec<_>>()).await.into_iter().flatten().collect()
}

struct Probe<'a> {
    store: &'a Store,
    /// Absent for `local`.
    remote: Option<&'a Remote>,
    key: String,
}

impl Probe<'_> {
    async fn run(self) -> Vec<Check> {
        let Self { store, key, .. } = &self;
        let put = store.write(key, CONTENTS.to_vec()).await;
        let written_at = Timestamp::now();
        let identity = store.identity().await.map(|identity| format!("uses {identity}"));
        let identity = identity.map(|it| Check::new(self.name("identity"), text::one_line(&it)));
        let mut checks = Vec::from_iter(identity);
        checks.push(self.grade(Right::Put, &put, format!("wrote to {}", store.location(""))));
        if put.is_err() {
            checks.push(self.grade(Right::List, &store.list("").await, "listed the folder"));
            return checks;
        }
        let read = store.read(key, CONTENTS.len()).await;
        let listed = store.list("").await.map(|all| all.into_iter().find(|one| one.name == *key));
        let is_blind = is_denied(&read) && is_denied(&listed) && is_denied(&store.size(key).await);
        if is_blind && !self.may_prune() {
            let finding = "the credentials may only put: from here, copies cannot be confirmed, listed or restored";
            checks.push(Check::new(self.name("put-only"), finding).warning(PUT_ONLY));
        } else {
            checks.push(match &read {
                Ok(read) if read.as_deref() != Some(CONTENTS) => {
                    Check::new(self.name(Right::Get), "it gave back something else").failed(
                        self.look_at(Right::Get, "look for a cache or proxy in front of it"),
                    )
                }
                read => self.grade(Right::Get, read, "read the same bytes back"),
            });
            checks.push(match &listed {
                Ok(None) => {
                    Check::new(self.name(Right::List), "the new file is not in the listing")
                        .failed(self.look_at(Right::List, "check `addressing` and `endpoint`"))
                }
                listed => self.grade(Right::List, listed, "listed the folder"),
            });
        }
        if read.is_ok() && listed.is_ok() {
            checks.extend(self.missing_key().await);
        }
        checks.push(self.delete().await);
        checks.extend(self.multipart().await);
        if !is_blind && let Some(rules) = store.rules().await {
            checks.extend(bucket::examine(store.name(), &rules, self.may_prune()));
        }
        let modified = listed.ok().flatten().and_then(|file| self.remote.and(file.stored_at()));
        checks
            .extend(modified.map(|theirs| clock::compare(self.name("clock"), written_at, theirs)));
        checks
    }

    /// Before each deletion, a run asks for a pin that is usually not there. Only a fault is shown.
    async fn missing_key(&self) -> Option<Check> {
        let finding = match self.store.read(&format!("{}/{}", Pin::FOLDER, self.key), 0).await {
            Ok(None) => return None,
            Ok(Some(_)) => "it gave contents for a file that does not exist".to_owned(),
            Err(error) => {
                format!("it does not say that a missing file is missing: {}", error.fault)
            }
        };
        let fix = "nothing can be pruned; allow listing in every subfolder, and look for a proxy";
        Some(Check::new(self.name("missing key"), finding).failed(self.look_at(Right::Get, fix)))
    }

    /// Every snapshot over 5 MiB is uploaded in parts, which needs more rights.
    async fn multipart(&self) -> Option<Check> {
        let (name, key) = (self.name("multipart"), format!("{}-parts", self.key));
        if let Err(error) = self.store.try_multipart(&key, CONTENTS.to_vec()).await? {
            let fix = match self.remote {
                Some(remote) if error.fault.kind == FaultKind::Denied => {
                    rights::for_multipart(&remote.options).to_owned()
                }
                _ => self.fix(Right::Put, &error.fault),
            };
            return Some(Check::new(name, error.fault.detail).failed(fix));
        }
        Some(match self.store.delete(&key).await {
            Ok(()) => Check::new(name, "uploaded a file in parts"),
            // The check of deleting says why.
            Err(_) => Check::new(name, format!("uploaded a file in parts, and {key} stays")),
        })
    }

    async fn delete(&self) -> Check {
        let (name, key) = (self.name(Right::Delete), &self.key);
        let Err(store::Error { fault, .. }) = self.store.delete(key).await else {
            return Check::new(name, "removed the file again");
        };
        match fault.kind {
            FaultKind::Held => {
                Check::new(name, format!("the store locks new files, so {key} stays: {fault}"))
            }
            FaultKind::Denied if !self.may_prune() => Check::new(
                name,
                format!(
                    "not allowed, which prune = false does not need; {key} is left to the bucket's rules"
                ),
            ),
            _ => {
                let fix = self.fix(Right::Delete, &fault);
                Check::new(name, fault.detail)
                    .failed(format!("{fix}, or set prune = false; then delete {key}"))
            }
        }
    }

    fn name(&self, what: impl Display) -> String {
        format!("store {}: {what}", self.store.name())
    }

    fn may_prune(&self) -> bool {
        self.remote.is_none_or(|remote| remote.prune)
    }

    fn grade<T>(
        &self,
        right: Right,
        result: &Result<T, store::Error>,
        ok: impl Into<String>,
    ) -> Check {
        match result {
            Ok(_) => Check::new(self.name(right), ok),
            Err(store::Error { fault, .. }) => {
                Check::new(self.name(right), &fault.detail).failed(self.fix(right, fault))
            }
        }
    }

    fn fix(&self, right: Right, fault: &Fault) -> String {
        let Some(Remote { options, .. }) = self.remote else {
            return "run this as root, and check that snapshot_dir can be written".to_owned();
        };
        match (fault.kind, right) {
            _ if fault.detail.contains("RequestTimeTooSkewed") => SET_THE_CLOCK.to_owned(),
            (FaultKind::Denied, Right::List) if self.may_prune() && options.cloud().is_some() => {
                format!("{}; put-only credentials need prune = false", right.grant(options))
            }
            (FaultKind::Denied, _) => right.grant(options),
            _ => {
                let name = self.store.name();
                self.look_at(
                    right,
                    &format!("check [stores.{name}], and that this machine can reach it"),
                )
            }
        }
    }

    /// For a `command` store, the place to look is always the operator's own program.
    fn look_at(&self, right: Right, otherwise: &str) -> String {
        match self.remote.map(|remote| &remote.options) {
            Some(store::Options::Command(_)) => format!(
                "try the `{right}` program by hand; of the environment it gets little more than `env` and `pass_env`"
            ),
            _ => otherwise.to_owned(),
        }
    }
}

fn is_denied<T>(result: &Result<T, store::Error>) -> bool {
    result.as_ref().is_err_and(|error| error.fault.kind == FaultKind::Denied)
}
