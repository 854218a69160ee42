//! `recover`, against a live etcd. The real API server's part is in `kubernetes`.

use etcd_client::PutOptions;
use serde_json::Value;

use crate::changelog::Recording;
use crate::histories::{advised, paste};
use crate::lab::{Etcd, Node, RUNTIME, Version, noise, wait_for};

pub fn keys_with(report: &Value, action: &str) -> Vec<String> {
    let keys = report["keys"].as_array().unwrap().iter().filter(|key| key["action"] == action);
    keys.map(|key| key["key"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn exactly_one_namespace_is_listed_and_nothing_is_written_without_apply() {
    let rig = Recording::start("");
    let paths =
        ["namespaces/NS", "services/specs/NS/web", "example.com/carts/NS/a", "configmaps/NS/a"];
    let keys = |name| paths.map(|path| format!("/registry/{}", path.replace("NS", name)));
    for key in keys("shop").into_iter().chain(keys("shop2")) {
        rig.etcd.put(key, "{}");
    }
    let whole = rig.put("/registry/clusterroles/shop", "{}");
    let all = rig.etcd.ctl("get /registry --prefix");
    for key in keys("shop") {
        rig.etcd.ctl(&format!("del {key}"));
    }
    let now = rig.put("/unrelated", "");

    let diff = rig.node.ok(&format!("diff {whole} end --prefix /registry")).stdout;
    assert!(
        diff.matches("deleted").count() == 4
            && diff.lines().count() == 5
            && !diff.contains("shop2"),
        "{diff}"
    );
    let recover = format!("recover --namespace shop --to-revision {whole} --json");
    assert_eq!(keys_with(&rig.node.ok(&recover).json(), "create"), keys("shop"));
    rig.node
        .run("recover --namespace shop --to-revision end")
        .exits(1)
        .says(&format!("last complete at --to-revision {whole}"));

    rig.etcd.put(
        "/registry/namespaces/shop",
        r#"{"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}"#,
    );
    rig.node.run(&format!("{recover} --apply")).exits(1).says("still terminating");
    assert_eq!(rig.etcd.revision(), now + 1);
    rig.etcd.ctl("del /registry/namespaces/shop");
    assert_eq!(
        keys_with(&rig.node.ok(&format!("{recover} --apply")).json(), "created"),
        keys("shop")
    );
    assert_eq!(rig.etcd.ctl("get /registry --prefix"), all);

    rig.node.run("recover --namespace shop").exits(2).says("--to-revision");
    rig.node.run("recover --snapshot latest").exits(2).says("--prefix");
    rig.node.run("recover --snapshot latest --namespace shop/").exits(2).says("small letters");
}

#[test]
fn only_missing_keys_are_created_in_their_old_order_and_leased_ones_on_request() {
    // With so small a limit, every batch has to be sent again key by key.
    for flags in [vec![], vec!["--max-txn-ops=3".to_owned()]] {
        let mut etcd = Etcd::plan(Version::V3_4, 1);
        etcd.members[0].flags = flags;
        let etcd = etcd.boot();
        for key in ["/app/z-owner", "/app/kept", "/app/edited", "/app/a-dependent", "/app/z-owner"]
        {
            etcd.put(key, noise(600_000, 1));
        }
        let mut client = etcd.client(0);
        let lease = RUNTIME.block_on(client.lease_grant(900, None)).unwrap().id();
        RUNTIME
            .block_on(client.put("/app/lock", "me", Some(PutOptions::new().with_lease(lease))))
            .unwrap();
        let node = Node::new(etcd.url(), "");
        node.save("");
        etcd.ctl("del /app/z-owner");
        etcd.ctl("del /app/a-dependent");
        etcd.ctl(&format!("lease revoke {lease:x}"));
        etcd.put("/app/edited", "newer");

        let recover = |more: &str| {
            node.ok(&format!("recover --snapshot latest --prefix /app/ --apply --json{more}"))
                .json()
        };
        let report = recover("");
        assert_eq!(keys_with(&report, "created"), ["/app/z-owner", "/app/a-dependent"]);
        let others =
            ["same", "differs", "leased"].map(|action| keys_with(&report, action).concat());
        assert_eq!(others, ["/app/kept", "/app/edited", "/app/lock"]);
        assert_eq!(etcd.ctl("get /app/edited --print-value-only"), "newer\n");
        assert_eq!(
            etcd.json("get /app/z-owner")["kvs"][0]["value"],
            etcd.json("get /app/kept")["kvs"][0]["value"]
        );

        let later = Node::new(etcd.url(), "");
        later.save("");
        later.ok("recover --key /app/lock --before-delete --leased").says("for only 60s");
        assert_eq!(keys_with(&recover(" --leased"), "created"), ["/app/lock"]);
        assert!(etcd.ctl(&format!("lease timetolive {lease:x} --keys")).contains("TTL(900s)"));
        let revision = etcd.revision();
        assert!(
            keys_with(&recover(" --leased"), "created").is_empty() && etcd.revision() == revision
        );
    }
}

#[test]
fn an_overwrite_is_guarded_by_its_plan_and_can_be_undone() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), "");
    node.configure(&format!("[encryption]\nrecipients = '{}'", node.new_key("key")));
    let put_all = |value: &str| ["/app/a", "/app/b", "/other"].map(|key| etcd.put(key, value));
    let values = || etcd.ctl("get --prefix / --print-value-only").replace('\n', " ");
    put_all("good");
    node.save("");
    put_all("bad");
    let recover = "recover --snapshot latest --prefix /app/ --identity key";
    node.ok(&format!("{recover} --apply")).says("--overwrite");
    let guarded = || {
        let plan = node.ok(&format!("{recover} --overwrite --json")).json();
        format!("{recover} --overwrite --apply --expect {}", plan["digest"].as_str().unwrap())
    };
    let outdated = guarded();
    etcd.put("/app/b", "newer");
    node.run(&outdated).exits(1).says("changed since that plan");
    etcd.put("/app/a", "good");
    let outdated = guarded();
    etcd.ctl("del /app/a");
    node.run(&outdated).exits(1).says("changed since that plan");
    etcd.put("/app/a", "bad");

    // Nothing is written unless the live values have been saved.
    let folder = node.path("state/replaced");
    std::fs::write(&folder, "").unwrap();
    node.run(&guarded()).exits(1).says("nothing was written");
    assert_eq!(values(), "bad newer bad ");
    std::fs::remove_file(&folder).unwrap();

    let done = node.ok(&guarded()).says("2 overwritten").says(".db.age");
    assert_eq!(values(), "good good bad ");
    node.ok(&format!("{recover} --overwrite --apply")).says("2 unchanged");
    paste(&node, &advised(&done.stdout, "recover")).exits(0);
    assert_eq!(values(), "bad newer bad ");
}

#[test]
fn a_key_that_is_written_between_the_plan_and_the_overwrite_stays() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), "");
    etcd.put("/hot", "good");
    node.save("");
    let mut written = etcd.put("/hot", "0");
    let conflict = std::thread::scope(|scope| {
        let recover = "recover --snapshot latest --key /hot --overwrite --apply";
        let attempts = scope.spawn(|| {
            wait_for("a conflict", || Some(node.run(recover)).filter(|ran| ran.has("conflict")))
        });
        let mut client = etcd.client(0);
        while !attempts.is_finished() {
            written += 1;
            RUNTIME.block_on(client.put("/hot", written.to_string(), None)).unwrap();
        }
        attempts.join().unwrap()
    });
    conflict.exits(1).says("1 not overwritten");
}

#[test]
fn etcds_limits_cost_only_the_value_that_is_too_large() {
    let source = Etcd::start();
    source.put("/a/large", noise(300_000, 1));
    (0..70).for_each(|number| _ = source.put(format!("/a/small-{number}"), "x"));
    let backup = Node::new(source.url(), "");
    let file = backup.snapshot(&backup.save(""));
    let mut etcd = Etcd::plan(Version::V3_5, 1);
    etcd.members[0].flags =
        ["--max-txn-ops=64", "--max-request-bytes=200000"].map(Into::into).into();
    let etcd = etcd.boot();
    let recover = format!("recover --snapshot {} --prefix /a/ --apply --json", file.display());
    let report =
        Node::new(etcd.url(), "").run(&recover).exits(1).says("--max-request-bytes").json();
    assert_eq!(keys_with(&report, "refused"), ["/a/large"]);
    assert_eq!(etcd.json("get --prefix /a/ --keys-only")["count"], 70);
}
