//! Choosing, keeping and judging snapshots when clusters are restored, wiped or cloned.

mod advice;
mod alarms;
mod clocks;
mod clones;
mod expect;
mod ledger;
mod log;
mod losses;
mod namesakes;
mod released;
mod rollbacks;
mod strangers;

use std::fs;
use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;

use crate::changelog::Recording;
use crate::lab::node::{Ran, entries, seconds};
use crate::lab::{Etcd, Node, Version, wait_until};

/// A line for [`job`].
const LOG: &str = "changelog = { flush = '50ms', upload = '200ms' }";

/// The job `main`, which a daemon runs once as it first starts.
fn job(keys: &str) -> String {
    format!("[metrics]\ntextfile = 'metrics.prom'\n[jobs.main]\nschedule = '@yearly'\n{keys}\n")
}

/// The store `offsite`, as a folder that several nodes can share.
struct Offsite(TempDir);

impl Offsite {
    fn new() -> Self {
        let offsite = Self(tempfile::tempdir().unwrap());
        fs::create_dir(offsite.path("")).unwrap();
        offsite
    }

    fn path(&self, key: &str) -> PathBuf {
        self.0.path().join("backups").join(key)
    }

    /// [`job`] with this store.
    fn config(&self, keys: &str) -> String {
        let path = self.0.path().join("backups");
        format!("{}[stores.offsite]\ntype = 'dir'\npath = '{}'\n", job(keys), path.display())
    }

    fn snapshots(&self) -> Vec<String> {
        entries(&self.path("")).into_iter().filter(|name| !name.starts_with('.')).collect()
    }

    fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    /// The store is away while `work` runs.
    fn while_down<T>(&self, work: impl FnOnce() -> T) -> T {
        let (path, away) = (self.0.path().join("backups"), self.0.path().join("away"));
        fs::rename(&path, &away).unwrap();
        let result = work();
        fs::rename(away, path).unwrap();
        result
    }
}

fn record(etcd: Etcd, name: &str, config: &str) -> Recording {
    let node = Node::named(name, etcd.url(), config);
    Recording::of(etcd, node)
}

/// Returns its revision, once `offsite` has it.
fn put_offsite(rig: &Recording, key: &str, value: &str) -> u64 {
    let revision = rig.etcd.put(key, value);
    rig.node.wait_for_log_in("offsite", revision);
    revision
}

fn run_job(node: &Node) -> String {
    node.save("--job main")
}

fn run_job_times(node: &Node, count: usize) -> Vec<String> {
    node.save_times(count, "--job main")
}

fn wipe(etcd: &mut Etcd) {
    etcd.stop(0);
    fs::remove_dir_all(&etcd.members[0].data_dir).unwrap();
    etcd.restart(0);
}

fn restore_in_place(node: &Node, etcd: &mut Etcd, arguments: &str) {
    etcd.stop(0);
    node.ok(&format!("restore {arguments} --replace {}", etcd.restore_flags(0)));
    etcd.restart(0);
}

/// A running etcd at other addresses.
fn restore_elsewhere(node: &Node, arguments: &str) -> Etcd {
    crate::changelog::restored(node, Version::V3_5, arguments)
}

fn wait_for_the_second_after(name: &str) {
    wait_until("the next second", || jiff::Timestamp::now().as_second() > seconds(name));
}

/// The command in `message` that starts with `etcd-snapshotd` and then `start`.
#[track_caller]
pub fn advised(message: &str, start: &str) -> String {
    let start = format!("etcd-snapshotd {start}");
    let command = message.split('`').find(|part| part.starts_with(&start));
    command.unwrap_or_else(|| panic!("no `{start}` in:\n{message}")).to_owned()
}

/// Pastes a printed command into a shell on `node`.
#[track_caller]
pub fn paste(node: &Node, command: &str) -> Ran {
    let arguments = command.strip_prefix("etcd-snapshotd ").unwrap();
    node.shell(&format!("\"$0\" {arguments}")).output().unwrap().into()
}

/// Each member's line of a plan.
fn lines_of(plan: &Ran) -> Vec<String> {
    let lines = plan.stdout.lines().filter(|line| line.starts_with("etcd-snapshotd restore "));
    lines.map(str::to_owned).collect()
}

/// A plan's line, with the member's data directory in place of the usual one.
#[track_caller]
fn for_member(line: &str, etcd: &Etcd, member: usize) -> String {
    assert!(line.contains("--data-dir /var/lib/etcd "), "{line}");
    line.replace("/var/lib/etcd", etcd.members[member].data_dir.to_str().unwrap())
}

/// The alarms that `status` shows.
fn alarms(node: &Node) -> Vec<String> {
    serde_json::from_value(node.status()["jobs"][0]["alarms"].take()).unwrap()
}

/// The only alarm, which must be about `name`.
#[track_caller]
fn alarm_on(node: &Node, name: &str) -> String {
    let mut alarms = alarms(node);
    assert!(alarms.len() == 1 && alarms[0].starts_with(name), "{name}: {alarms:?}");
    alarms.remove(0)
}

/// The value of `/who` in what `arguments` select.
#[track_caller]
fn who(node: &Node, arguments: &str) -> String {
    let keys = node.ok(&format!("keys {arguments} --prefix /who --values")).stdout;
    keys.split_whitespace().last().unwrap_or_default().to_owned()
}

#[track_caller]
fn wait_for_metric(node: &Node, series: &str, value: u8) {
    let line = format!("etcd_snapshotd_{series} {value}");
    wait_until(&line, || {
        let metrics = fs::read_to_string(node.path("metrics.prom")).unwrap_or_default();
        metrics.lines().any(|own| own == line)
    });
}

fn edit_json(path: &std::path::Path, edit: impl FnOnce(&mut Value)) {
    let mut json = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    edit(&mut json);
    fs::write(path, format!("{json:#}\n")).unwrap();
}

/// Flips one bit of a file.
fn damage(path: &std::path::Path) {
    let mut bytes = fs::read(path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(path, bytes).unwrap();
}
