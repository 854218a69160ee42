//! What the providers do by their own rules: archiving, throttling, and refusing to replace a file.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use http::request::Parts;
use http::{Response, StatusCode};

use crate::changelog::{Recording, export, revision_at};
use crate::lab::node::seconds;
use crate::lab::proxy::is_upload;
use crate::lab::{Action, Etcd, Minio, Node, Proxy, gcs, minio, wait_until};

fn has_parameter(request: &Parts, name: &str) -> bool {
    request.uri.query().is_some_and(|query| query.contains(name))
}

fn replace_in_body(response: &mut Response<Bytes>, from: &str, to: &str) {
    *response.body_mut() = String::from_utf8_lossy(response.body()).replace(from, to).into();
    response.headers_mut().remove("content-length");
}

#[test]
fn an_archived_part_of_the_log_fails_status_and_doctor_names_the_rule() {
    let minio = Minio::start();
    let proxy = Proxy::to(&minio);
    let rig = Recording::start(&proxy.store());
    rig.node.wait_for_log_in("offsite", rig.put("/key", "a"));
    wait_until("a healthy node", || rig.node.run("status").code == Some(0));
    let is_description = |request: &Parts| {
        request.method == "GET"
            && request.uri.path().contains(".changelog")
            && request.uri.path().contains(".json")
    };
    proxy.when(is_description, || Action::error(403, "InvalidObjectState"));
    rig.node.run("status --wide").exits(1).says("it is archived");
    let blank = Node::named("spare", "unix://none", &proxy.store());
    export(&blank, "latest --to-revision end").exits(1).says("it is archived");
    export(&blank, "latest").exits(0);

    minio.put_xml(
        "/backups?lifecycle=",
        "<LifecycleConfiguration><Rule><ID>tidy</ID><Status>Enabled</Status><Filter><Prefix></Prefix></Filter>\
         <Expiration><Days>9</Days></Expiration></Rule></LifecycleConfiguration>",
    );
    proxy.when(
        |request| has_parameter(request, "list-type"),
        || Action::Rewrite(|response| replace_in_body(response, "STANDARD", "GLACIER")),
    );
    rig.node
        .run("status --wide")
        .exits(1)
        .says("is archived; change the bucket's lifecycle rule")
        .says("must be retrieved first");
    (rig.node.run("doctor --wide").says("in an archive class"))
        .says("the rule \"tidy\" deletes files after 9 days")
        .says("versioning is off")
        .says("uses access_key");
}

#[test]
fn the_log_of_a_snapshot_whose_manifest_is_denied_is_not_pruned() {
    let minio = Minio::start();
    let proxy = Proxy::to(&minio);
    let mut rig = Recording::start(&proxy.store());
    let (oldest, early) = (rig.node.files().remove(0), rig.put("/key", "a"));
    rig.node.wait_for_log_in("offsite", rig.put("/key", "b"));
    rig.node.save("--job main");
    rig.node.wait_for_log_in("offsite", rig.put("/key", "c"));
    rig.stop();

    std::fs::remove_file(rig.node.path("state/index.json")).unwrap();
    proxy.when(
        move |request| request.uri.path().contains(&oldest),
        || Action::error(403, "AccessDenied"),
    );
    rig.node.ok("prune");
    rig.node.run("status --wide").says("so the change log is not pruned here");
    let blank = Node::named("spare", "unix://none", &minio.store());
    assert_eq!(revision_at(&blank, &format!("latest --to-revision {early}")), early);
}

#[test]
fn keys_that_may_only_create_go_on_after_a_restart_and_a_failed_upload() {
    let minio = Minio::start();
    minio.open_to_all();
    let proxy = Proxy::to(&minio);
    let written = Mutex::new(BTreeSet::new());
    proxy.rule(move |request| {
        if request.method != "PUT" {
            Action::error(403, "AccessDenied")
        } else if written.lock().unwrap().insert(request.uri.path().to_owned()) {
            gcs::rule(request)
        } else {
            let details = "backups@lab.test does not have storage.objects.delete access";
            Action::Reply(
                403,
                format!("<Error><Code>AccessDenied</Code><Details>{details}</Details></Error>"),
            )
        }
    });
    let key = format!("service_account = '{}'\nprune = false\n", gcs::service_account());
    let mut rig = Recording::start(&(gcs::store("offsite", &proxy.url) + &key));
    rig.node.wait_for_log_in("offsite", rig.put("/key", "a"));
    rig.stop();
    proxy.add_fault(|request| {
        (!request.uri.path().contains("manifests")).then(|| Action::error(400, "BadDigest"))
    });
    let missed = rig.node.run("save --json").exits(3).name();
    proxy.add_fault(|_| None);
    rig.resume();
    let last = rig.put("/key", "b");
    rig.node.wait_for_log_in("offsite", last);
    wait_until("the missed upload", || minio.snapshots().contains(&missed));
    let blank = Node::named("spare", "unix://none", &minio.store());
    assert_eq!(revision_at(&blank, "latest --to-revision end"), last);

    rig.stop();
    for (command, is_pinned) in [("pin", true), ("unpin", false), ("pin", true)] {
        rig.node.ok(&format!("{command} {missed}"));
        assert_eq!(blank.ok("list").has("successful,pinned"), is_pinned, "{command}");
    }
    for file in ["index.json", "ledger.json"] {
        std::fs::remove_file(rig.node.path("state").join(file)).unwrap();
    }
    rig.node.save("");
    assert_eq!(rig.node.indexed("offsite", "successful"), rig.node.files());
}

#[test]
fn put_only_keys_never_replace_another_clusters_snapshot_where_the_server_can_prevent_it() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    proxy.when(|request| request.method != "PUT", || Action::error(403, "AccessDenied"));
    let node = Node::new(etcd.url(), &format!("{}prune = false", proxy.store()));

    // A lost answer, or a lost index, does not make our own manifest another's.
    let tries = AtomicUsize::new(0);
    proxy.add_fault(move |request| {
        let lose =
            |response: &mut Response<Bytes>| *response.status_mut() = StatusCode::BAD_GATEWAY;
        (request.method == "PUT" && tries.fetch_add(1, Ordering::SeqCst) == 0)
            .then_some(Action::Rewrite(lose))
    });
    node.run("save").exits(3).says("answer was lost");
    std::fs::remove_file(node.path("state/index.json")).unwrap();
    let next = seconds(&node.save(""));
    assert_eq!(minio.snapshots(), node.files());

    // Theirs, under every name that our next save could get.
    for second in next..next + 60 {
        minio.put(&format!(".manifests/theirs-cp-1-{second}.zip.json"), b"theirs");
    }
    let refused = node.run("save --name theirs --json").exits(3).says("another snapshot").name();
    std::fs::remove_file(node.path("state/index.json")).unwrap();
    node.run("save").says("another snapshot");
    assert_eq!(minio.get(&format!(".manifests/{refused}.json")), b"theirs");
    assert!(!minio.snapshots().contains(&refused));

    // A server that lacks the condition still gets the snapshots.
    proxy.add_fault(|request| {
        request.headers.contains_key("if-none-match").then(|| Action::error(501, "NotImplemented"))
    });
    let later = node.save("");
    assert!(minio.snapshots().contains(&later));
}

#[test]
fn throttling_is_waited_out_and_an_error_in_a_200_is_named() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    let node = Node::new(etcd.url(), &proxy.store());
    let tries = AtomicUsize::new(0);
    // More than an outage would get.
    proxy.when(
        move |request| is_upload(request) && tries.fetch_add(1, Ordering::SeqCst) < 4,
        || Action::error(503, "SlowDown"),
    );
    assert_eq!([node.save("")], &minio.snapshots()[..]);

    proxy.take_requests();
    proxy.rule(|_| {
        Action::Rewrite(|response| {
            *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
            response.headers_mut().insert("retry-after", 3600.into());
        })
    });
    node.run("list --wide").exits(3).says("the store is busy");
    assert_eq!(proxy.take_requests().len(), 1);

    let completes =
        |request: &Parts| request.method == "POST" && has_parameter(request, "uploadId");
    proxy.when(completes, || Action::error(200, "InvalidPart"));
    node.run("doctor --wide").exits(1).says("InvalidPart");
    proxy.when(completes, || Action::error(404, "NoSuchUpload"));
    node.run("doctor --wide").exits(1).says("the store's answer was lost");
    proxy.when(
        |request| has_parameter(request, "partNumber"),
        || Action::error(403, "AccessDenied"),
    );
    node.run("doctor --wide").exits(1).says("grant kms:Decrypt");
    assert!(minio.open_multipart_uploads().is_empty());
}

#[test]
fn a_server_with_only_the_first_listing_call_works_and_another_region_is_named() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    minio.open_to_all();
    let node = Node::new(etcd.url(), "");
    let first = node.save("");
    let names = [node.plant(&first, -4..0), vec![first]].concat();
    node.configure(&minio.store());
    let names = [names, vec![node.save("")]].concat();
    let proxy = Proxy::to(&minio);
    proxy.rule(|_| {
        Action::Amend(|request, _| {
            gcs::anonymous_with_short_pages(request);
            request.uri = request.uri.to_string().replace("list-type=2&", "").parse().unwrap();
        })
    });
    let blank = Node::without_etcd(&proxy.store());
    assert_eq!(blank.listed("offsite", "successful"), names);
    assert!(proxy.take_requests().iter().any(|request| request.contains("marker=")));

    proxy.rule(|_| {
        Action::Rewrite(|response| {
            *response.status_mut() = StatusCode::MOVED_PERMANENTLY;
            response.headers_mut().insert("x-amz-bucket-region", "eu-west-3".parse().unwrap());
        })
    });
    blank.run("list --wide").exits(3).says("the bucket is in eu-west-3");
    blank.configure(&minio::store("offsite", &format!("{}/backups", minio.url)));
    blank.ok("check-config").says("`endpoint` seems to hold the bucket's name");
}

#[test]
fn the_region_comes_from_the_default_profile_and_picks_the_partition() {
    let minio = Minio::start();
    let proxy = Proxy::to(&minio);
    proxy.rule(|_| Action::Reply(403, String::new()));
    let mut node = Node::without_etcd("[stores.s]\ntype = 's3'\nbucket = 'backups'");
    // The mock is asked for a tunnel, and refuses it.
    node.set_env("HTTPS_PROXY", &proxy.url);
    crate::discovery::write(&node, ".aws/config", "[default]\nregion = cn-north-1\n");
    node.run("list").exits(3);
    proxy.wait_for_request("CONNECT backups.s3.cn-north-1.amazonaws.com.cn:443");
}
