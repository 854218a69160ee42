//! etcd versions that the other tests do not run: a 3.5.30 server, and snapshots of 3.6 and 3.7.

use std::fs;

use crate::changelog::{JOB, Recording, restored, timelines};
use crate::lab::{Etcd, Node, Version, samples};

#[test]
fn etcd_3_5_30_with_a_login_is_saved_followed_and_restored() {
    let etcd = Etcd::cluster(Version::V3_5_30, 1);
    etcd.fill(50, |number| vec![b'x'; number]);
    let node = Node::new(etcd.url(), &format!("username = 'root'\npassword = 'hunter2'\n{JOB}"));
    let mut rig = Recording::of(etcd, node);
    rig.stop();
    rig.etcd.enable_auth("hunter2");
    Node::new(rig.etcd.url(), "").run("save").exits(1).says("set username and password");

    // Some writes come as a backlog, and some live.
    let lease = rig.etcd.json("lease grant 600")["ID"].as_i64().unwrap();
    rig.etcd.ctl(&format!("put --lease={lease:x} /leased 1"));
    rig.etcd.ctl("del --prefix /fill/1");
    rig.resume();
    rig.node.wait_for_log_in("local", rig.etcd.revision());
    for write in ["put /first 2", "del --prefix /fill/2", "put /last 3"] {
        rig.etcd.ctl(write);
    }
    rig.node.wait_for_log_in("local", rig.etcd.revision());
    let expected = (rig.etcd.keys(0), rig.etcd.hash(0));
    let copy = restored(&rig.node, Version::V3_5_30, "latest --to-revision end --bump-revision 0");
    assert_eq!((copy.keys(0), copy.hash(0)), expected);
    assert_eq!(timelines(&rig.node), 1);

    // These calls need a login on this version.
    rig.node.ok("cluster health");
    let name = rig.node.save("--job main");
    let manifest = fs::read(rig.node.manifest(&name)).unwrap();
    let manifest: serde_json::Value = serde_json::from_slice(&manifest).unwrap();
    let version = manifest["etcdVersion"].as_str().unwrap().split('.');
    let version: Vec<u32> = version.map(|number| number.parse().unwrap()).collect();
    assert!(version >= vec![3, 5, 30], "{manifest}");

    let mut cluster = Etcd::plan(Version::V3_5_30, 3);
    cluster.client_flags.clone_from(&rig.etcd.client_flags);
    for member in 0..3 {
        rig.node.ok(&format!("restore {name} --bump-revision 0 {}", cluster.restore_flags(member)));
    }
    cluster.start_all();
    for member in 0..3 {
        assert_eq!((cluster.keys(member), cluster.hash(member)), expected);
    }
}

#[test]
fn the_samples_of_3_6_and_3_7_are_read_and_restored() {
    for sample in samples::NEWER {
        let (node, bytes) = (Node::without_etcd(""), sample.bytes());
        fs::write(node.path("sample"), &bytes).unwrap();
        for wrapped in [&bytes, &samples::zstd_of(&bytes), &samples::gzip_of(&bytes)] {
            fs::write(node.path("wrapped"), wrapped).unwrap();
            let verified = node.ok("verify ./wrapped --json").json();
            assert_eq!(verified["level"], "structure");
            assert_eq!(verified["revision"], sample.revision);
        }
        assert_eq!(node.ok("keys ./sample --json").json().as_array().unwrap().len(), 151);
        node.ok("export ./sample --output plain");
        assert!(fs::read(node.path("plain")).unwrap() == bytes);

        for version in [Version::V3_4, Version::V3_5_30] {
            node.run(&format!("drill ./sample --etcd-binary {}", version.binary()))
                .exits(3)
                .says(&format!("the snapshot is of etcd {}", sample.version));
        }

        let mut etcd = Etcd::plan(Version::V3_5_30, 1);
        let restore = format!("restore ./sample --replace {}", etcd.restore_flags(0));
        node.ok(&format!("{restore} --bump-revision 0"))
            .says(&format!("from etcd {}", sample.version));
        etcd.start_all();
        assert_eq!((etcd.hash(0), etcd.revision()), (sample.hash_kv.into(), sample.revision));
        let keys = etcd.keys(0);

        etcd.stop_all();
        node.ok(&format!("{restore} --compact"));
        etcd.start_all();
        assert_eq!((etcd.keys(0), etcd.revision()), (keys, 1_000_000_000 + sample.revision));
    }
}
