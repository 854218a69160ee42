//! Keys that may write to a bucket and do nothing else.

use crate::lab::{Action, Etcd, Minio, Node, Proxy};

const OFF: &str = "put-only, so read-back, listing and pruning are off";

#[test]
fn uploads_work_and_what_is_off_is_said() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    let reads = |request: &http::request::Parts| !matches!(request.method.as_str(), "PUT" | "POST");
    proxy.when(reads, || Action::error(403, "AccessDenied"));
    let node = Node::new(etcd.url(), &format!("[jobs.j]\nkeep = 2\n{}", proxy.store()));
    let first = node.ok("save --job j --json").says(OFF).name();
    etcd.fill_with_noise(6);
    let names = [vec![first], node.save_times(2, "--job j")].concat();
    assert_eq!((minio.snapshots(), node.files()), (names.clone(), names[1..].to_vec()));

    for command in ["status", "prune", "list"] {
        node.ok(command).says(OFF);
    }
    assert_eq!(node.listed("offsite", "successful"), names[1..]);
    node.run("verify latest").exits(1).says("--from");
    node.ok("verify latest --from local");

    // Losing the last right is a failure, and the backlog follows when it is back.
    proxy.rule(|_| Action::error(403, "AccessDenied"));
    node.run("save --job j").exits(3);
    node.run("status").exits(1);
    proxy.when(reads, || Action::error(403, "AccessDenied"));
    node.save("");
    assert_eq!(minio.snapshots().len(), 5);

    proxy.heal();
    node.save("--job j");
    assert!(!node.ok("status").has(OFF));
    assert_eq!(minio.snapshots().len(), 3);
}
