//! What keeps a backup light on its machine, its network and its store.

use std::fs;
use std::time::{Duration, Instant};

use crate::lab::{self, Etcd, Minio, Node, Proxy, output_of, program};

#[test]
fn a_warm_index_makes_no_request_for_each_snapshot() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    let node = Node::new(etcd.url(), &format!("[jobs.j]\nkeep = 50\n{}", proxy.store()));
    node.plant(&node.save("--job j"), -20..0);
    node.save("--job j");
    node.ok("list");
    assert_eq!(minio.snapshots().len(), 22);
    for command in ["list", "prune"] {
        proxy.take_requests();
        node.ok(command);
        assert_eq!(proxy.take_requests().len(), 4, "{command} only lists each folder");
    }
}

#[test]
fn an_upload_takes_as_long_as_its_limit_demands() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    etcd.fill_with_noise(6);
    let node = Node::new(etcd.url(), &format!("{}upload_limit = '2 MiB/s'", minio.store()));
    let start = Instant::now();
    let name = node.save("");
    // Only a lower bound, which no slow machine can break.
    assert!(start.elapsed() > Duration::from_millis(2750));
    assert_eq!(minio.get(&name), fs::read(node.snapshot(&name)).unwrap());

    for (limit, cause) in [("'20Mb/s'", "capital B"), ("100", "not a rate"), ("'1KB'", "at least")]
    {
        node.configure(&format!("{}upload_limit = {limit}", minio.store()));
        node.run("check-config").exits(2).says(cause);
    }
}

#[test]
fn compression_uses_the_threads_that_it_is_given_and_noise_still_unzips() {
    let etcd = Etcd::start();
    etcd.fill(300, |number| [lab::noise(3000, number as u64 % 200), b"text ".repeat(200)].concat());
    let mut node = Node::new(etcd.url(), "");
    node.set_env("ETCD_SNAPSHOTD_COMPRESSION_THREADS", "3");
    node.set_env("LD_LIBRARY_PATH", lab::tool_libraries().to_str().unwrap());
    let strace = program("tools", "strace").get_program().to_str().unwrap().to_owned();
    output_of(node.environment(&strace).args([
        "-fo",
        "trace",
        "-e",
        "prctl",
        lab::node::BINARY,
        "save",
    ]));
    assert_eq!(fs::read_to_string(node.path("trace")).unwrap().matches("\"deflate\"").count(), 3);
    output_of(program("tools", "unzip").arg("-t").arg(node.snapshot(&node.files()[0])));

    node.set_env("ETCD_SNAPSHOTD_COMPRESSION_THREADS", "0");
    node.run("save").exits(2).says("from 1 to 64");
}
