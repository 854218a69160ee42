//! `recover`, against a live etcd. The real API server's part is in `kubernetes`.

use etcd_client::PutOptions;
use serde_json::Value;

use crate::changelog::Recording;
use crate::lab::{Etcd, Node, RUNTIME, Version, noise};

fn keys_with(report: &Value, action: &str) -> Vec<String> {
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

        assert_eq!(keys_with(&recover(" --leased"), "created"), ["/app/lock"]);
        assert!(etcd.ctl(&format!("lease timetolive {lease:x} --keys")).contains("TTL(900s)"));
        let revision = etcd.revision();
        assert!(
            keys_with(&recover(" --leased"), "created").is_empty() && etcd.revision() == revision
        );
    }
}
