//! Asking whether a lock is held never counts as holding it.

use std::fs::{self, File};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::lab::node::Ran;
use crate::lab::{Action, Etcd, Minio, Node, Process, Proxy, minio, wait_until};

/// Another process's question about a lock, stopped at the instant at which it has the answer.
fn probe(path: &Path) -> File {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let file = File::options().read(true).append(true).create(true).open(path).unwrap();
    file.lock_shared().unwrap();
    file
}

#[test]
fn four_slow_stores_all_get_the_snapshot_while_nothing_else_runs() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxies = [(); 4].map(|()| Proxy::to(&minio));
    let stores = proxies.iter().enumerate().map(|(number, proxy)| {
        let requests = AtomicUsize::new(0);
        proxy.when(
            move |_| requests.fetch_add(1, Ordering::SeqCst) == 0,
            || Action::Delay(Duration::from_secs(15)),
        );
        minio::store(&format!("s{number}"), &proxy.url) + &format!("folder = 'f{number}'\n")
    });
    let node = Node::new(etcd.url(), &stores.collect::<String>());

    let name = std::thread::scope(|scope| {
        let save = scope.spawn(|| Ran::from(node.command("save --json").output().unwrap()));
        proxies[0].wait_for_request("GET");
        let _probe = probe(&node.path("state/queue.lock"));
        save.join().unwrap().exits(0).name()
    });
    assert_eq!(minio.snapshots(), [0, 1, 2, 3].map(|number| format!("f{number}/{name}")));
}

#[test]
fn a_probe_is_not_taken_for_a_daemon_or_for_the_writer_of_a_temporary_file() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), "");
    let dead = node.snapshot(".etcd-snapshotd-tmp-dead");
    let (of_daemon, _of_file) = (probe(&node.path("state/daemon.lock")), probe(&dead));
    assert_eq!(node.status()["daemonRunning"], false);

    let mut daemon = Process::spawn(&mut node.command("run"), node.path("daemon.log"));
    // Each of these has a second of its own, so they outlast the wait for another daemon.
    node.save_times(4, "");
    assert!(!dead.exists());
    of_daemon.unlock().unwrap();
    wait_until("the daemon to start", || {
        assert_eq!(daemon.child.try_wait().unwrap(), None);
        daemon.log().contains("starts on node")
    });
    assert_eq!(node.status()["daemonRunning"], true);
}
