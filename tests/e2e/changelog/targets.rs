//! Which point a target means, and what is refused.

use std::fs;

use etcd_client::PutOptions;
use jiff::Timestamp;

use super::{Recording, export, gaps, restored, revision_at, segments};
use crate::lab::{Etcd, RUNTIME, Version, noise, output_of, program, wait_until};

#[test]
fn a_time_means_the_last_revision_before_it() {
    let mut rig = Recording::start("");
    let start = rig.etcd.revision();
    let first = rig.put("/key", "1");
    let between = Timestamp::now();
    let second = rig.put("/key", "2");
    let idle = Timestamp::now();
    wait_until("a mark", || {
        rig.node.logged("local")["at"].as_str().unwrap().parse::<Timestamp>().unwrap() > idle
    });

    assert_eq!(revision_at(&rig.node, "latest"), start);
    assert_eq!(revision_at(&rig.node, &format!("latest --to-time {idle}")), second);
    rig.node.set_env("TZ", "<+0530>-5:30");
    let local =
        between.display_with_offset(jiff::tz::Offset::from_seconds(19_800).unwrap()).to_string();
    let ran =
        export(&rig.node, &format!("latest --to-time {}", &local[11..local.len() - 6])).exits(0);
    assert_eq!(ran.says(&format!("which is {between:.0}")).json()["revision"], first);

    export(&rig.node, "latest --to-time 2020-01-01T00:00:00Z")
        .exits(1)
        .says("starts after it")
        .says(&format!("is revision {start} ("));
    export(&rig.node, "latest --to-revision 999")
        .exits(1)
        .says("ends before it")
        .says(&format!("is revision {second} ("));
    export(&rig.node, "latest --to-time yesterday").exits(2).says("is not a time");
    export(&rig.node, "./config.toml --to-revision end").exits(2).says("a path has no change log");

    // What was written while the daemon was away has no time of its own.
    rig.stop();
    rig.etcd.put("/key", "3");
    let unseen = Timestamp::now() + jiff::SignedDuration::from_millis(1100);
    wait_until("that time to pass", || Timestamp::now() > unseen);
    rig.resume();
    rig.put("/key", "4");
    let ran = export(&rig.node, &format!("latest --to-time {unseen}"))
        .exits(0)
        .says("may be older than you asked for");
    assert_eq!(ran.json()["revision"], second);
}

#[test]
fn overlapping_segments_are_applied_once_and_a_missing_or_damaged_one_is_never_skipped() {
    let mut rig = Recording::start("");
    let revisions = ["a", "b", "c"].map(|value| rig.put("/key", value));
    rig.stop();
    // The daemon records these again, in other pieces.
    let later: Vec<_> =
        segments(&rig.node).into_iter().filter(|(_, end, _)| *end > revisions[0]).collect();
    let saved: Vec<_> = later.iter().map(|(.., path)| (path, fs::read(path).unwrap())).collect();
    for (path, _) in &saved {
        fs::remove_file(path).unwrap();
    }
    let overlap = rig.etcd.put("/key", "d");
    rig.resume();
    rig.node.wait_for_log_in("local", overlap);
    rig.put("/key", "e");
    let [hole, end] = ["f", "g"].map(|value| rig.put("/key", value));
    rig.stop();
    for (path, bytes) in saved {
        fs::write(path, bytes).unwrap();
    }
    let etcd = restored(&rig.node, Version::V3_5, "latest --to-revision end --bump-revision 0");
    assert_eq!((etcd.keys(0), etcd.hash(0)), (rig.etcd.keys(0), rig.etcd.hash(0)));

    let (segment, last_good) =
        (rig.segment(hole), format!("can be reached is revision {}", hole - 1));
    let mut bytes = fs::read(&segment).unwrap();
    // In every frame, since one without a revision is not needed.
    for end in memchr::memmem::find_iter(&bytes.clone(), b"etcd-log").skip(1).chain([bytes.len()]) {
        bytes[end - 1] ^= 1;
    }
    fs::write(&segment, bytes).unwrap();
    rig.node.run("verify --all").exits(1).says("its checksum is wrong");
    let target = Etcd::plan(Version::V3_5, 1);
    let restore = |point: &str| {
        rig.node.run(&format!("restore latest --to-revision {point} {}", target.restore_flags(0)))
    };
    restore("end").exits(1).says("is damaged").says(&last_good);
    fs::remove_file(&segment).unwrap();
    for point in ["end", &end.to_string()] {
        restore(point).exits(1).says("is missing").says(&last_good);
    }
    assert!(!target.members[0].data_dir.exists());
    assert_eq!(gaps(&rig.node, "local")[0]["from"]["revision"], hole - 1);
}

#[test]
fn a_short_lease_shifts_no_revision_and_still_expires() {
    let rig = Recording::start("");
    let mut client = rig.etcd.client(0);
    let mut leased = |key: &str| {
        let lease = RUNTIME.block_on(client.lease_grant(2, None)).unwrap().id();
        RUNTIME.block_on(client.put(key, "", Some(PutOptions::new().with_lease(lease)))).unwrap();
    };
    leased("/in-the-base");
    rig.node.save("--name manual");
    leased("/in-the-log");
    let revision = rig.put("/last", "");
    let then = format!("get / --prefix --rev {revision}");
    wait_until("both leases to end", || !rig.etcd.ctl("get /in --prefix").contains("/in"));

    let etcd = restored(
        &rig.node,
        Version::V3_5,
        &format!("latest --to-revision {revision} --bump-revision 0"),
    );
    assert_eq!(etcd.json(&then)["kvs"], rig.etcd.json(&then)["kvs"]);
    wait_until("them to end here too", || etcd.keys(0) == rig.etcd.keys(0));
}

#[test]
fn every_member_gets_the_same_data_from_one_plan() {
    let mut rig = Recording::start("");
    let revision = rig.put("/key", "logged");
    let mut etcd = Etcd::plan(Version::V3_5, 3);
    let refused =
        rig.node.run(&format!("restore latest --to-revision end --json {}", etcd.restore_flags(0)));
    let plan = refused.exits(2).says("one exact --to-revision").json();
    let name = rig.node.files().remove(0);
    let files = format!("copy {name}, .manifests/{name}.json, .changelog to");
    assert!(plan["notes"].to_string().contains(&files), "{plan}");
    rig.put("/key", "too late");
    for (member, step) in etcd.members.iter().zip(plan["members"].as_array().unwrap()) {
        let command = step["command"].as_str().unwrap().strip_prefix("etcd-snapshotd ").unwrap();
        assert!(command.contains(&format!("--to-revision {revision} ")), "{command}");
        rig.node.ok(&command.replace(
            etcd.members[0].data_dir.to_str().unwrap(),
            member.data_dir.to_str().unwrap(),
        ));
    }
    etcd.start_all();
    assert_eq!(etcd.ctl("get /key --print-value-only"), "logged\n");
    assert!(
        etcd.revision() > 1_000_000_000
            && etcd.keys(1) == etcd.keys(0)
            && etcd.keys(2) == etcd.keys(0)
    );

    rig.stop();
    std::fs::remove_file(rig.node.snapshot(&format!(".manifests/{name}.json"))).unwrap();
    std::fs::remove_file(rig.node.path("state/index.json")).unwrap();
    export(&rig.node, &format!("{name} --to-revision {revision}"))
        .exits(1)
        .says("no manifest gives");
}

#[test]
fn an_export_suits_etcdutl_and_a_compact_one_has_no_history() {
    let rig = Recording::start("");
    // Enough records for three levels of tree, and a deletion of several megabytes.
    let name = |round: usize, number: usize| format!("/many/{round}/{number}/{}", "x".repeat(3000));
    for round in 0..10 {
        let puts: Vec<_> = (0..100)
            .map(|number| etcd_client::TxnOp::put(name(round, number), noise(500, 1), None))
            .collect();
        RUNTIME.block_on(rig.etcd.client(0).txn(etcd_client::Txn::new().and_then(puts))).unwrap();
    }
    rig.etcd.put("/large", noise(1_400_000, 2));
    rig.etcd.ctl("del /many/ --prefix");
    rig.put("/first", "2");
    let file = rig.node.path("exported.db");
    let mut sizes = Vec::new();
    for flags in ["", " --compact"] {
        export(&rig.node, &format!("latest --to-revision end{flags}")).exits(0);
        output_of(program("etcd-3.5", "etcdutl").args(["snapshot", "status"]).arg(&file));
        sizes.push(file.metadata().unwrap().len());
        let mut etcd = Etcd::plan(Version::V3_5, 1);
        etcd.restore_with_etcdutl(0, &file, &[]);
        etcd.start_all();
        assert_eq!((etcd.keys(0), etcd.revision()), (rig.etcd.keys(0), rig.etcd.revision()));
        etcd.put("/first", "3");
        assert_eq!(etcd.json("get /first")["kvs"][0]["version"], 3);
    }
    assert!(sizes[1] * 4 < sizes[0], "{sizes:?}");
}

#[test]
fn a_plan_says_how_much_of_the_log_it_would_drop() {
    let rig = Recording::start("");
    let revisions = ["a", "b", "c"].map(|value| rig.put("/key", value));
    let dropped = |target: &str| {
        rig.node.ok(&format!("restore latest --dry-run --json{target}")).json()["dropped"].take()
    };
    assert_eq!(
        (&dropped("")["revisions"], &dropped("")["end"]["revision"]),
        (&3.into(), &revisions[2].into())
    );
    assert_eq!(dropped(&format!(" --to-revision {}", revisions[1]))["revisions"], 1);
    assert!(dropped(" --to-revision end").is_null());
    rig.node.ok("restore latest --dry-run").says("This drops 3 revisions");
}
