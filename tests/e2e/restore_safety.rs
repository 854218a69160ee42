//! What a restore does to the directory that it is given, above all when it fails.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use crate::lab::node::{BINARY, Ran, entries, tree};
use crate::lab::samples::{k3s_zip, raw};
use crate::lab::{self, Etcd, Node, Version, output_of, program};

fn node_with_sample() -> Node {
    let node = Node::without_etcd("");
    fs::write(node.path("sample"), raw()).unwrap();
    node
}

#[test]
fn bad_input_leaves_the_target_byte_for_byte_as_it_was() {
    let node = node_with_sample();
    node.ok("restore sample --data-dir data --wal-dir wal");
    let mut flipped = raw();
    flipped[30_000] ^= 1;
    for (name, bytes) in [("cut", &k3s_zip()[..3000]), ("flipped", &flipped), ("text", b"hello")] {
        fs::write(node.path(name), bytes).unwrap();
    }
    let before = tree(node.dir.path());
    let target = "--data-dir data --wal-dir wal --replace";
    for (arguments, code, cause) in [
        ("sample".to_owned(), 2, "give --data-dir"),
        ("sample --data-dir data".to_owned(), 1, "add --replace"),
        (
            "sample --data-dir data --replace".to_owned(),
            1,
            "give the --wal-dir that etcd runs with",
        ),
        ("sample --data-dir .".to_owned(), 1, "give that as --data-dir"),
        ("sample --data-dir new --wal-dir wal --if-empty".to_owned(), 1, "only part of a member"),
        (
            format!(
                "data/member/snap/db {target} --skip-hash-check --name a --initial-cluster a=http://a:1,b=http://b:1 --bump-revision 1"
            ),
            2,
            "would diverge",
        ),
        ("sample --data-dir new --wal-dir wal".to_owned(), 1, "add --replace"),
        ("sample --data-dir data/member --replace".to_owned(), 1, "the folder above it"),
        ("sample --data-dir new --wal-dir data".to_owned(), 1, "a folder of its own"),
        ("cut --data-dir new/deep --wal-dir new/wal".to_owned(), 1, "cut short"),
        (format!("cut {target}"), 1, "cut short"),
        (format!("flipped {target}"), 1, "does not match"),
        (format!("text {target} --skip-hash-check --allow-suspect"), 1, "not an etcd snapshot"),
        (format!("missing {target}"), 1, "cannot open missing"),
        (
            format!("sample {target} --name c --initial-cluster a=http://a:1"),
            2,
            "does not hold this member",
        ),
        (
            format!("sample {target} --name a --initial-cluster a=http://a:1,b=http://a:1"),
            2,
            "twice",
        ),
        (
            format!(
                "sample {target} --name a --initial-cluster a=http://a:1 --initial-advertise-peer-urls http://b:1"
            ),
            2,
            "make them agree",
        ),
        (format!("sample {target} --initial-cluster default=a:1"), 2, "not a peer URL"),
        (format!("sample {target} --bump-revision 0 --mark-compacted"), 2, "above 0"),
        (format!("sample {target} --bump-revision 9223372036854775807"), 1, "run out of revisions"),
        (format!("sample {target} --dry-run"), 0, "Nothing was changed"),
    ] {
        node.run(&format!("restore {arguments}")).exits(code).says(cause);
        assert!(tree(node.dir.path()) == before, "{arguments}");
    }
}

#[test]
fn too_little_space_is_refused_before_anything_is_written() {
    let node = node_with_sample();
    let script = r#"mkdir data; mount -t tmpfs -o size=1060k tmpfs data
        "$0" restore sample --data-dir data || echo "exit $?, leaving [$(ls -A data)]""#;
    Ran::from(node.with_own_mounts(script).output().unwrap())
        .says("not enough space")
        .says("for 48.0 KiB more")
        .says("exit 1, leaving []");
}

#[test]
fn a_directory_that_etcd_is_using_is_always_refused() {
    for version in Version::ALL {
        let mut etcd = Etcd::plan(version, 1);
        let wal = etcd.dir.path().join("wal").display().to_string();
        etcd.members[0].flags.push(format!("--wal-dir={wal}"));
        let (etcd, node) = (etcd.boot(), node_with_sample());
        for target in [etcd.restore_flags(0), format!("--data-dir elsewhere --wal-dir {wal}")] {
            node.run(&format!("restore sample {target} --replace"))
                .exits(1)
                .says("a running etcd")
                .says("stop it first");
        }
        etcd.ctl("put still running");
    }
}

#[test]
fn on_a_mount_point_under_a_read_only_parent_only_member_is_swapped() {
    let node = node_with_sample();
    let script = r#"mkdir -p parent/data; mount --bind parent parent; mount -o remount,bind,ro parent
        mount -t tmpfs tmpfs parent/data; mkdir parent/data/lost+found
        "$0" restore sample --data-dir parent/data; echo old >parent/data/member/marker
        "$0" restore sample --data-dir parent/data --replace
        cd parent/data; echo holds: $(ls -A | sed 's/[0-9].*//'); cat member.before-restore-*/marker; test ! -e member/marker"#;
    let ran = Ran::from(node.with_own_mounts(script).output().unwrap()).exits(0);
    ran.says("holds: lost+found member member.before-restore-\nold");
}

#[test]
fn the_new_member_belongs_to_whoever_owned_the_old_one() {
    let node = node_with_sample();
    let restore = "restore sample --data-dir data --wal-dir wal --replace";
    node.ok(restore);
    // Only root can give files away. For anybody else, the owner is the user who runs the tests.
    let owner = if rustix::process::geteuid().is_root() {
        12_345
    } else {
        rustix::process::geteuid().as_raw()
    };
    output_of(
        Command::new("chown")
            .arg("-R")
            .arg(owner.to_string())
            .args([node.path("data/member"), node.path("wal")]),
    );
    node.ok(restore).says(&format!("belong to user {owner}"));
    for (path, _) in [tree(&node.path("data/member")), tree(&node.path("wal"))].concat() {
        assert_eq!(path.metadata().unwrap().uid(), owner, "{}", path.display());
    }
}

#[test]
fn the_printed_undo_brings_the_old_member_back() {
    let mut etcd = Etcd::plan(Version::V3_5, 1);
    let wal = etcd.dir.path().join("it's a wal");
    etcd.members[0].flags.push(format!("--wal-dir={}", wal.display()));
    let (mut etcd, node) = (etcd.boot(), node_with_sample());
    etcd.ctl("put old data");
    let keys = etcd.keys(0);
    etcd.stop(0);

    let mut restore = node
        .command(&format!("restore sample {} --replace --json --wal-dir", etcd.restore_flags(0)));
    let report = Ran::from(restore.arg(&wal).output().unwrap()).exits(0).json();
    etcd.restart(0);
    assert_eq!(etcd.keys(0).as_array().unwrap().len(), 151);
    etcd.stop(0);
    output_of(&mut node.shell(report["undo"].as_str().unwrap()));
    etcd.restart(0);
    assert_eq!(etcd.keys(0), keys);
}

/// Runs a restore that gets `SIGKILL` on entering `syscall` for the `number`th time, if it gets there.
fn is_killed(node: &Node, arguments: &str, syscall: &str, number: usize) -> bool {
    let strace = program("tools", "strace");
    let mut command = node.environment(strace.get_program().to_str().unwrap());
    command.env("LD_LIBRARY_PATH", lab::tool_libraries()).args(["-f", "-o", "/dev/null", "-e"]);
    command
        .arg(format!("inject={syscall}:signal=KILL:when={number}"))
        .arg(BINARY)
        .args(arguments.split(' '));
    let ran = Ran::from(command.output().unwrap());
    assert!(matches!(ran.code, None | Some(0)), "{ran:?}");
    ran.code.is_none()
}

fn copy(from: &Path, to: &Path) {
    fs::remove_dir_all(to).ok();
    output_of(Command::new("cp").args(["-a", "--sparse=always"]).args([from, to]));
}

#[test]
fn killed_at_any_step_it_leaves_the_old_member_the_new_one_or_none_that_boots() {
    for (version, separate_wal) in [(Version::V3_4, false), (Version::V3_5, true)] {
        let (mut etcd, node) = (Etcd::plan(version, 1), node_with_sample());
        let [disk, pristine, killed] =
            ["disk", "pristine", "killed"].map(|name| etcd.dir.path().join(name));
        etcd.members[0].data_dir = disk.join("data");
        let mut restore = format!("restore sample {} --replace", etcd.restore_flags(0));
        etcd.members[0]
            .flags
            .extend(["--heartbeat-interval=10", "--election-timeout=100"].map(String::from));
        if separate_wal {
            let flag = format!("--wal-dir={}", disk.join("wal").display());
            restore = format!("{restore} {flag}");
            etcd.members[0].flags.push(flag);
        }
        fs::create_dir(&disk).unwrap();
        etcd.start_all();
        etcd.ctl("put old data");
        etcd.stop(0);
        copy(&disk, &pristine);
        let old_database = fs::read(disk.join("data/member/snap/db")).unwrap();

        // Every change to a folder is followed by an fsync, so this visits every state on disk.
        let mut outcomes = Vec::new();
        for number in 1.. {
            copy(&pristine, &disk);
            if !is_killed(&node, &restore, "fsync", number) {
                break;
            }
            copy(&disk, &killed);
            outcomes
                .push((!etcd.refuses_to_start(0)).then(|| etcd.keys(0).as_array().unwrap().len()));
            etcd.stop(0);

            copy(&killed, &disk);
            node.ok(&restore);
            let members = entries(&disk.join("data"));
            assert!(
                members.iter().all(|name| disk.join("data").join(name).join("snap/db").exists()),
                "{members:?}"
            );
            assert!(
                fs::read(disk.join("data").join(&members[1]).join("snap/db")).unwrap()
                    == old_database
            );
            etcd.restart(0);
            assert_eq!(etcd.keys(0).as_array().unwrap().len(), 151);
            etcd.stop(0);
        }
        outcomes.dedup();
        assert_eq!(outcomes, [Some(1), None, Some(151)]);
    }
}

#[test]
fn a_wal_that_is_linked_from_the_member_is_not_left_behind() {
    let node = node_with_sample();
    node.ok("restore sample --data-dir data --wal-dir disk");
    std::os::unix::fs::symlink(node.path("disk"), node.path("data/member/wal")).unwrap();
    let old_wal = tree(&node.path("disk"));
    node.ok("restore sample --data-dir data --wal-dir data/member/wal --replace --name other");
    assert_eq!(entries(&node.path("data/member/wal")).len(), 1);
    assert!(tree(&node.path("disk")) == old_wal);
}
