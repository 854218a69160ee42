//! What etcd makes of a restored data directory.

use std::fs;

use crate::lab::{self, Etcd, Minio, Node, Version, output_of, samples, wait_until};

const BUMP: u64 = 1_000_000_000;

/// Deep enough for branch pages, with overwrites, deletes, a compaction and a lease.
fn write_history(etcd: &Etcd) {
    etcd.fill(700, |number| lab::noise(if number == 9 { 300_000 } else { 400 }, number as u64));
    etcd.ctl("del --prefix /fill/2");
    etcd.ctl(&format!("compact --physical {}", etcd.revision() - 50));
    etcd.fill(20, |_| b"again".to_vec());
    let lease = etcd.json("lease grant 3000")["ID"].as_i64().unwrap();
    etcd.ctl(&format!("put --lease={lease:x} leased yes"));
}

fn assert_it_works_on(etcd: &mut Etcd) {
    etcd.ctl("put after restore");
    etcd.ctl("del --prefix /fill/3");
    etcd.ctl(&format!("compact --physical {}", etcd.revision()));
    etcd.ctl("defrag");
    let keys = etcd.keys(0);
    etcd.stop_all();
    etcd.start_all();
    assert_eq!(etcd.keys(0), keys);

    let newcomer = etcd.add_learner();
    let id = etcd.json("member list")["members"]
        .as_array()
        .unwrap()
        .iter()
        .find(|member| member["isLearner"] == true)
        .unwrap()["ID"]
        .as_u64()
        .unwrap();
    wait_until("the promotion", || {
        etcd.etcdctl(0)
            .args(["member", "promote", &format!("{id:x}")])
            .output()
            .unwrap()
            .status
            .success()
    });
    etcd.wait_for(newcomer);
    assert_eq!(etcd.keys(newcomer), keys);
}

#[test]
fn without_a_bump_one_member_or_three_hold_exactly_what_the_source_held() {
    for version in Version::ALL {
        let source = Etcd::cluster(version, 1);
        write_history(&source);
        let node = Node::new(source.url(), "");
        let name = node.save("");
        for size in [1, 3] {
            let mut etcd = Etcd::plan(version, size);
            for member in 0..size {
                node.ok(&format!(
                    "restore {name} {} --bump-revision 0",
                    etcd.restore_flags(member)
                ));
            }
            etcd.start_all();
            for member in 0..size {
                assert_eq!(
                    (etcd.keys(member), etcd.hash(member)),
                    (source.keys(0), source.hash(0))
                );
            }
            assert_eq!(
                (etcd.revision(), etcd.ctl("lease list")),
                (source.revision(), source.ctl("lease list"))
            );
            assert_it_works_on(&mut etcd);
        }
    }
}

#[test]
fn by_default_the_revision_moves_on_and_old_watchers_are_told_to_resync() {
    for version in Version::ALL {
        let mut etcd = Etcd::cluster(version, 1);
        write_history(&etcd);
        let node = Node::new(etcd.url(), "");
        node.save("");
        let (keys, saved) = (etcd.keys(0), etcd.revision());
        etcd.fill(200, |_| Vec::new());
        let remembered = etcd.revision();
        etcd.stop(0);

        let restore = format!("restore latest {} --replace", etcd.restore_flags(0));
        node.ok(&restore)
            .says("marked compacted")
            .says("Now start etcd")
            .says(&format!("from etcd {}", version.number()));
        etcd.restart(0);
        assert_eq!((etcd.keys(0), etcd.revision()), (keys, saved + BUMP));
        let watch = etcd
            .etcdctl(0)
            .args(["watch", "/", "--prefix", &format!("--rev={remembered}")])
            .output()
            .unwrap();
        assert!(String::from_utf8_lossy(&watch.stderr).contains("compacted"));
        assert_it_works_on(&mut etcd);

        // A bumped database can be backed up, and a second restore would take the revision back.
        assert_eq!(node.ok("save --json").json()["revision"], etcd.revision());
        etcd.stop_all();
        let first = restore.replace("latest", &node.files()[0]);
        node.ok(&format!("{first} --dry-run")).says("--bump-revision 2000000000");
        assert_eq!(node.ok(&format!("{first} --json")).json()["revision"], saved + 2 * BUMP);
        node.ok(&format!("{first} --bump-revision {BUMP}"))
            .says("restore again with --replace --bump-revision 3000000000");
    }
}

#[test]
fn members_restored_by_us_and_by_etcdutl_form_one_cluster() {
    let source = Etcd::start();
    write_history(&source);
    let node = Node::new(source.url(), "");
    node.save("");
    node.ok("export latest --output plain.db");
    let flags = ["--bump-revision=5000", "--mark-compacted=true", "--initial-cluster-token=new"];
    let mut etcd = Etcd::plan(Version::V3_5, 3);
    let wal = |etcd: &Etcd| {
        fs::read(etcd.members[0].data_dir.join("member/wal/0000000000000000-0000000000000000.wal"))
            .unwrap()
    };
    for member in [0, 1] {
        etcd.restore_with_etcdutl(member, &node.path("plain.db"), &flags);
    }
    let theirs = wal(&etcd);
    for member in [0, 2] {
        node.ok(&format!(
            "restore plain.db {} {} --replace",
            etcd.restore_flags(member),
            flags.join(" ")
        ));
    }
    let ours = wal(&etcd);
    assert!(theirs.starts_with(&ours) && theirs[ours.len()..].iter().all(|byte| *byte == 0));

    etcd.start_all();
    etcd.ctl("put after restore");
    assert_eq!([etcd.hash(0), etcd.hash(2)], [etcd.hash(1), etcd.hash(1)]);
    assert_eq!(etcd.revision(), source.revision() + 5001);
}

#[test]
fn the_commands_of_one_dry_run_give_one_cluster_even_if_a_newer_snapshot_appears() {
    for version in Version::ALL {
        let (mut etcd, minio) = (Etcd::cluster(version, 3), Minio::start());
        write_history(&etcd);
        let node = Node::new(etcd.url(), &minio.store());
        let name = node.save("");
        let (keys, saved) = (etcd.keys(0), etcd.revision());

        let flags = etcd.restore_flags(1);
        for vague in [format!("latest {flags} --bump-revision 7"), format!("{name} {flags}")] {
            node.run(&format!("restore {vague}"))
                .exits(2)
                .says(&format!("restore {name} "))
                .says("--name m1")
                .says("--bump-revision");
        }
        let text = node
            .ok("restore latest --dry-run")
            .says(&format!("revision  {saved}"))
            .says("ago)")
            .stdout;
        assert_eq!(text.matches("\netcd-snapshotd restore ").count(), 3);
        let plan = node.ok("restore latest --dry-run --json").json();
        assert!(!text.contains(plan["initialClusterToken"].as_str().unwrap()));
        etcd.ctl("put newer yes");
        node.save("");

        etcd.stop_all();
        for (member, step) in etcd.members.iter().zip(plan["members"].as_array().unwrap()) {
            // Each on a blank host, with the same configuration.
            let host = Node::named(&member.name, "unix://none", &minio.store());
            let command = step["command"].as_str().unwrap().replacen("etcd-snapshotd", "\"$0\"", 1);
            let command = command.replace("/var/lib/etcd", member.data_dir.to_str().unwrap());
            output_of(
                &mut host.shell(
                    &command.replace(
                        node.dir.path().to_str().unwrap(),
                        host.dir.path().to_str().unwrap(),
                    ),
                ),
            );
        }
        etcd.start_all();
        assert_eq!((etcd.keys(2), etcd.revision()), (keys, saved + BUMP));
        assert_eq!([etcd.hash(0), etcd.hash(1)], [etcd.hash(2), etcd.hash(2)]);
    }
}

#[test]
fn alarms_are_cleared_while_users_and_leases_survive() {
    for version in Version::ALL {
        let mut source = Etcd::plan(version, 1);
        source.members[0].flags.push("--quota-backend-bytes=200000".to_owned());
        let mut source = source.boot();
        let lease = source.json("lease grant 5")["ID"].as_i64().unwrap();
        source.ctl(&format!("put --lease={lease:x} leased yes"));
        let mut keep_alive = source.etcdctl(0);
        let _alive = lab::Process::spawn(
            keep_alive.args(["lease", "keep-alive", &format!("{lease:x}")]),
            source.dir.path().join("lease.log"),
        );
        source.enable_auth("hunter2");
        wait_until("the alarm", || {
            !source
                .etcdctl(0)
                .args(["put", "a", &"x".repeat(50_000)])
                .output()
                .unwrap()
                .status
                .success()
        });
        let node = Node::new(source.url(), "username = 'root'\npassword = 'hunter2'");
        node.ok("save").says("NOSPACE");
        node.run("cluster health").exits(1).says("NOSPACE");

        let mut etcd = Etcd::plan(version, 1);
        node.ok(&format!("restore latest {}", etcd.restore_flags(0)))
            .says("Cleared the old cluster's alarms: NOSPACE");
        etcd.client_flags.clone_from(&source.client_flags);
        etcd.start_all();
        etcd.ctl("put writable again");
        // The key was there at the restored revision, and goes when its lease runs out.
        assert_eq!(
            etcd.ctl(&format!("get leased --print-value-only --rev={}", source.revision() + BUMP)),
            "yes\n"
        );
        wait_until("the lease to expire", || etcd.ctl("get leased").is_empty());
        etcd.client_flags.clear();
        assert!(!etcd.etcdctl(0).args(["get", "a"]).output().unwrap().status.success());
    }
}

#[test]
fn after_a_lost_quorum_the_survivor_is_restored_by_explicit_option() {
    let mut etcd = Etcd::cluster(Version::V3_5, 3);
    write_history(&etcd);
    let keys = etcd.keys(0);
    etcd.stop(1);
    etcd.stop(2);
    let node = Node::new(etcd.url(), "");
    node.run("save").exits(1);
    let stale = node.save("--allow-stale");
    etcd.stop(0);
    let database = etcd.members[0].data_dir.join("member/snap/db").display().to_string();

    for (snapshot, option) in [(stale, "--allow-suspect"), (database, "--skip-hash-check")] {
        let mut alone = Etcd::plan(Version::V3_5, 1);
        let restore = format!("restore {snapshot} {}", alone.restore_flags(0));
        node.run(&restore).exits(1).says(option);
        node.ok(&format!("{restore} {option}"));
        alone.start_all();
        assert_eq!(alone.keys(0), keys);
    }
}

#[test]
fn the_etcd_3_6_sample_boots_with_its_own_hash() {
    let node = Node::without_etcd("");
    fs::write(node.path("sample"), samples::raw()).unwrap();
    let mut etcd = Etcd::plan(Version::V3_5, 1);
    node.ok(&format!("restore sample {} --bump-revision 0", etcd.restore_flags(0)))
        .says("from etcd 3.6");
    etcd.start_all();
    assert_eq!((etcd.hash(0), etcd.revision()), (2_319_468_727u64.into(), 204));
}

#[test]
fn a_dry_run_leaves_out_no_member_that_was_added_later() {
    let mut etcd = Etcd::start();
    assert_it_works_on(&mut etcd);
    let node = Node::new(etcd.url(), "");
    node.save("");
    node.ok("export latest --output plain.db");
    for (snapshot, newcomer) in [("latest", "# on m1, at "), ("plain.db", ", at ")] {
        let ran = node
            .ok(&format!("restore {snapshot} --dry-run"))
            .says(&format!("{newcomer}{}", etcd.members[1].peer_url));
        assert_eq!(ran.stdout.matches("\netcd-snapshotd restore ").count(), 2);
    }
    node.ok("restore latest --data-dir alone").says("had 2 members, and this one has 1");
}
