//! Uploads, and stores that are slow, down or particular.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::lab::minio::{self, ACCESS_KEY, SECRET_KEY};
use crate::lab::proxy::is_upload;
use crate::lab::{Action, Etcd, Minio, Node, Pki, Proxy, wait_until};

fn servers() -> (Etcd, Minio, Proxy) {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    (etcd, minio, proxy)
}

#[test]
fn a_private_ca_must_be_named_or_the_check_switched_off() {
    let pki = Pki::new();
    let (etcd, minio) = (Etcd::start(), Minio::with_tls(&pki));
    let store = minio::store("offsite", minio.url.trim_start_matches("https://"));
    let node = Node::new(etcd.url(), &store);
    node.run("save").exits(3).says("set ca_file");
    node.configure(&format!("{store}skip_tls_verify = true"));
    node.ok("save");
    node.ok("check-config").says("warning: store offsite: skip_tls_verify");
    // Without a daemon, a save makes the uploads that are owed.
    assert_eq!(minio.snapshots(), node.files());
    assert_eq!(node.files().len(), 2);
}

#[test]
fn keys_come_from_the_configuration_a_file_the_environment_or_the_instance() {
    let (etcd, minio, instance) = servers();
    let bare =
        format!("[stores.offsite]\ntype = 's3'\nbucket = 'backups'\nendpoint = '{}'\n", minio.url);
    let mut node =
        Node::new(etcd.url(), &format!("{bare}access_key_file = 'id'\nsecret_key_file = 'secret'"));
    node.set_env("AWS_ENDPOINT_URL_S3", &instance.url);
    node.set_env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &instance.url);
    node.run("save").exits(3).says("cannot read");
    fs::write(node.path("id"), format!("{ACCESS_KEY}\n")).unwrap();
    fs::write(node.path("secret"), format!("{SECRET_KEY}\n")).unwrap();
    node.ok("save");

    node.configure(&bare);
    node.set_env("AWS_ACCESS_KEY_ID", ACCESS_KEY);
    node.set_env("AWS_SECRET_ACCESS_KEY", SECRET_KEY);
    node.ok("save");
    assert!(instance.take_requests().is_empty());

    node.set_env("AWS_ACCESS_KEY_ID", "");
    node.set_env("AWS_SECRET_ACCESS_KEY", "");
    node.run("list").exits(3).says("found no credentials");
    node.set_env("AWS_EC2_METADATA_DISABLED", "false");
    instance.rule(|request| match request.uri.path() {
        "/latest/api/token" => Action::Reply(200, "session".to_owned()),
        _ if !request.headers.contains_key("x-aws-ec2-metadata-token") => Action::Reply(401, String::new()),
        path if path.ends_with('/') => Action::Reply(200, "role".to_owned()),
        _ => Action::Reply(200, format!(
            r#"{{"AccessKeyId": "{ACCESS_KEY}", "SecretAccessKey": "{SECRET_KEY}", "Token": "", "Expiration": "2100-01-01T00:00:00Z"}}"#
        )),
    });
    node.ok("save");
    assert_eq!(minio.snapshots().len(), 4);
}

#[test]
fn clones_that_refuse_newer_s3_features_work_with_the_defaults() {
    let (etcd, minio, proxy) = servers();
    proxy.rule(|request| {
        let is_modern = |name: &str| {
            ["x-amz-checksum", "x-amz-sdk-checksum", "x-amz-trailer", "transfer-encoding"]
                .iter()
                .any(|bad| name.starts_with(bad))
        };
        let streams = request.headers["x-amz-content-sha256"].as_bytes().starts_with(b"STREAMING");
        let known = [
            "list-type",
            "prefix",
            "delimiter",
            "continuation-token",
            "uploads",
            "uploadId",
            "partNumber",
        ];
        let mut parameters = request
            .uri
            .query()
            .into_iter()
            .flat_map(|query| query.split('&'))
            .filter_map(|pair| pair.split('=').next());
        if streams
            || request.headers.keys().any(|name| is_modern(name.as_str()))
            || parameters.any(|name| !known.contains(&name))
        {
            return Action::error(501, "NotImplemented");
        }
        Action::Pass
    });
    let node =
        Node::new(etcd.url(), &format!("[jobs.j]\nkeep = 1\n{}region = 'auto'", proxy.store()));
    node.ok("save --job j");
    etcd.fill_with_noise(40);
    let name = node.save("--job j");

    assert!(proxy.take_requests().iter().any(|request| request.contains("partNumber=8")));
    assert!(minio.get(&name) == fs::read(node.snapshot(&name)).unwrap());
    assert_eq!(minio.snapshots(), [name]);
    node.ok("prune");
    node.ok("verify latest --from offsite");
}

#[test]
fn both_styles_of_addressing_work_and_a_mismatch_names_the_setting() {
    let (etcd, _minio, proxy) = servers();
    let mut node = Node::new(etcd.url(), "");
    // As an HTTP proxy the mock gets every request, so no name has to resolve.
    node.set_env("HTTP_PROXY", &proxy.url);
    for (served, host) in [("virtual", "backups.s3.test"), ("path", minio::DOMAIN)] {
        proxy.when(
            move |request| request.uri.host() != Some(host),
            || Action::error(400, "InvalidRequest"),
        );
        for style in ["virtual", "path"] {
            node.configure(&format!(
                "{}addressing = '{style}'",
                minio::store("offsite", "http://s3.test")
            ));
            if style == served {
                node.ok("save");
            } else {
                node.run("save").exits(3).says("`addressing`");
            }
        }
    }
}

#[test]
fn a_refusal_gives_one_clear_error_in_every_command() {
    let (etcd, _minio, proxy) = servers();
    let node = Node::new(etcd.url(), &proxy.store());
    let xml = format!(
        "<Error><Code>AccessDenied</Code><Message>No, {ACCESS_KEY}</Message><StringToSign>hunter2</StringToSign></Error>"
    );
    for page in [xml, "<html><body>hunter2</body></html>".to_owned(), String::new()] {
        proxy.rule(move |_| Action::Reply(403, page.clone()));
        let name = node.run("save --json").exits(3).name();
        for (command, code, operation) in [
            ("save", 3, "upload"),
            ("list", 3, "list"),
            ("prune", 3, "list"),
            ("verify latest --from offsite", 1, "list"),
            ("status", 1, "list"),
            (&format!("delete {name}"), 3, "list"),
        ] {
            let ran = node
                .run(command)
                .exits(code)
                .says(&format!("store offsite: cannot {operation} "))
                .says("HTTP 403 Forbidden");
            assert_eq!(
                [ran.stdout, ran.stderr].concat().matches("error: ").count(),
                1,
                "{command}"
            );
        }
    }
    crate::lab::node::assert_clean(&node.index().to_string());
}

#[test]
fn a_slow_store_finishes_and_a_stalled_one_fails_without_spoiling_it() {
    let (etcd, minio, slow) = servers();
    let stalled = Proxy::to(&minio);
    etcd.fill_with_noise(3);
    // Four times the timeout, for a file that the kernel could swallow whole.
    slow.when(is_upload, || Action::Trickle(256 << 10));
    stalled.when(is_upload, || Action::Stall);
    let store = |name: &str, proxy: &Proxy| {
        format!("{}folder = '{name}'\ntimeout = '3s'\n", minio::store(name, &proxy.url))
    };
    let node = Node::new(etcd.url(), &[store("slow", &slow), store("stalled", &stalled)].concat());

    let ran = node
        .run("save --json")
        .exits(3)
        .says("store stalled: cannot upload")
        .says("no progress for 3s")
        .says("only partly saved");
    assert!(!ran.stderr.contains(": saved "));
    assert_eq!(minio.snapshots(), [format!("slow/{}", ran.name())]);
    assert_eq!(node.listed("stalled", "pending"), [ran.name()]);
}

#[test]
fn a_passing_fault_is_retried_within_the_run() {
    let (etcd, minio, proxy) = servers();
    let tries = AtomicUsize::new(0);
    proxy.when(
        move |request| is_upload(request) && tries.fetch_add(1, Ordering::SeqCst) < 2,
        || Action::error(503, "SlowDown"),
    );
    let saved = Node::new(etcd.url(), &proxy.store()).ok("save --json --verbose");
    let name = saved.says("retrying a request").says("SlowDown").name();
    assert_eq!(minio.snapshots(), [name]);
}

#[test]
fn a_copy_that_the_store_does_not_confirm_is_not_recorded() {
    let (etcd, minio, proxy) = servers();
    let node = Node::new(etcd.url(), &proxy.store());
    proxy.when(
        |request| request.method == "HEAD",
        || {
            Action::Rewrite(|response| {
                drop(response.headers_mut().insert("content-length", 7.into()));
            })
        },
    );
    node.run("save").exits(3).says("the store kept 7 of its");
    proxy.when(|request| request.method == "HEAD", || Action::Reply(404, String::new()));
    node.run("save").exits(3).says("accepted it, but does not have it");
    assert_eq!(minio.snapshots().len(), 1);
}

#[test]
fn a_failed_multipart_upload_is_aborted() {
    let (etcd, minio, proxy) = servers();
    etcd.fill_with_noise(12);
    proxy.when(
        |request| request.uri.query().is_some_and(|query| query.contains("partNumber=3")),
        || Action::error(400, "BadDigest"),
    );
    Node::new(etcd.url(), &proxy.store()).run("save").exits(3).says("BadDigest");
    assert!(minio.open_multipart_uploads().is_empty() && minio.keys().is_empty());
}

#[test]
fn a_store_that_refuses_stops_no_snapshot_and_gets_the_backlog_unprompted() {
    let (etcd, minio, proxy) = servers();
    proxy.rule(|_| Action::error(403, "InvalidAccessKeyId"));
    let node = Node::new(
        etcd.url(),
        &format!("[jobs.j]\nschedule = '@yearly'\nremote_keep = 3\n{}", proxy.store()),
    );
    let daemon = node.daemon();
    // The store is tried again and again, but the slot is filled.
    daemon.wait_for_log("cannot list", 2);
    assert_eq!(node.files().len(), 1);
    for _ in 0..3 {
        node.run("save --job j").exits(3);
    }
    node.run("status").exits(1).says("3 pending").says("InvalidAccessKeyId");
    daemon.wait_for_notice("STATUS=job j is failing", 1);

    proxy.heal();
    wait_until("the backlog", || node.indexed("offsite", "successful").len() == 3);
    assert_eq!(minio.snapshots(), node.files()[1..]);
    node.ok("status");
}

#[test]
fn a_missed_upload_gives_way_to_a_snapshot_that_is_due_or_asked_for() {
    let (etcd, minio, proxy) = servers();
    etcd.fill_with_noise(6);
    let config = |schedule: &str| {
        format!("[jobs.j]\nschedule = '{schedule}'\nstores = []\n{}timeout = '1h'", proxy.store())
    };
    let node = Node::new(etcd.url(), &config("manual"));
    proxy.when(is_upload, || Action::error(403, "AccessDenied"));
    let owed = node.run("save --json").exits(3).name();
    proxy.when(is_upload, || Action::Stall);
    proxy.take_requests();

    let daemon = node.daemon();
    proxy.wait_for_request("partNumber=2");
    node.ok("save --job j");
    daemon.wait_for_log("yields to another run", 1);
    node.configure(&config("@every 2s"));
    daemon.reload();
    daemon.wait_for_log(": saved ", 3);

    node.configure(&config("manual"));
    proxy.heal();
    daemon.reload();
    wait_until("the upload", || node.indexed("offsite", "successful") == [owed.as_str()]);
    assert_eq!(minio.snapshots(), [owed]);
}

#[test]
fn a_local_file_that_has_rotted_is_marked_and_never_uploaded() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let node = Node::new(etcd.url(), "");
    let rotten = node.save("");
    let mut bytes = fs::read(node.snapshot(&rotten)).unwrap();
    bytes[100] ^= 1;
    fs::write(node.snapshot(&rotten), bytes).unwrap();

    node.configure(&minio.store());
    let good = node.ok("save --json").says("no longer matches").name();
    assert_eq!(minio.snapshots(), [good]);
    assert_eq!(node.listed("local", "damaged"), [rotten]);
}

#[test]
fn another_clusters_snapshot_of_the_same_name_is_never_overwritten() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let ours = Node::new(etcd.url(), &minio.store());
    let name = ours.save("");
    let manifest = String::from_utf8(minio.get(&format!(".manifests/{name}.json"))).unwrap();
    let next = crate::lab::node::seconds(&name);
    // Theirs, under every name that our next save could get.
    let taken: Vec<_> =
        (next + 1..next + 60).map(|second| format!("on-demand-cp-1-{second}.zip")).collect();
    for theirs in &taken {
        minio.put(
            &format!(".manifests/{theirs}.json"),
            manifest.replace(&name, theirs).replace("prod", "staging").as_bytes(),
        );
    }
    ours.run("save").exits(3).says("give each cluster a `folder` of its own");
    assert_eq!((minio.snapshots().len(), minio.keys().len()), (1, 2 + taken.len()));
}

#[test]
fn a_store_that_never_answers_costs_a_tight_schedule_only_seconds() {
    let (etcd, _minio, proxy) = servers();
    proxy.rule(|_| Action::Stall);
    let node = Node::new(
        etcd.url(),
        &format!("[jobs.j]\nschedule = '@every 1s'\n{}timeout = '1h'", proxy.store()),
    );
    let daemon = node.daemon();
    daemon.wait_for_log("store offsite: cannot upload", 2);
    assert!(node.files().len() >= 2);
}

#[test]
fn a_backlog_is_uploaded_before_it_is_pruned_once_the_store_works_again() {
    let (etcd, minio, proxy) = servers();
    let node =
        Node::new(etcd.url(), &format!("[jobs.j]\nkeep = 2\nremote_keep = 9\n{}", proxy.store()));
    proxy.rule(|_| Action::error(403, "AccessDenied"));
    let [lost, ..] = [(); 2].map(|()| node.run("save --job j --json").exits(3).name());
    node.run("save --job j")
        .exits(3)
        .says(&format!("pruning {lost}, which store offsite never got"));
    proxy.heal();
    node.save("--job j");
    assert_eq!((node.files().len(), minio.snapshots().len()), (2, 3));
}

#[test]
fn a_store_that_has_moved_starts_afresh() {
    let (etcd, minio, proxy) = servers();
    let store = |folder| format!("{}prune = false\nfolder = '{folder}'", proxy.store());
    let node = Node::new(etcd.url(), &store("old"));
    let name = node.save("");
    node.configure(&store("new"));
    proxy.rule(|_| Action::error(503, "Unavailable"));
    assert!(node.listed("offsite", "successful").is_empty());
    proxy.heal();
    node.save("");
    assert!(minio.snapshots().contains(&format!("new/{name}")));
}

#[test]
fn a_file_that_rots_before_its_upload_fails_the_run_and_prunes_nothing() {
    let (etcd, minio, proxy) = servers();
    let node = Node::new(etcd.url(), &format!("[jobs.j]\nkeep = 1\n{}", proxy.store()));
    let good = vec![node.save("--job j")];
    let folder = node.snapshot("");
    let looks = AtomicUsize::new(0);
    proxy.rule(move |request| {
        if request.method == "HEAD" && looks.fetch_add(1, Ordering::SeqCst) == 0 {
            let path = folder.join(request.uri.path().rsplit('/').next().unwrap());
            fs::write(&path, vec![0; fs::read(&path).unwrap().len()]).unwrap();
        }
        Action::Pass
    });
    node.run("save --job j").exits(1).says("is damaged already");
    assert_eq!((node.listed("local", "successful"), minio.snapshots()), (good.clone(), good));
    assert_eq!(node.listed("local", "damaged").len(), 1);
}

#[test]
fn another_nodes_unreadable_manifest_does_not_shut_the_store() {
    let (etcd, minio, proxy) = servers();
    Node::named("cp-2", etcd.url(), &minio.store()).save("");
    proxy
        .when(|request| request.uri.path().contains("cp-2"), || Action::error(403, "AccessDenied"));
    let node = Node::new(etcd.url(), &format!("[jobs.j]\nkeep = 1\n{}", proxy.store()));
    fs::create_dir_all(node.snapshot("")).unwrap();
    std::os::unix::fs::symlink("loop", node.snapshot("loop")).unwrap();
    node.save_times(2, "--job j");
    assert_eq!(minio.snapshots().len(), 2);
    node.ok("list").says("may not be read");
}
