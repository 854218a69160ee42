//! Runs that are stopped or killed part-way, and commands that arrive in the middle of one.

use std::fs::{self, File};
use std::process::Stdio;

use crate::lab::node::Ran;
use crate::lab::proxy::is_upload;
use crate::lab::{Action, Etcd, Minio, Node, Proxy, Relay, wait_until};

struct Scene {
    node: Node,
    relay: Relay,
    proxy: Proxy,
    minio: Minio,
    _etcd: Etcd,
}

impl Scene {
    /// One job that runs once at start, with a snapshot large enough for a multipart upload.
    fn new() -> Self {
        let (etcd, minio) = (Etcd::start(), Minio::start());
        etcd.fill_with_noise(6);
        let (relay, proxy) = (Relay::to(&etcd), Proxy::to(&minio));
        let node =
            Node::new(&relay.url, &format!("[jobs.j]\nschedule = '@yearly'\n{}", proxy.store()));
        Self { node, relay, proxy, minio, _etcd: etcd }
    }

    fn wait_for_partial_file(&self) {
        let has_data = |name: &String| {
            self.node.snapshot(name).metadata().is_ok_and(|file| file.len() > 100_000)
        };
        wait_until("a partial file", || self.node.leftovers().iter().any(has_data));
    }

    fn assert_a_restart_leaves_one_whole_snapshot(&self) {
        self.relay.release();
        self.proxy.heal();
        let mut daemon = self.node.daemon();
        wait_until("a clean state", || {
            self.node.indexed("offsite", "successful").len() == 1
                && self.node.leftovers().is_empty()
        });
        daemon.wait_until_idle();
        daemon.stop();
        assert_eq!((self.node.files().len(), self.minio.keys().len()), (1, 2));
        assert!(self.minio.open_multipart_uploads().is_empty());
        self.node.ok("verify latest --from local");
        self.node.ok("verify latest --from offsite");
    }
}

#[test]
fn killed_while_streaming_and_compressing() {
    let scene = Scene::new();
    scene.relay.hold();
    let daemon = scene.node.daemon();
    scene.wait_for_partial_file();
    drop(daemon);
    assert_eq!(scene.node.ok("list --json").stdout.trim(), "[]");
    assert_eq!(scene.node.leftovers().len(), 1);
    scene.assert_a_restart_leaves_one_whole_snapshot();
}

#[test]
fn killed_while_uploading() {
    let scene = Scene::new();
    scene.proxy.when(
        |request| request.uri.query().is_some_and(|query| query.contains("partNumber=2")),
        || Action::Stall,
    );
    let daemon = scene.node.daemon();
    scene.proxy.wait_for_request("partNumber=2");
    drop(daemon);
    assert_eq!(scene.minio.open_multipart_uploads().len(), 1);
    assert_eq!(scene.node.listed("offsite", "pending"), scene.node.files());
    scene.assert_a_restart_leaves_one_whole_snapshot();
}

#[test]
fn killed_between_the_snapshot_and_the_index() {
    let scene = Scene::new();
    scene.relay.hold();
    let daemon = scene.node.daemon();
    scene.wait_for_partial_file();
    let index_lock = File::open(scene.node.path("state/index.lock")).unwrap();
    index_lock.lock().unwrap();
    scene.relay.release();
    wait_until("the snapshot", || scene.node.files().len() == 1);
    drop((daemon, index_lock));
    assert!(scene.node.indexed("local", "successful").is_empty());

    // What a kill leaves in the middle of an index write, and between a manifest and its file.
    let torn = scene.node.path("state/.etcd-snapshotd-tmp-index");
    fs::write(&torn, "{\"vers").unwrap();
    let name = &scene.node.files()[0];
    let manifest = fs::read_to_string(scene.node.manifest(name)).unwrap();
    fs::write(scene.node.manifest("j-cp-1-5.zip"), manifest.replace(name, "j-cp-1-5.zip")).unwrap();
    scene.assert_a_restart_leaves_one_whole_snapshot();
    assert!(!torn.exists());
}

#[test]
fn sigterm_ends_a_stream_or_an_upload_and_leaves_nothing_behind() {
    let scene = Scene::new();
    scene.relay.hold();
    let mut daemon = scene.node.daemon();
    scene.wait_for_partial_file();
    daemon.stop();
    daemon.wait_for_notice("STOPPING=1", 1);
    assert!(scene.node.files().is_empty() && scene.node.leftovers().is_empty());

    scene.relay.release();
    scene.proxy.when(is_upload, || Action::Stall);
    let mut daemon = scene.node.daemon();
    scene.proxy.wait_for_request("partNumber=2");
    daemon.stop();
    assert!(scene.minio.open_multipart_uploads().is_empty());
    assert_eq!(scene.node.indexed("offsite", "pending"), scene.node.files());
    scene.assert_a_restart_leaves_one_whole_snapshot();
}

#[test]
fn commands_beside_a_run_read_at_once_or_wait_their_turn() {
    let scene = Scene::new();
    let node = &scene.node;
    let earlier = node.save("");
    scene.relay.hold();
    let daemon = node.daemon();
    scene.wait_for_partial_file();

    assert_eq!(node.listed("local", "successful"), [earlier]);
    node.ok("verify latest");
    node.ok("prune --dry-run");
    assert_eq!(node.status()["daemonRunning"], true);
    node.run("save --no-wait").exits(4).says("busy");
    let waiting = ["prune", "save"].map(|command| {
        node.command(command).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    });
    let queue = File::open(node.path("state/queue.lock")).unwrap();
    wait_until("a command to queue", || queue.try_lock().map(|()| queue.unlock()).is_err());
    assert_eq!(scene.relay.streams(), 2);

    scene.relay.release();
    for command in waiting {
        Ran::from(command.wait_with_output().unwrap()).exits(0);
    }
    daemon.wait_for_log(": saved ", 1);
    assert_eq!((node.files().len(), scene.minio.snapshots().len()), (3, 3));
}
