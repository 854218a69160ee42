//! One snapshot a slot among the daemons of a cluster.

use std::fs;

use serde_json::Value;

use crate::lab::node::seconds;
use crate::lab::{Action, Daemon, Etcd, Minio, Node, Proxy, Version, wait_for, wait_until};

/// In seconds. Long enough for a dead claimant's lease to run out on a busy machine.
const SLOT: i64 = 8;

fn config(schedule: &str, keys: &str, store: &str) -> String {
    format!("[jobs.j]\nscope = 'cluster'\nschedule = '{schedule}'\njitter = '0s'\n{keys}\n{store}")
}

fn nodes(etcd: &Etcd, config: &str) -> Vec<Node> {
    etcd.members.iter().map(|member| Node::named(&member.name, &member.url, config)).collect()
}

fn manifest(minio: &Minio, name: &str) -> Value {
    serde_json::from_slice(&minio.get(&format!(".manifests/{name}.json"))).unwrap()
}

fn leader(etcd: &Etcd) -> usize {
    let leads = |member: &usize| {
        let status = etcd.etcdctl(*member).args(["endpoint", "status", "-w", "json"]).output();
        let status: Value = serde_json::from_slice(&status.unwrap().stdout).unwrap();
        status[0]["Status"]["leader"] == status[0]["Status"]["header"]["member_id"]
    };
    wait_for("a leader", || (0..etcd.members.len()).find(leads))
}

fn wait_until_all_saw(daemons: &[Daemon], name: &str) {
    for daemon in daemons {
        daemon.wait_for_log(name, 1);
        daemon.wait_until_idle();
    }
}

#[test]
fn three_daemons_take_one_snapshot_a_slot_while_the_claimant_is_killed() {
    let (etcd, minio) = (Etcd::cluster(Version::V3_5, 3), Minio::start());
    // Whoever finds this file takes it, and then hangs with the claim in its hand.
    let trap = etcd.dir.path().join("trap");
    let before = format!(
        "before = ['sh', '-c', 'if mv $0 $0.$SNAPSHOT_NODE; then while [ -d /proc/$PPID ]; do sleep 0.1; done; fi', '{}']",
        trap.display()
    );
    let nodes = nodes(
        &etcd,
        &config(&format!("@every {SLOT}s"), &format!("keep = 0\n{before}"), &minio.store()),
    );
    let mut daemons: Vec<_> = nodes.iter().map(|node| Some(node.daemon())).collect();
    wait_until("two slots", || minio.snapshots().len() >= 2);

    fs::write(&trap, "").unwrap();
    let is_trapped = |member: &usize| trap.with_extension(format!("m{member}")).exists();
    let claimant = wait_for("a claimant", || (0..3).find(is_trapped));
    assert!(
        etcd.ctl("get --prefix /").contains(&format!("/etcd-snapshotd/claims/prod/j\nm{claimant}"))
    );
    daemons[claimant] = None;
    let so_far = minio.snapshots().len();
    wait_until("two more slots", || minio.snapshots().len() >= so_far + 2);

    let names = minio.snapshots();
    let end = |name: &String| {
        let end: jiff::Timestamp =
            manifest(&minio, name)["slotEnd"].as_str().unwrap().parse().unwrap();
        end.as_second() / SLOT
    };
    let slots: Vec<_> = names.iter().map(end).collect();
    assert!(slots.windows(2).all(|pair| pair[1] == pair[0] + 1), "{slots:?}");
    assert!(names.iter().all(|name| *name == format!("j-prod-{}.zip", seconds(name))));
    for survivor in (0..3).filter(|member| *member != claimant) {
        nodes[survivor].ok("status");
    }
}

#[test]
fn a_follower_goes_first_and_every_node_judges_and_prunes_one_series() {
    let (etcd, minio) = (Etcd::cluster(Version::V3_4, 3), Minio::start());
    let nodes = nodes(&etcd, &config("@yearly", "keep = 2", &minio.store()));
    let leader = leader(&etcd);
    let mut daemons: Vec<_> =
        [leader, (leader + 1) % 3, (leader + 2) % 3].map(|member| nodes[member].daemon()).into();
    let first = wait_for("a snapshot", || minio.snapshots().pop());
    wait_until_all_saw(&daemons, &first);
    assert_eq!(minio.snapshots(), std::slice::from_ref(&first));
    assert!(nodes[leader].files().is_empty());
    assert_eq!(
        nodes[leader].ok("status --json").json()["jobs"][0]["stores"][1]["lastSnapshot"],
        first
    );
    assert_eq!(etcd.ctl("get --prefix /"), "");
    daemons.iter_mut().for_each(Daemon::stop);

    let save = |node: &Node| {
        let newest = seconds(&minio.snapshots().pop().unwrap());
        wait_until("the next second", || jiff::Timestamp::now().as_second() > newest);
        node.save("--job j")
    };
    let names: Vec<_> = nodes.iter().map(save).collect();
    assert_eq!(minio.snapshots(), names[1..]);
    // Nobody sends again what another node has pruned, nor deletes the series as a node's own.
    assert!(nodes[0].listed("offsite", "pending").is_empty());
    nodes[0].run("delete --job j --node m1 --all --yes").exits(1).says("found no snapshots");

    nodes[0].configure(&config("@every 1s", "", &minio.store()));
    wait_until("the series to be overdue", || nodes[0].health_in("offsite")["state"] == "overdue");
}

#[test]
fn another_node_takes_over_from_one_whose_upload_fails() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    proxy.rule(|_| Action::error(403, "AccessDenied"));
    let cut_off = Node::named("a", etcd.url(), &config("@yearly", "", &proxy.store()));
    let daemon = cut_off.daemon();
    daemon.wait_for_log("only partly saved", 1);
    wait_until("the next second", || {
        jiff::Timestamp::now().as_second() > seconds(&cut_off.files()[0])
    });

    let other = Node::named("b", etcd.url(), &config("@yearly", "", &minio.store()));
    other.daemon().wait_for_log(": saved ", 1);
    proxy.heal();
    cut_off.ok("status");
    assert_eq!(minio.snapshots(), other.files());
    assert!(cut_off.listed("offsite", "pending").is_empty());
}

#[test]
fn a_full_etcd_is_saved_without_a_claim_and_node_scope_never_writes() {
    let (mut etcd, minio) = (Etcd::plan(Version::V3_5, 1), Minio::start());
    etcd.members[0].flags.push("--quota-backend-bytes=200000".to_owned());
    let etcd = etcd.boot();
    let node = Node::new(etcd.url(), &minio.store());
    let applied = || etcd.json("endpoint status")[0]["Status"]["raftIndex"].take();
    let before = applied();
    node.daemon().wait_for_log(": saved ", 1);
    assert_eq!(applied(), before);

    let mut put = etcd.etcdctl(0);
    put.args(["put", "a", &"x".repeat(50_000)]);
    wait_until("the alarm", || !put.output().unwrap().status.success());
    node.configure(&config("@every 2s", "", &minio.store()));
    let daemon = node.daemon();
    daemon.wait_for_log("cannot claim this slot", 1);
    daemon.wait_for_log(": saved j-prod-", 1);
}

#[test]
fn cluster_scope_needs_a_store() {
    Node::without_etcd("[jobs.j]\nscope = 'Cluster'").run("run").exits(2).says("needs a store");
}

#[test]
fn a_member_that_came_back_as_its_own_cluster_fills_no_slot_for_the_real_one() {
    let (real, stray, minio) = (Etcd::start(), Etcd::start(), Minio::start());
    for (name, etcd) in [("stray", &stray), ("real", &real)] {
        let node = Node::named(name, etcd.url(), &config("@yearly", "", &minio.store()));
        node.daemon().wait_for_log(": saved ", 1);
    }
    assert_eq!(minio.snapshots().len(), 2);
}
