//! `dir` stores on a share that vanishes, hangs, fills up, or has other writers.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use crate::lab::node::{Ran, entries, seconds};
use crate::lab::{Etcd, Node, output_of, wait_for};

const STORE: &str = "[stores.share]\ntype = 'dir'\npath = 'share'\n";

fn node_with_share(etcd: &Etcd, rest: &str) -> Node {
    let node = Node::new(etcd.url(), &format!("{STORE}{rest}"));
    fs::create_dir(node.path("share")).unwrap();
    node
}

#[test]
fn a_share_that_is_not_mounted_is_noticed_and_gets_its_backlog_later() {
    let etcd = Etcd::start();
    let node = node_with_share(&etcd, "folder = 'prod'");
    let first = node.save("");
    fs::rename(node.path("share"), node.path("away")).unwrap();
    for (command, code) in [
        ("save", 3),
        ("list", 3),
        ("prune", 3),
        ("doctor", 1),
        (&format!("verify {first} --from share"), 1),
    ] {
        node.run(command).exits(code).says("share does not exist (mount it");
    }
    assert!(!node.path("share").exists());

    fs::rename(node.path("away"), node.path("share")).unwrap();
    node.save("");
    assert_eq!(entries(&node.path("share/prod"))[2..], node.files());
    assert_eq!(output_of(&mut node.shell("find share/prod -perm /077")), b"");
}

#[test]
fn a_share_that_hangs_costs_one_timeout() {
    let etcd = Etcd::start();
    let node = node_with_share(&etcd, "timeout = '2s'");
    let now = seconds(&node.save(""));
    // Opening a pipe that has no writer blocks as a dead mount does.
    let pipes =
        format!("seq -f share/.manifests/on-demand-cp-1-%.0f.zip.json {} {}", now + 1, now + 200);
    output_of(&mut node.shell(&format!("{pipes} | xargs mkfifo")));
    node.run("save").exits(3).says("no progress for 2s (check the mount");
    assert_eq!(node.files().len(), 2);
}

#[test]
fn a_share_that_is_full_or_read_only_says_what_to_do() {
    let etcd = Etcd::start();
    etcd.fill_with_noise(2);
    let node = node_with_share(&etcd, "min_free_space = '3MiB'");
    let save_on = |options: &str| -> Ran {
        let script = format!(
            "mount -t tmpfs -o {options} none share; \"$0\" save || find share -type f ! -name '*.json' | wc -l"
        );
        node.with_own_mounts(&script).output().unwrap().into()
    };
    assert!(save_on("size=4m").says("min_free_space keeps 3.0 MiB").stdout.ends_with("\n0\n"));
    save_on("ro").says("the unit needs ReadWritePaths=");
}

#[test]
fn partial_files_go_at_once_if_they_are_ours_and_after_a_day_if_not() {
    let etcd = Etcd::start();
    let node = node_with_share(&etcd, "");
    node.save("");
    // strace kills it at the first rename that only a `dir` store makes.
    let strace = crate::lab::program("tools", "strace");
    let ours = wait_for("a partial file", || {
        let names = (0..30).map(|ahead| jiff::Timestamp::now().as_second() + ahead);
        let targets =
            names.map(|at| format!("-P{}/on-demand-cp-1-{at}.zip", node.path("share").display()));
        let mut command = node.environment(strace.get_program().to_str().unwrap());
        command.env("LD_LIBRARY_PATH", crate::lab::tool_libraries()).args(targets);
        command.args([
            "-f",
            "-o/dev/null",
            "-einject=/rename:signal=KILL",
            crate::lab::node::BINARY,
            "save",
        ]);
        assert!(!command.output().unwrap().status.success());
        entries(&node.path("share")).into_iter().find(|name| name.contains("-part-"))
    });
    assert_eq!(node.listed("share", "successful").len(), 1);

    let theirs = ".etcd-snapshotd-part-000000000000-abcdef";
    fs::create_dir_all(node.path("share/.pins")).unwrap();
    let [deep, live, old] =
        [format!(".manifests/{ours}"), theirs.to_owned(), format!(".pins/{theirs}")]
            .map(|name| node.path("share").join(name));
    for path in [&deep, &live] {
        fs::write(path, "x").unwrap();
    }
    File::create(&old).unwrap().set_modified(SystemTime::now() - Duration::from_hours(25)).unwrap();
    node.save("");
    let left = [node.path("share").join(ours), deep, live, old].map(|path| path.exists());
    assert_eq!(left, [false, false, true, false]);
    assert_eq!(node.listed("share", "successful"), node.files());
}

#[test]
fn a_link_to_the_snapshot_folder_is_not_a_second_copy() {
    let etcd = Etcd::start();
    let node = Node::new(
        etcd.url(),
        "[jobs.j]\nremote_keep = 1\n[stores.nas]\ntype = 'dir'\npath = 'link'",
    );
    std::os::unix::fs::symlink("state/snapshots", node.path("link")).unwrap();
    for _ in 0..2 {
        node.run("save --job j").exits(3).says("is snapshot_dir itself");
    }
    assert_eq!(node.files().len(), 2);
}
