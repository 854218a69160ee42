//! Buckets that lock, encrypt, want checksums, page their listings, or let a key only put.

use std::fs;

use http::request::Parts;

use crate::lab::minio::{self, KMS_KEY};
use crate::lab::proxy::is_upload;
use crate::lab::{Action, Etcd, Minio, Node, Pki, Proxy, gcs};

const JOB: &str = "[jobs.j]\nkeep = 1\ncompression = 'none'\n";
const CUSTOMER_KEY: &str = "hunter2hunter2hunter2hunter2hunter2hunter2A=";

fn has(request: &Parts, name: &str, value: &str) -> bool {
    request.headers.get(name).is_some_and(|actual| actual == value)
}

fn begins_an_object(request: &Parts) -> bool {
    ["PUT", "POST"].contains(&request.method.as_str())
        && !request.uri.query().is_some_and(|query| query.contains("uploadId"))
}

#[test]
fn a_bucket_with_object_lock_takes_uploads_and_keeps_what_is_locked() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let lock = [("x-amz-bucket-object-lock-enabled", "true")];
    minio.call("PUT", "/locked", &lock, Vec::new()).unwrap();
    let proxy = Proxy::to(&minio);
    // AWS insists on this, and MinIO does not.
    proxy.when(
        |request| request.method == "PUT" && !request.headers.contains_key("content-md5"),
        || Action::error(400, "InvalidRequest"),
    );
    let store = proxy.store().replace("backups", "locked");
    let node = Node::new(etcd.url(), &format!("[jobs.j]\nkeep = 0\ncompression = 'none'\n{store}"));
    let [dated, on_hold, free] = [(); 3].map(|()| node.save("--job j"));
    let put = |target: String, xml: &str| minio.put_xml(&format!("/locked{target}"), xml);
    put(
        format!("/{dated}?retention="),
        "<Retention><Mode>COMPLIANCE</Mode><RetainUntilDate>2100-01-02T03:04:05Z</RetainUntilDate></Retention>",
    );
    put(format!("/{on_hold}?legal-hold="), "<LegalHold><Status>ON</Status></LegalHold>");
    put("?object-lock=".to_owned(), minio::LOCK_FOR_A_DAY);
    etcd.fill_with_noise(6);
    let newest = node.save("--job j");
    assert!(proxy.take_requests().iter().any(|request| request.contains("partNumber=2")));

    node.ok("prune --job j --keep 1")
        .says("held     it is locked until 2100-01-02T03:04:05Z")
        .says("until its legal hold is lifted");
    node.ok("list").says("successful,held");
    assert_ne!(node.health_in("offsite")["state"], "failing");
    assert_eq!(node.listed("offsite", "successful"), [dated.clone(), on_hold, newest]);
    assert!(minio.call("GET", &format!("/locked/{free}"), &[], Vec::new()).is_none());
    node.ok(&format!("verify {dated} --from offsite"));
    node.run("doctor").says("the store locks new files");
}

#[test]
fn each_kind_of_server_side_encryption_saves_verifies_and_restores() {
    let pki = Pki::new();
    let (etcd, minio, secure) = (Etcd::start(), Minio::start(), Minio::with_tls(&pki));
    etcd.fill_with_noise(6);
    let proxy = Proxy::to(&minio);
    let round_trip = |config: &str| {
        let node = Node::new(etcd.url(), config);
        let name = node.save("--job j");
        node.ok(&format!("verify {name} --from offsite"));
        Node::named("spare", "unix://none", config).ok("restore latest --data-dir data");
        (node, name)
    };
    for (keys, header, value) in [
        ("sse = 's3'".to_owned(), "x-amz-server-side-encryption", "AES256"),
        (
            format!("sse = 'kms'\nsse_kms_key_id = '{KMS_KEY}'"),
            "x-amz-server-side-encryption-aws-kms-key-id",
            KMS_KEY,
        ),
    ] {
        // As AWS does, it also refuses the header where it has no place.
        proxy.when(
            move |request| begins_an_object(request) != has(request, header, value),
            || Action::error(403, "AccessDenied"),
        );
        round_trip(&format!("{JOB}{}folder = '{value}'\n{keys}", proxy.store()));
    }

    let plain = format!("{JOB}{}ca_file = '{}'\n", secure.store(), pki.file("ca.crt"));
    let with_key = |key: &str| format!("{plain}sse = 'customer'\nsse_customer_key = '{key}'");
    let (node, name) = round_trip(&with_key(CUSTOMER_KEY));
    assert!(secure.call("GET", &format!("/backups/{name}"), &[], Vec::new()).is_none());
    Node::without_etcd(&plain).run("list").exits(3).says("check `sse`");
    Node::without_etcd(&with_key("hunter2")).run("list").exits(3).says("32 bytes in base64");
    node.ok(&format!("delete {name}"));
    assert!(secure.keys().is_empty());
}

#[test]
fn a_chosen_checksum_goes_with_each_upload_and_the_class_only_with_snapshots() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    etcd.fill_with_noise(6);
    let proxy = Proxy::to(&minio);
    for (checksum, header) in [
        ("md5", "content-md5"),
        ("sha256", "x-amz-checksum-sha256"),
        ("crc64nvme", "x-amz-checksum-crc64nvme"),
    ] {
        let is_wrong = move |request: &Parts| {
            let wants_class =
                begins_an_object(request) && !request.uri.path().contains(".manifests");
            (request.method == "PUT" && !request.headers.contains_key(header))
                || wants_class != has(request, "x-amz-storage-class", "REDUCED_REDUNDANCY")
        };
        proxy.when(is_wrong, || Action::error(403, "AccessDenied"));
        let keys = format!(
            "folder = '{checksum}'\nchecksum = '{checksum}'\nstorage_class = 'REDUCED_REDUNDANCY'"
        );
        let node = Node::new(etcd.url(), &format!("{JOB}{}{keys}", proxy.store()));
        let name = node.save("--job j");
        assert!(
            minio.get(&format!("{checksum}/{name}")) == fs::read(node.snapshot(&name)).unwrap()
        );
    }
}

#[test]
fn short_pages_are_followed_and_a_listing_that_is_not_whole_is_an_error() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    minio.open_to_all();
    let proxy = Proxy::to(&minio);
    proxy.rule(|request| match request.uri.query() {
        Some(query) if query.starts_with("delete") => Action::error(400, "InvalidArgument"),
        _ => Action::Amend(|request, _| gcs::anonymous_with_short_pages(request)),
    });
    let node = Node::new(etcd.url(), &proxy.store());
    let names = node.save_times(4, "--name n");
    let blank = Node::without_etcd(&proxy.store());
    assert_eq!(blank.listed("offsite", "successful"), names);
    blank.ok("prune --job n --keep 1");
    blank.ok("restore latest --data-dir data");
    assert_eq!(minio.snapshots(), names[3..]);
    assert!(proxy.take_requests().iter().any(|request| request.contains("continuation-token")));

    for (page, error) in [
        ("<html><body>Please log in</body></html>", "is not a listing"),
        (
            "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>",
            "the listing is incomplete",
        ),
    ] {
        proxy.rule(move |_| Action::Reply(200, page.to_owned()));
        blank.run("list").exits(3).says(error);
    }
}

#[test]
fn doctor_knows_keys_that_may_only_put() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    proxy.when(|request| !is_upload(request), || Action::error(403, "AccessDenied"));
    let node = Node::new(etcd.url(), &minio::store("offsite", &proxy.url));
    node.run("doctor").exits(1).says("s3:ListBucket; put-only credentials need prune = false");
    node.configure(&format!("{}prune = false", proxy.store()));
    let report = node.run("doctor --json").json();
    let checks = report["checks"].as_array().unwrap().iter();
    let status = |right: &str| {
        let name = format!("store offsite: {right}");
        checks
            .clone()
            .find(|check| check["name"] == name)
            .map(|check| check["status"].as_str().unwrap())
    };
    let found = ["put", "put-only", "get", "list", "delete"].map(status);
    assert_eq!(found, [Some("ok"), Some("warning"), None, None, Some("ok")]);
}
