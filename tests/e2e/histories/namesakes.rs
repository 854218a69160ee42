//! Two different snapshots of one name.

use std::fs;

use super::{Offsite, advised, damage, for_member, lines_of, paste};
use crate::lab::node::Ran;
use crate::lab::{self, Etcd, Node, Relay, Version};

/// Two nodes saved in one second. The store has the winner's 57 keys, and the loser kept its 50.
struct Race {
    _source: (Etcd, Relay),
    offsite: Offsite,
    winner: Node,
    loser: Node,
    name: String,
}

impl Race {
    fn run() -> Self {
        let (etcd, offsite) = (Etcd::start(), Offsite::new());
        let (relay, config) = (Relay::to(&etcd), offsite.config("scope = 'cluster'"));
        let winner = Node::named("m0", etcd.url(), &config);
        let loser = Node::named("m1", &relay.url, &config);
        let second = jiff::Timestamp::now().strftime("%F %T").to_string();
        let save = |node: &Node| {
            let mut save = node.command("save --job main --json");
            save.env("LD_PRELOAD", lab::libfaketime()).env("FAKETIME", &second);
            Ran::from(
                save.envs([("DONT_FAKE_MONOTONIC", "1"), ("NO_FAKE_STAT", "1")]).output().unwrap(),
            )
        };
        etcd.fill(50, |_| Vec::new());
        relay.hold();
        let name = std::thread::scope(|scope| {
            let late = scope.spawn(|| save(&loser));
            relay.wait_for_stream(1);
            etcd.fill(57, |_| Vec::new());
            let won = save(&winner);
            relay.release();
            late.join().unwrap().exits(3).says("another snapshot of that name");
            won.exits(0).name()
        });
        assert_eq!(loser.files(), std::slice::from_ref(&name));
        Self { _source: (etcd, relay), offsite, winner, loser, name }
    }

    /// The winner's file, the store's and the loser's.
    fn files(&self) -> [Vec<u8>; 3] {
        let Self { offsite, winner, loser, name, .. } = self;
        [winner.snapshot(name), offsite.path(name), loser.snapshot(name)]
            .map(|path| fs::read(path).unwrap())
    }
}

#[test]
fn the_members_of_one_plan_get_equal_data_or_a_refusal() {
    let Race { winner, loser, name, .. } = &Race::run();
    let mut etcd = Etcd::plan(Version::V3_5, 2);
    let cluster = etcd.initial_cluster();
    let lines_on = |planner: &Node| {
        let plan = planner.ok(&format!("restore latest --dry-run --initial-cluster {cluster}"));
        let own = |(member, (line, node)): (usize, (&String, &Node))| {
            let [theirs, ours] = [planner, node].map(|node| node.dir.path().to_str().unwrap());
            for_member(&line.replace(theirs, ours), &etcd, member)
        };
        lines_of(&plan).iter().zip([winner, loser]).enumerate().map(own).collect::<Vec<_>>()
    };
    assert!(lines_on(loser).iter().all(|line| line.contains("--from offsite")));

    let lines = lines_on(winner);
    paste(winner, &lines[0]).exits(0);
    paste(loser, &lines[1])
        .exits(1)
        .says(&format!("two different snapshots are called {name}"))
        .says("pick one with --from");
    paste(loser, &format!("{} --from local", lines[1]))
        .exits(1)
        .says("pick another copy with --from");
    assert!(!etcd.members[1].data_dir.join("member").exists());
    paste(loser, &format!("{} --from offsite", lines[1])).exits(0);

    etcd.start_all();
    assert_eq!(etcd.keys(0).as_array().unwrap().len(), 57);
    assert_eq!(etcd.keys(1), etcd.keys(0));
}

#[test]
fn no_upload_and_no_repair_takes_one_file_for_the_other() {
    let race = Race::run();
    let Race { offsite, winner, loser, name, .. } = &race;
    let whole = race.files();
    assert!(whole[0] == whole[1] && whole[1] != whole[2]);

    let mut daemon = loser.daemon();
    daemon.wait_for_log("another snapshot of that name", 1);
    daemon.stop();
    assert_eq!(loser.listed("offsite", "pending"), std::slice::from_ref(name));
    loser.run("verify --all --repair").exits(3).says("not repaired");
    assert!(race.files() == whole);

    for path in [offsite.path(name), loser.snapshot(name)] {
        damage(&path);
        let damaged = race.files();
        loser.run("verify --all --repair").exits(1).says("no other store has a good copy");
        assert!(race.files() == damaged);
        winner.ok("verify --all --repair");
        assert!(race.files()[1] == whole[1]);
    }
}

#[test]
fn the_loser_is_healthy_again_once_it_gives_its_file_up() {
    let Race { offsite, loser, name, .. } = &Race::run();
    let status = loser.run("status").exits(1).says("which node m0 took");
    paste(loser, &advised(&status.stdout, "delete")).exits(0);
    loser.ok("status");
    assert!(loser.files().is_empty() && offsite.has(name));
}
