//! Which deleted objects `recover` and `get` find, with objects that are written straight to etcd.

use std::time::Duration;

use serde_json::{Value, json};

use crate::changelog::{JOB, Recording};
use crate::lab::aged_log::{AgedLog, KeyValue};
use crate::lab::node::Ran;
use crate::lab::{Etcd, Node, Process, wait_until};
use crate::recover::keys_with;

const CARTS: &str = "apiextensions.k8s.io/customresourcedefinitions/carts.example.com";

pub fn put(etcd: &Etcd, path: &str, more: Value) -> u64 {
    let name = path.rsplit('/').next().unwrap();
    let mut object = more;
    object["kind"] = object.get("kind").cloned().unwrap_or("Thing".into());
    (object["apiVersion"], object["metadata"]["name"]) = ("v1".into(), name.into());
    etcd.put(format!("/registry/{path}"), object.to_string())
}

pub fn delete(etcd: &Etcd, path: &str) -> u64 {
    etcd.ctl(&format!("del /registry/{path}"));
    etcd.revision()
}

fn mark(etcd: &Etcd, path: &str) -> u64 {
    put(etcd, path, json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}))
}

fn paths(ran: &Ran, action: &str) -> String {
    keys_with(&ran.json(), action).join(" ").replace("/registry/", "")
}

#[test]
fn a_namespace_comes_back_as_it_last_was_whole_and_offers_what_it_needs() {
    let mut rig = Recording::start("");
    let (etcd, claim) = (&rig.etcd, "persistentvolumeclaims/shop/data");
    let contents = [claim, "example.com/carts/shop/a", "services/specs/shop/web"];
    for path in ["namespaces/shop", "persistentvolumes/disk", "configmaps/shop/retired"] {
        put(etcd, path, json!({}));
    }
    put(etcd, CARTS, json!({"spec": {"group": "example.com", "names": {"plural": "carts"}}}));
    put(etcd, claim, json!({"kind": "PersistentVolumeClaim", "spec": {"volumeName": "disk"}}));
    put(etcd, contents[2], json!({"kind": "Service", "spec": {"ports": [{"nodePort": 30080}]}}));
    put(etcd, contents[1], json!({"spec": "old"}));
    // So the base of the search is not the newest snapshot, and the replay compacts.
    delete(etcd, "configmaps/shop/retired");
    rig.node.save("--job main");
    let whole = put(etcd, contents[1], json!({"spec": "new"}));
    mark(etcd, "namespaces/shop");
    for path in contents.into_iter().chain(["persistentvolumes/disk"]) {
        mark(etcd, path);
        delete(etcd, path);
    }
    (0..20).for_each(|_| _ = etcd.put("/churn", vec![b'x'; 5000]));
    rig.node.wait_for_log_in("local", etcd.revision());
    let recover = "recover -n shop --before-delete --json";
    rig.node.run(&format!("{recover} --apply")).exits(1).says("shop is still terminating");

    // The log misses the last two deletions.
    rig.stop();
    let (etcd, node) = (&rig.etcd, &rig.node);
    etcd.ctl(&format!("compact {}", delete(etcd, "namespaces/shop")));
    delete(etcd, CARTS);
    let cart = node.ok("get cart/a -n shop --before-delete -o json").json();
    assert_eq!(cart["spec"], "new");
    assert_eq!(cart["metadata"]["resourceVersion"], whole.to_string());
    node.run("get cm/never -n shop --before-delete").exits(1).says("not found among the deletions");

    let plan = node.ok(recover).says("node ports");
    let own = format!("namespaces/shop {claim} {} {}", contents[2], contents[1]);
    assert_eq!(paths(&plan, "create"), own);
    let needed = [CARTS, "persistentvolumes/disk"].map(|path| format!("/registry/{path}"));
    assert_eq!(plan.json()["missingDependencies"], json!(needed));
    assert_eq!(paths(&node.ok("recover ns/shop --before-delete --json"), "create"), own);
    let named = node.ok("recover cm/retired -n shop --before-delete --with-dependencies --json");
    assert_eq!(paths(&named, "create"), "namespaces/shop configmaps/shop/retired");

    let done = node.ok(&format!("{recover} --with-dependencies --apply"));
    assert_eq!(keys_with(&done.json(), "created").len(), 6);
    assert!(!etcd.ctl("get /registry --prefix").contains("deletionTimestamp"));
}

#[test]
fn a_period_gives_its_own_deletions_and_a_point_never_a_terminating_object() {
    let rig = Recording::start("");
    let (etcd, node) = (&rig.etcd, &rig.node);
    for name in ["before", "plain", "slow", "marked", "after", "edited"] {
        put(etcd, &format!("pods/shop/{name}"), json!({"metadata": {"labels": {"is": name}}}));
    }
    put(etcd, CARTS, json!({}));
    put(etcd, "example.com/carts/shop/a", json!({}));
    mark(etcd, "pods/shop/slow");
    let since = delete(etcd, "pods/shop/before");
    delete(etcd, "pods/shop/plain");
    put(etcd, "pods/shop/edited", json!({}));
    delete(etcd, "pods/shop/slow");
    let until = mark(etcd, "pods/shop/marked");
    delete(etcd, "pods/shop/after");
    delete(etcd, "pods/shop/marked");
    mark(etcd, CARTS);
    delete(etcd, "example.com/carts/shop/a");
    let gone = delete(etcd, CARTS);
    node.wait_for_log_in("local", gone);

    // A snapshot's own old revisions give the same as the log.
    let without_log = Node::new(etcd.url(), "");
    without_log.save("");
    for node in [node, &without_log] {
        let plan = |what: &str| node.ok(&format!("recover {what} --json"));
        let between =
            |more| paths(&plan(&format!("{more} --deleted-between {since} {until}")), "create");
        assert_eq!(between("-A"), "pods/shop/plain pods/shop/slow pods/shop/marked");
        assert_eq!(between("pods -n shop -l is=slow"), "pods/shop/slow");
        let point = plan(&format!("pods -n shop --to-revision {until}"));
        assert_eq!(paths(&point, "create"), "pods/shop/after");
        assert_eq!(paths(&point, "terminating"), "pods/shop/marked");
        let definition = plan(&format!("--prefix /registry/{CARTS} --to-revision {}", gone - 1));
        assert_eq!(paths(&definition, "create"), format!("{CARTS} example.com/carts/shop/a"));
    }
    node.run(&format!("recover -A --deleted-between {until} {since}")).exits(1).says("earlier");
    node.run("recover cm -A --before-delete").exits(1).says("found nothing");
}

#[test]
fn an_object_that_the_cluster_deletes_again_fails_the_recovery() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), "");
    for path in ["configmaps/shop/a", "configmaps/shop/b"] {
        put(&etcd, path, json!({}));
    }
    node.save("");
    etcd.ctl("del --prefix /registry");
    node.ok("recover cm -n shop --before-delete").says("2 keys went missing since");
    let mut command = node.command("recover cm -n shop --before-delete --apply");
    let mut recovery = Process::spawn(&mut command, node.path("recover.log"));
    wait_until("the object", || etcd.ctl("del /registry/configmaps/shop/b") == "1\n");
    assert_eq!(recovery.child.wait().unwrap().code(), Some(1));
    let log = recovery.log();
    assert!(
        log.contains("reverted  /registry/configmaps/shop/b") && log.contains("1 created"),
        "{log}"
    );
}

fn owned(uid: &str, kind: &str, owner: &str) -> Value {
    let owners = json!([{"uid": owner, "kind": kind, "controller": !owner.is_empty()}]);
    json!({"metadata": {"uid": uid, "ownerReferences": owners}})
}

#[test]
fn what_went_with_an_owner_or_a_definition_is_found_even_when_that_is_back() {
    let rig = Recording::start("");
    let (etcd, node) = (&rig.etcd, &rig.node);
    let chain = ["deployments/shop/web", "replicasets/shop/web-1", "pods/shop/web-1-a"];
    put(etcd, chain[0], owned("d", "", ""));
    put(etcd, chain[1], owned("r", "Deployment", "d"));
    put(etcd, chain[2], owned("p", "ReplicaSet", "r"));
    put(etcd, "pods/shop/replaced", owned("o", "ReplicaSet", "r"));
    put(etcd, CARTS, json!({}));
    put(etcd, "example.com/carts/mail/a", json!({}));
    mark(etcd, CARTS);
    for path in ["example.com/carts/mail/a", CARTS, "pods/shop/replaced"].into_iter().chain(chain) {
        delete(etcd, path);
    }
    let recover = |what: &str| {
        node.wait_for_log_in("local", etcd.revision());
        node.ok(&format!("recover {what} --before-delete --json"))
    };
    assert_eq!(paths(&recover("rs -n shop"), "create"), chain[1]);
    let done = recover("-n shop --apply");
    assert_eq!(paths(&done, "created"), chain.join(" "));
    assert_eq!(paths(&done, "unrelated"), "pods/shop/replaced");

    // The garbage collector strikes again, and Helm installs the definition anew.
    delete(etcd, chain[1]);
    delete(etcd, chain[2]);
    put(etcd, CARTS, json!({"spec": "new"}));
    assert_eq!(paths(&recover("-n shop"), "create"), chain[1..].join(" "));
    assert_eq!(paths(&recover("crd/carts.example.com"), "create"), "example.com/carts/mail/a");

    // An operator's own object, outside any namespace, takes its dependents along.
    put(etcd, "example.com/tenants/blog", owned("t", "", ""));
    put(etcd, "configmaps/blog/settings", owned("c", "Tenant", "t"));
    delete(etcd, "example.com/tenants/blog");
    delete(etcd, "configmaps/blog/settings");
    assert_eq!(paths(&recover("-n blog"), "create"), "configmaps/blog/settings");
}

#[test]
fn a_burst_has_the_objects_that_finalizers_kept_for_longer() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), "");
    let claim = "persistentvolumeclaims/shop/data";
    put(&etcd, claim, json!({}));
    (0..10).for_each(|number| _ = put(&etcd, &format!("configmaps/shop/{number}"), json!({})));
    etcd.ctl("del --prefix /registry/configmaps");
    let marked = mark(&etcd, claim);
    (0..101).for_each(|_| _ = etcd.put("/churn", "x"));
    delete(&etcd, claim);
    node.save("");

    let burst = &node.ok("changes --deleted --json").json()["bursts"][0];
    assert_eq!((&burst["until"], &burst["deletions"]), (&json!(marked), &json!(11)));
    let plan = node.ok(&format!("recover -A --deleted-between {} {marked} --json", burst["since"]));
    assert!(paths(&plan, "create").contains(claim));
}

#[test]
fn a_plan_that_is_known_to_be_incomplete_is_not_applied() {
    let mut rig = Recording::start("");
    let contents = ["configmaps/shop/a", "configmaps/shop/b"];
    for path in ["namespaces/shop"].into_iter().chain(contents) {
        put(&rig.etcd, path, json!({}));
    }
    let whole = rig.etcd.revision();
    mark(&rig.etcd, "namespaces/shop");
    rig.node.wait_for_log_in("local", delete(&rig.etcd, contents[0]));
    rig.break_by_compaction();
    rig.daemon().wait_for_log(" saved ", 1);
    let (etcd, node) = (&rig.etcd, &rig.node);
    let without_log = Node::new(etcd.url(), "");
    without_log.save("");
    delete(etcd, contents[1]);
    delete(etcd, "namespaces/shop");
    for value in ["1", "2"] {
        etcd.put("/registry/secrets/mail/key", format!("k8s:enc:aesgcm:v1:key:{value}"));
    }
    let end = delete(etcd, "secrets/mail/key");
    node.wait_for_log_in("local", end);

    for (node, what, why) in [
        (node, "-n shop --before-delete", "shop began before the period"),
        (&without_log, "-n shop --before-delete", "shop began before the period"),
        (node, &format!("-n shop --deleted-between {whole} end"), "does not reach back"),
        (node, "secret/key -n mail --before-delete", "--encryption-config"),
        (node, &format!("secret -n mail -l app=a --to-revision {}", end - 1), "which objects -l"),
        (node, &format!("cm -n shop --to-revision {}", whole + 2), "was already terminating"),
    ] {
        let refused = node.run(&format!("recover {what} --apply --json")).exits(1).json();
        assert!(refused["obstacles"][0].as_str().unwrap().contains(why), "{refused}");
    }
    assert_eq!(etcd.revision(), end);
    node.ok(&format!("recover -A --to-revision {}", whole + 2)).says("was already terminating");
    node.ok("changes secret -n mail -l app=a").says("cannot read 2 values");
    let plan = node.ok(&format!("recover -n shop --to-revision {whole} --json"));
    assert_eq!(keys_with(&plan.json(), "create").len(), 3);
    node.ok("changes").says("has an earlier part");

    let up_to_the_end = format!("recover -n shop --deleted-between {} end", end - 5);
    assert!(!node.ok(&up_to_the_end).has("the backup ends"));
    rig.stop();
    rig.etcd.put("/unrecorded", "");
    rig.node.ok(&up_to_the_end).says(&format!("the backup ends at revision {end}"));
}

#[test]
fn a_deletion_that_began_more_than_a_day_ago_is_searched_from_its_start() {
    let etcd = Etcd::start();
    let mut nodes = [Node::new(etcd.url(), JOB)];
    let mut log = AgedLog::begin(&mut nodes, &etcd, Duration::from_hours(32));
    let object = |more: &str| format!(r#"{{"apiVersion":"v1","kind":"T","metadata":{{{more}}}}}"#);
    let (shop, [a, b]) =
        ("/registry/namespaces/shop", ["a", "b"].map(|it| format!("/registry/pods/shop/{it}")));
    let put = |key: &str, more: &str| KeyValue::put(&etcd, key, &object(more));
    let delete = |key: &str| {
        etcd.ctl(&format!("del {key}"));
        KeyValue::deletion(key)
    };
    let marked = r#""deletionTimestamp":"2027-01-01T00:00:00Z""#;
    log.append(
        [put(shop, ""), put(&a, ""), put(&b, ""), put(shop, marked), delete(&a)],
        Duration::from_mins(1),
    );
    log.seal();
    log.append([delete(&b), delete(shop)], Duration::from_hours(15));
    log.seal();
    let plan = nodes[0].ok("recover -n shop --before-delete --json");
    assert_eq!(keys_with(&plan.json(), "create"), [shop, &a, &b]);
}
