//! Pins: by hand, and when etcd comes back suspiciously different.

use std::fs;

use crate::lab::{Action, Etcd, Minio, Node, Proxy};

fn job(keep: &str, store: &str) -> String {
    format!("[metrics]\ntextfile = 'metrics.prom'\n[jobs.j]\nkeep = {keep}\n{store}")
}

fn suspects_loss(node: &Node) -> bool {
    node.metric("data_loss_suspected{backup_job=\"j\"}") > 0.0
}

fn wipe(etcd: &mut Etcd) {
    etcd.stop(0);
    fs::remove_dir_all(&etcd.members[0].data_dir).unwrap();
    etcd.restart(0);
}

#[test]
fn a_pin_outlasts_the_index_and_any_node_can_set_or_lift_it() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let config = job("2", &minio.store());
    let [node, other] = ["cp-1", "cp-2"].map(|name| Node::named(name, etcd.url(), &config));
    let [here, there] = [(); 2].map(|()| node.save("--job j"));
    node.ok(&format!("pin {here}")).says("in local, offsite");
    other.ok(&format!("pin {there}")).says("in offsite");
    fs::remove_file(node.path("state/index.json")).unwrap();

    let later = node.save_times(2, "--job j");
    let all = [&[here.clone(), there.clone()], &later[..]].concat();
    assert_eq!((node.files(), minio.snapshots()), (all.clone(), all));
    assert_eq!(other.ok("list --json").json()[0]["pinned"], true);
    node.ok("prune --dry-run").says(&format!("{here}  keep    pinned"));
    other.run(&format!("delete {here}")).exits(1).says("unpin");
    node.run("delete --job j --all --yes").exits(1).says("deleted nothing");

    other.ok(&format!("unpin {here}"));
    node.ok(&format!("unpin {there}"));
    let last = [later[1].clone(), node.save("--job j")];
    assert_eq!((node.files(), minio.snapshots()), (last.to_vec(), last.to_vec()));
    node.run(&format!("pin {here}")).exits(1).says("found no snapshot called");
}

#[test]
fn a_store_that_was_down_gets_the_pin_and_an_unreadable_pin_holds() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    let node = Node::new(etcd.url(), &job("2", &proxy.store()));
    let [pinned, garbled] = [(); 2].map(|()| node.save("--job j"));
    proxy.rule(|_| Action::error(403, "AccessDenied"));
    node.run(&format!("pin {pinned}")).exits(3).says("a later run");
    proxy.heal();
    let key = format!(".pins/{garbled}.json");
    minio.put(&key, b"{\"version\": 2}");

    node.save_times(2, "--job j");
    assert_eq!(minio.snapshots()[..2], [pinned.clone(), garbled.clone()]);
    assert!(minio.keys().contains(&format!(".pins/{pinned}.json")));
    node.run(&format!("unpin {garbled}")).exits(1).says("newer etcd-snapshotd");
    minio.put(&key, b"");
    node.ok("prune --dry-run").says(&format!("{garbled}  keep    pinned"));
    node.ok(&format!("unpin {garbled}"));
    node.ok("prune");
    assert!(!minio.snapshots().contains(&garbled));
}

#[test]
fn the_last_snapshot_before_etcd_came_back_empty_is_pinned_and_raised() {
    let (mut etcd, minio) = (Etcd::start(), Minio::start());
    let node = Node::new(etcd.url(), &job("5", &minio.store()));
    etcd.fill(20, |_| Vec::new());
    let last_good = node.save("--job j");
    node.plant(&last_good, -4..0);
    assert!(!suspects_loss(&node));
    wipe(&mut etcd);

    let alarm = format!("{last_good} is pinned, since etcd's revision went back from 21 to 1");
    node.ok("save --job j").says(&alarm);
    node.save_times(5, "--job j");
    assert_eq!((node.files().len(), &node.files()[0]), (6, &last_good));
    assert_eq!(minio.snapshots(), node.files());
    assert!(suspects_loss(&node));
    node.ok("status").says(&alarm);
    node.ok("verify latest").says("`latest` may lack data");
    assert_eq!(node.ok("diff latest latest").stderr.matches("may lack data").count(), 1);

    node.ok(&format!("pin {last_good}"));
    node.save("--job j");
    assert!(!suspects_loss(&node) && node.files().contains(&last_good));
}

#[test]
fn a_node_that_lost_its_disk_too_pins_what_the_store_has() {
    let (mut etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    let node = Node::new(etcd.url(), &job("1", &proxy.store()));
    etcd.fill(3, |_| Vec::new());
    let last_good = node.save("--job j");
    wipe(&mut etcd);
    fs::remove_dir_all(node.path("state")).unwrap();
    crate::lab::wait_until("the next second", || {
        jiff::Timestamp::now().as_second() > crate::lab::node::seconds(&last_good)
    });

    proxy.rule(|_| Action::error(403, "AccessDenied"));
    node.run("save --job j").exits(3);
    proxy.heal();
    let newest = node.save("--job j");
    let blank = Node::named("spare", "unix://none", &job("1", &minio.store()));
    blank.run("status").says("other nodes have 2").says(&format!("{last_good} is pinned"));
    assert_eq!(minio.snapshots(), [last_good, newest]);
}

#[test]
fn a_mass_deletion_is_raised_once_but_expiring_events_never() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), &job("{ last = 1, monthly = 1000 }", ""));
    etcd.fill(6, |_| Vec::new());
    (0..8).for_each(|number| drop(etcd.ctl(&format!("put /registry/events/{number} x"))));
    let oldest = node.save("--job j");
    etcd.ctl("del --prefix /registry/events/");
    let before = node.save("--job j");
    assert!(!suspects_loss(&node));

    etcd.ctl("del /fill/0 /fill/4");
    node.ok("save --job j")
        .says(&format!("{before} is pinned, since etcd's keys fell from 6 to 2"));
    node.ok(&format!("unpin {before}"));
    let newest = node.save_times(2, "--job j").remove(1);
    assert!(!suspects_loss(&node) && !node.files().contains(&before));
    assert!(node.files().contains(&oldest) && node.files().contains(&newest));
}

#[test]
fn keys_that_go_little_by_little_raise_nothing_when_the_steps_are_pruned() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), &job("{ last = 1, monthly = 1000 }", ""));
    etcd.fill(10, |_| Vec::new());
    for gone in ["/fill/0", "/fill/0 /fill/4", "/fill/4 /fill/7", "/fill/7"] {
        etcd.ctl(&format!("del {gone}"));
        node.save("--job j");
        assert!(!suspects_loss(&node));
    }
}

#[test]
fn a_pin_that_arrives_after_the_listing_still_holds_and_a_lost_one_shows() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    let node = Node::new(etcd.url(), &job("2", &proxy.store()));
    let [pinned, newest] = [(); 2].map(|()| node.save("--job j"));
    Node::named("cp-2", etcd.url(), &minio.store()).ok(&format!("pin {pinned}"));
    node.run(&format!("delete {pinned} --store local")).exits(1).says("is pinned");

    let empty = "<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>";
    proxy.rule(move |request| match request.uri.query() {
        Some(query) if query.contains(".pins") => Action::Reply(200, empty.to_owned()),
        _ => Action::Pass,
    });
    node.ok("prune --keep 1").says("it has just been pinned");
    assert_eq!(minio.snapshots(), [pinned.clone(), newest]);

    proxy.heal();
    minio.delete(&pinned);
    node.run("status").exits(1).says("is pinned, but no store has it");
    node.ok(&format!("unpin {pinned}"));
    node.ok("status");
}

#[test]
fn in_cluster_scope_an_unpin_reaches_the_node_that_pinned_even_after_the_prune() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let config = job("1\nscope = 'cluster'", &minio.store());
    let [a, b] = ["a", "b"].map(|name| Node::named(name, etcd.url(), &config));
    let name = a.save("--job j");
    a.ok(&format!("pin {name}"));
    b.ok(&format!("unpin {name}"));
    b.save("--job j");
    a.ok("list");
    let newest = [a.save("--job j")];
    assert_eq!((a.files(), minio.snapshots()), (newest.to_vec(), newest.to_vec()));
}

#[test]
fn a_pin_in_an_addendum_that_has_just_been_written_stops_a_deletion() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    let node = Node::new(etcd.url(), &proxy.store());
    let names = node.save_times(2, "");
    let pin = |suffix: &str, state: &str, day: u8| {
        let json =
            format!(r#"{{"version":1,"state":"{state}","changedAt":"2026-12-0{day}T00:00:00Z"}}"#);
        minio.put(&format!(".pins/{}{suffix}.json", names[0]), json.as_bytes());
    };
    pin("", "pinned", 1);
    pin(".0000000000000002", "unpinned", 2);
    assert!(!node.ok("list").has("pinned"));

    // The scan does not see the last one, as if another node wrote it just after that.
    pin(".0000000000000003", "pinned", 3);
    let is_first = std::sync::atomic::AtomicBool::new(true);
    proxy.when(
        move |request| {
            request.uri.path().contains("0000000000000003")
                && is_first.swap(false, std::sync::atomic::Ordering::SeqCst)
        },
        || Action::error(404, "NoSuchKey"),
    );
    node.ok("prune --job on-demand --keep 1").says("it has just been pinned");
    assert_eq!(minio.snapshots(), names);
}
