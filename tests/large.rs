//! A database of real size. It has a binary of its own, so that it starves no other test.

#[allow(dead_code, unused_imports, reason = "the other tests use the rest")]
mod lab;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use lab::{Action, Etcd, Minio, Node, Proxy, Version};

const FINISHED_STREAMS: &str = r#"grpc_server_handled_total{grpc_code="OK",grpc_method="Snapshot""#;

fn peak_mebibytes(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() / 1024
}

#[test]
fn two_gibibytes_under_writes_leave_etcd_before_the_upload_starts_in_flat_memory() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let value =
        |number: usize| [lab::noise(20_000, number as u64), vec![0; (1 << 20) - 20_000]].concat();
    let proxy = Proxy::to(&minio);
    let node = Node::new(etcd.url(), &proxy.store());
    etcd.fill(2048, value);

    let (url, at_first_write) = (etcd.url().to_owned(), Arc::new(OnceLock::new()));
    let seen = Arc::clone(&at_first_write);
    proxy.rule(move |request| {
        // A run lists the store before it takes the snapshot.
        if !request.method.is_safe() {
            seen.get_or_init(|| lab::etcd::counter(&url, FINISHED_STREAMS));
        }
        Action::Trickle(4 << 20)
    });
    let done = AtomicBool::new(false);
    let peak = std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in (0..10_000).take_while(|_| !done.load(Ordering::Relaxed)) {
                etcd.fill(1, |_| b"busy".to_vec());
                // A steady trickle, which leaves the cores to the snapshot.
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
        });
        let daemon = node.daemon();
        daemon.wait_for_log(": saved ", 1);
        done.store(true, Ordering::Relaxed);
        peak_mebibytes(daemon.process.child.id())
    });

    assert_eq!(at_first_write.get(), Some(&1));
    // Loose, since this is a debug build; a copy of the database or the file would not fit.
    assert!(peak < 96, "{peak} MiB");
    assert!(node.index()["records"][0]["databaseSize"].as_u64().unwrap() > 2 << 30);
    // Beyond etcd's default quota, so the drill's write needs one that fits.
    drop(etcd);
    let drill = format!("drill --from offsite --etcd-binary {}", Version::V3_5.binary());
    node.ok(&drill).says("drill passed");
}
