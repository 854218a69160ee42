//! What an operator sees in a terminal. `Node::run` also holds every test's output to 80 columns.

use std::fs;
use std::path::Path;

use crate::changelog::{JOB, Recording, revision_at};
use crate::histories::{advised, paste};
use crate::lab::node::Ran;
use crate::lab::{Etcd, Node};

/// A folder that is not on the node's own disk.
fn elsewhere() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").unwrap()
}

fn share(folder: &tempfile::TempDir, name: &str) -> String {
    format!("[stores.{name}]\ntype = 'dir'\npath = '{}'\n", folder.path().display())
}

#[track_caller]
fn opens_with(ran: Ran, answer: &str) -> Ran {
    assert!(ran.stdout.starts_with(&format!("If this node died now, {answer}")), "{}", ran.stdout);
    ran
}

#[test]
fn status_opens_with_what_a_blank_machine_would_restore() {
    let folder = elsewhere();
    let store = share(&folder, "share");
    let mut rig = Recording::start(&store);
    let lost = rig.put("/a", "1");
    rig.node.wait_for_log_in("share", lost);
    let last = rig.put("/b", "2");
    rig.node.wait_for_log_in("share", last);
    rig.stop();
    rig.etcd.put("/never-recorded", "3");

    let blank = Node::without_etcd(&format!("{JOB}{store}"));
    assert_eq!(revision_at(&blank, "latest --to-revision end"), last);
    opens_with(rig.node.ok("status"), "a restore would lose at most the last ")
        .says(&format!("Store share can restore revision {last}, from the change log."));

    // The disk still has the segment, but it would die with the node.
    let segment = rig.segment(lost);
    fs::remove_file(folder.path().join(".changelog").join(segment.file_name().unwrap())).unwrap();
    let point = rig.node.run("status --json").exits(1).json()["recoveryPoint"].clone();
    assert_eq!(point["revision"], revision_at(&blank, "latest"));
    assert_eq!(point["usesChangelog"], false);
}

fn spoil(file: &Path) {
    let mut bytes = fs::read(file).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 0xff;
    fs::write(file, bytes).unwrap();
}

#[test]
fn status_counts_no_segment_or_snapshot_that_verify_found_damaged() {
    let folder = elsewhere();
    let store = share(&folder, "share");
    let mut rig = Recording::start(&store);
    let first = rig.put("/a", "1");
    rig.node.wait_for_log_in("share", first);
    rig.stop();
    let (node, blank) = (&rig.node, Node::without_etcd(&format!("{JOB}{store}")));
    let stored = folder.path().join(".changelog").join(rig.segment(first).file_name().unwrap());

    spoil(&stored);
    node.run("verify --all").exits(1);
    node.run("status").exits(1).says("store share has 1 damaged segment");
    assert_eq!(node.status()["recoveryPoint"]["revision"], first - 1);
    node.ok("verify --all --repair");
    assert_eq!(node.ok("status --json").json()["recoveryPoint"]["revision"], first);

    // Only this node knows of the damage, so `latest` fails on a blank machine.
    spoil(&folder.path().join(node.save("--job main")));
    node.run("verify --all").exits(1);
    let status = opens_with(node.run("status"), "a restore could lose more than");
    let plan = paste(&blank, &format!("{} --json", advised(&status.stdout, "restore")));
    assert_eq!(plan.exits(0).json()["revision"], first);

    fs::write(&stored, "").unwrap();
    assert_eq!(node.status()["recoveryPoint"]["revision"], first - 1);
}

#[test]
fn status_says_when_only_the_log_needs_the_private_key() {
    let folder = elsewhere();
    let store = share(&folder, "share");
    let mut rig = Recording::start(&store);
    rig.stop();
    assert_eq!(rig.node.status()["recoveryPoint"]["encrypted"], false);
    rig.node.configure(&format!(
        "{JOB}{store}[encryption]\nrecipients = '{}'",
        rig.node.new_key("key")
    ));
    rig.resume();
    rig.node.wait_for_log_in("share", rig.put("/a", "1"));
    rig.node.run("status").says("You need the private key");
}

#[test]
fn status_counts_no_backup_that_would_die_with_the_node() {
    let (etcd, [up, down]) = (Etcd::start(), [(); 2].map(|()| elsewhere()));
    let node = Node::new(etcd.url(), "");
    node.save("");
    opens_with(node.run("status"), "you would lose all of its backups");

    node.configure(&(share(&up, "up") + &share(&down, "down")));
    let name = node.save("");
    down.close().unwrap();
    node.run("status").says(&format!("Store up can restore revision 1, from {name}."));
    up.close().unwrap();
    opens_with(node.run("status"), "you could lose all of its backups").says("up cannot be listed");

    let beside = tempfile::tempdir().unwrap();
    node.configure(&share(&beside, "beside"));
    node.save("");
    opens_with(node.run("status"), "you could lose all of its backups")
        .says("this node's own disk");
}

#[test]
fn long_names_fit_80_columns_and_stay_whole() {
    let (etcd, folder) = (Etcd::start(), tempfile::tempdir().unwrap());
    let config = format!("{JOB}{}", share(&folder, "the-share-in-the-second-data-centre"));
    let node = Node::named("ip-10-0-112-134.eu-central-1.compute.internal", etcd.url(), &config);
    let mut rig = Recording::of(etcd, node);
    let key = "/registry/events/kube-system/kube-controller-manager-cp-1.17f3a9c2b8d4e6f0 x";
    rig.put(key, "1");
    rig.stop();

    let name = &rig.node.files()[0];
    rig.node.run("status").says("the-share-in-the-second-data-centre");
    for command in ["list", "doctor", "prune --dry-run"] {
        rig.node.run(command).says(name);
    }
    assert!(rig.node.ok("diff latest end").stdout.contains(key));
    assert_eq!(rig.node.ok("list --wide").says("REVISION").stdout.lines().count(), 3);
    for command in ["--help", "restore --help", "recover --help", "cluster join --help"] {
        let help = rig.node.ok(command).stdout;
        assert!(help.lines().all(|line| line.len() <= 80 || !line.trim().contains(' ')), "{help}");
    }
}

#[test]
fn states_are_coloured_only_on_a_terminal_and_without_no_color() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), "[jobs.j]");
    node.save("--job j");
    etcd.put("/key", "\x1b[31m");
    node.save("--job j");
    for command in ["status", "list", "doctor", "prune --dry-run", "diff 1 latest"] {
        let on_a_terminal = |variables: &str| {
            let script = format!("TERM=xterm {variables} script -qec \"$0 {command}\" /dev/null");
            Ran::from(node.shell(&script).output().unwrap()).exits(0).stdout
        };
        assert!(on_a_terminal("").contains("\x1b[32m"), "{command}");
        assert!(!on_a_terminal("NO_COLOR=1").contains("\x1b[3"), "{command}");
        assert!(!node.ok(command).stdout.contains('\x1b'), "{command}");
    }
}
