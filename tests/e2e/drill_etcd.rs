//! The etcd that a drill boots: where it comes from, and how it is contained.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use crate::lab::node::{entries, tree};
use crate::lab::{Etcd, Node, Process, Version, samples, wait_for, wait_until};

/// A program in etcd's place, which does not tell its version.
fn script(node: &Node, name: &str, body: &str) -> String {
    let body = format!("[ \"$1\" != --version ] || exit 1\n{body}");
    // Written by a child, so that no other test's fork holds it open as it is run.
    let mut write =
        node.shell(&format!("printf '#!/bin/sh\\n%s\\n' \"$1\" >{name}; chmod +x {name}"));
    crate::lab::output_of(write.arg(body));
    node.path(name).display().to_string()
}

fn is_gone(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z"))
}

#[test]
fn it_is_found_on_the_path_or_as_the_running_member_and_else_nothing_is_booted() {
    let mut etcd = Etcd::cluster(Version::V3_5, 1);
    let mut node = Node::new(etcd.url(), "[jobs.j]\ndrill_schedule = '@weekly'");
    node.set_env("PATH", "/nowhere");
    node.save("");
    let binary =
        |node: &Node| node.ok("drill --json").json()["etcdBinary"].as_str().unwrap().to_owned();
    assert!(binary(&node).starts_with("/proc/"));
    // One that is older than the snapshot is passed over.
    node.set_env("PATH", Version::V3_4.binary().trim_end_matches("/etcd"));
    assert!(binary(&node).starts_with("/proc/"));
    node.ok("keep-etcd");
    etcd.stop(0);
    assert!(binary(&node).ends_with("state/drill-etcd"));
    fs::remove_file(node.path("state/drill-etcd")).unwrap();
    node.run("drill").exits(3).says("is etcd 3.4, which is older");
    node.set_env("PATH", Version::V3_5.binary().trim_end_matches("/etcd"));
    assert_eq!(binary(&node), Version::V3_5.binary());

    node.set_env("PATH", "/nowhere");
    let ran =
        node.run("drill").exits(3).says("not booted").says("its hash and structure are right");
    assert!(!ran.stdout.contains("passed"));
    node.run("drill --etcd-binary ./absent").exits(2).says("not a program");
}

#[test]
fn the_kept_copy_is_replaced_only_when_it_differs_from_the_members() {
    let etcd = Etcd::cluster(Version::V3_5, 1);
    let node = Node::new(etcd.url(), "[jobs.j]\ndrill_schedule = '@weekly'");
    let (kept, real) = (node.path("state/drill-etcd"), fs::read(Version::V3_5.binary()).unwrap());
    let keep = || {
        node.ok("keep-etcd");
        assert!(fs::read(&kept).unwrap() == real);
        kept.metadata().unwrap().ino()
    };
    assert_eq!(keep(), keep());

    let mut of_the_same_size = real.clone();
    *of_the_same_size.last_mut().unwrap() ^= 1;
    for stale in [of_the_same_size, [&real[..], b"longer"].concat()] {
        fs::write(&kept, stale).unwrap();
        keep();
    }
}

#[test]
fn one_that_is_older_than_the_snapshot_is_not_booted_even_if_it_was_named() {
    let node = Node::without_etcd("");
    fs::write(node.path("sample"), samples::raw()).unwrap();
    for version in [Version::V3_4, Version::V3_5] {
        let wrapper = script(&node, "wrapper", &format!("exec {} \"$@\"", version.binary()));
        for (etcd, is_started) in [(version.binary(), false), (wrapper, true)] {
            let why = format!("is of etcd 3.6, but {etcd} is etcd {}", version.number());
            let ran = node.run(&format!("drill ./sample --json --etcd-binary {etcd}"));
            let report = ran.exits(3).says(&why).json();
            assert_eq!([&report["result"], &report["level"]], ["not booted", "structure"]);
            assert_eq!(report["bootSeconds"].is_number(), is_started);
            // What etcd 3.6 itself answered for the sample.
            assert_eq!(report["hashKv"] == 2_319_468_727_u32, is_started);
        }
    }
}

#[test]
fn one_that_fails_or_serves_other_data_fails_the_drill() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), "");
    etcd.put("/app/a", "1");
    node.ok(&format!("export {} --output sample", node.save("")));
    let broken = script(&node, "broken", "echo 'no such flag' >&2; exit 2");
    node.run(&format!("drill ./sample --etcd-binary {broken}"))
        .exits(1)
        .says("did not boot")
        .says("no such flag");

    let real = Version::V3_5.binary();
    let amnesiac = script(&node, "amnesiac", &format!("rm -r data; exec {real} \"$@\""));
    node.run(&format!("drill ./sample --etcd-binary {amnesiac}"))
        .exits(1)
        .says("revision 1, but the snapshot holds 2");
    // The same keys and revision, with one letter of every key changed.
    let rotten = script(
        &node,
        "rotten",
        &format!("LC_ALL=C sed -i 's|/app/|/apq/|g' data/member/snap/db; exec {real} \"$@\""),
    );
    node.run(&format!("drill ./sample --etcd-binary {rotten}")).exits(1).says("HashKV");
}

#[test]
fn it_is_private_holds_up_no_snapshot_and_does_not_outlive_a_kill() {
    let etcd = Etcd::start();
    let mut node = Node::new(
        etcd.url(),
        "[jobs.j]\nschedule = '@every 1s'\nkeep = 0\ndrill_schedule = '@weekly'",
    );
    // It serves where the drill does not look, so the drill goes on waiting.
    let (real, pid_file) = (Version::V3_5.binary(), node.path("pid"));
    let body = format!(
        "echo $$ >{}; exec {real} \"$@\" --listen-client-urls=unix://other:0",
        pid_file.display()
    );
    let slow = script(&node, "slow", &body);
    node.set_env("ETCD_SNAPSHOTD_ETCD_BINARY", slow);
    let scratch = node.path("state/scratch");
    let booted = || {
        wait_until("its socket", || {
            tree(&scratch).iter().any(|(path, _)| path.ends_with("other:0"))
        });
        wait_for("its ID", || fs::read_to_string(&pid_file).ok()).trim().to_owned()
    };

    node.save("--job j");
    let by_hand =
        Process::spawn(&mut node.shell("umask 000; exec \"$0\" drill"), node.path("drill.log"));
    let pid = booted();
    for (path, _) in tree(&scratch) {
        assert_eq!(
            path.metadata().map_or(0, |it| it.permissions().mode() & 0o077),
            0,
            "{}",
            path.display()
        );
    }
    let sockets = entries(format!("/proc/{pid}/fd").as_ref()).into_iter().filter_map(|fd| {
        let open = fs::read_link(format!("/proc/{pid}/fd/{fd}")).ok()?;
        Some(format!(" {} ", open.to_str()?.strip_prefix("socket:[")?.trim_end_matches(']')))
    });
    let tcp = ["tcp", "tcp6"]
        .map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default())
        .concat();
    assert!(sockets.map(|socket| assert!(!tcp.contains(&socket))).count() >= 2);
    drop(by_hand);
    wait_until("it to die with the drill", || is_gone(&pid));

    let left = entries(&scratch);
    let mut daemon = node.daemon();
    assert!(!scratch.join(&left[0]).exists());
    let (pid, so_far) = (booted(), daemon.count(": saved "));
    daemon.wait_for_log(": saved ", so_far + 2);
    daemon.stop();
    assert!(is_gone(&pid) && entries(&scratch).is_empty());
}
