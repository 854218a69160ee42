//! A restore from one terminal.

use std::fs;

use super::Cluster;
use crate::discovery::{MOUNTS, write};
use crate::lab::node::entries;
use crate::lab::{Daemon, Version};

#[test]
fn one_command_restores_every_member_in_order_and_another_undoes_it() {
    for version in Version::ALL {
        let cluster = Cluster::backed_up(version, 3);
        let old_id = cluster.etcd.json("get a")["header"]["cluster_id"].clone();
        let plan = cluster.restore("latest --dry-run").exits(0);
        plan.says("1 revision known")
            .says("still serves with a quorum")
            .says("API servers on m0, m1, m2");
        cluster.restore("latest").exits(2).says("add --yes");
        cluster.assert_untouched();

        let ran = cluster.restore("latest --yes --json").exits(0);
        assert!(!ran.has("only counted"), "{ran:?}");
        let report = ran.json();
        let order = ["stop kube-apiserver", "stop etcd", "start etcd", "start kube-apiserver"];
        assert_eq!(cluster.take_events(), order.map(|event| [event; 3]).concat());
        cluster.assert_all_have("a");
        let header = cluster.etcd.json("get a")["header"].take();
        assert_eq!(format!("{:x}", header["cluster_id"].as_u64().unwrap()), report["clusterId"]);
        assert_eq!(header["revision"], report["revision"]);
        assert!(report["downSeconds"].as_f64() > Some(0.0));
        assert_eq!(
            cluster.run(0, "verify latest --json").exits(0).json()["name"],
            report["newSnapshot"]
        );
        cluster.run(0, "cluster health").exits(0);
        for node in 0..3 {
            assert_eq!(cluster.folders(node), ["member", "member.before-restore"]);
            assert_eq!(entries(&cluster.nodes[node].path("state/scratch")), [""; 0]);
        }

        cluster.restore("--resume").exits(1).says("no restore is under way");
        cluster.restore("--undo").exits(2).says("Every write since then leaves the cluster");
        // Any node can do it.
        cluster.run(2, "cluster restore --undo --yes").exits(0).says("Restart the kubelet");
        assert_eq!(cluster.take_events()[..6], [[order[0]; 3], [order[1]; 3]].concat());
        cluster.assert_all_have("a,b");
        assert_eq!(cluster.etcd.json("get a")["header"]["cluster_id"], old_id);
        assert_eq!(cluster.folders(1), ["member", "member.undone"]);
        cluster.restore("--resume").exits(1).says("was undone");
        let evidence = |node| cluster.run(node, "report --since 2020-01-01").exits(0);
        evidence(0).says("began to restore the cluster").says("restored the cluster from");
        evidence(2).says("undid the restore");
        cluster.restore("--undo").exits(1).says("nothing to undo");
        cluster.restore("latest --yes").exits(1).says("from the restore that was undone");
        let named = format!("{} --dry-run", report["newSnapshot"].as_str().unwrap());
        cluster.restore(&named).exits(0).says("holds another history").says("an unknown number");
        cluster.run(0, "save").exits(0);
        cluster.run(0, "keys latest").exits(0).says("b");
    }
}

#[test]
fn a_restore_reaches_a_point_in_the_log_and_says_what_it_drops() {
    let cluster = Cluster::backed_up(Version::V3_5, 3);
    let node = &cluster.nodes[0];
    let config = fs::read_to_string(node.path("config.toml")).unwrap();
    node.write_config(
        config + "[jobs.hourly]\nschedule = '0 0 1 1 *'\nchangelog = { flush = '1s' }\n",
    );
    let daemon = Daemon::start(node, node.daemon_command(MOUNTS));
    daemon.wait_until_idle();
    cluster.run(0, "save --job hourly").exits(0);
    let wanted = cluster.etcd.put("c", "3");
    node.wait_for_log_in("local", cluster.etcd.put("d", "4"));

    let plan = cluster.restore("latest --dry-run --json").exits(0).json();
    assert_eq!((&plan["lostRevisions"], &plan["dropped"]["revisions"]), (&2.into(), &2.into()));
    cluster
        .restore(&format!("latest --to-revision {wanted} --yes"))
        .exits(0)
        .says("drops 1 revision")
        .says(".zip.age with --to-revision end");
    cluster.assert_all_have("a,b,c");

    // The daemon ran all along, and goes on with the new cluster.
    node.wait_for_log_in("local", cluster.etcd.put("e", "5"));
    // An etcd that has been stopped may keep its lock for a moment.
    write(node, "linger-etcd", "");
    cluster.restore("latest --to-revision end --yes").exits(0);
    cluster.assert_all_have("a,b,c,e");
}

#[test]
fn after_a_failed_step_a_reboot_starts_nothing_and_both_ways_out_work() {
    let cluster = Cluster::backed_up(Version::V3_5, 3);
    let fail = |command: &str| write(&cluster.nodes[2], command, "");
    let mend = |command: &str| fs::remove_file(cluster.nodes[2].path(command)).unwrap();

    fail("fail-stop-etcd");
    cluster
        .restore("latest --yes")
        .exits(1)
        .says("on m2: `systemctl stop etcd.service` failed")
        .says("--resume");
    assert_eq!(cluster.folders(0), ["member", "member.staged"]);
    cluster.take_events();
    cluster.boot(1);
    assert_eq!(cluster.take_events(), [""; 0]);
    cluster.run(1, "cluster restore latest --yes").exits(1).says("is under way");
    cluster
        .run(1, &format!("cluster join --apply --endpoints {}", cluster.etcd.members[2].url))
        .exits(1)
        .says("is under way");
    cluster.run(1, "doctor").exits(1).says("kept stopped");
    mend("fail-stop-etcd");
    cluster.restore("--undo").exits(0);
    cluster.assert_all_have("a,b");
    assert_eq!(cluster.folders(0), ["member"]);

    fail("fail-start-etcd");
    cluster.take_events();
    cluster.restore("latest --yes").exits(1);
    assert!(!cluster.take_events().contains(&"start kube-apiserver".to_owned()));
    mend("fail-start-etcd");
    cluster.run(1, "cluster restore --resume").exits(0);
    cluster.assert_all_have("a");
}

#[test]
fn no_api_server_starts_if_a_member_runs_on_other_data() {
    let cluster = Cluster::backed_up(Version::V3_5, 3);
    write(&cluster.nodes[2], "fail-start-etcd", "");
    cluster.restore("latest --yes").exits(1);
    // As a configuration manager might, in the middle of the restore.
    cluster.shell(2, "rm fail-start-etcd; echo 'ETCD_DATA_DIR=/var/lib/other' >>/etc/default/etcd; sed -i 's/^ETCD_INITIAL_CLUSTER=.*\\(m2=[^,]*\\)\"/ETCD_INITIAL_CLUSTER=\\1/' /etc/default/etcd").exits(0);
    cluster.restore("--resume").exits(1).says("on m2:").says("does not run on the restored data");
    assert!(!cluster.take_events().contains(&"start kube-apiserver".to_owned()));

    cluster.restore("--resume --without m1,m2").exits(1).says("cannot form a quorum");
    cluster.restore("--resume --without m2").exits(0).says("m2 is left out");
    assert_eq!(cluster.keys(1), "a");

    // This node has missed the end, and must not undo it unasked.
    cluster.run(2, "cluster restore --undo").exits(2).says("Every write since then");
    cluster.shell(2, &format!("systemctl stop etcd; sed -i 's/lib.other/lib\\/etcd/' /etc/default/etcd; \"$0\" cluster join --apply --replace --endpoints {}", cluster.etcd.url())).exits(0);
    cluster.assert_all_have("a");
    cluster.restore("latest --dry-run").exits(0);
}

#[test]
fn a_restore_that_stopped_nothing_leaves_the_one_before_it_undoable() {
    let cluster = Cluster::backed_up(Version::V3_5, 2);
    cluster.restore("latest --yes").exits(0);
    write(&cluster.nodes[1], "login", "mount -o bind,ro /var/lib/etcd /var/lib/etcd");
    cluster.restore("latest --yes").exits(1).says("Nothing was stopped");
    write(&cluster.nodes[1], "login", "");
    cluster.restore("--resume").exits(1).says("no restore is under way");
    cluster.restore("--undo --yes").exits(0).says("The old data is back");
    cluster.assert_all_have("a,b");
}

#[test]
fn a_restore_that_was_left_for_hours_asks_before_it_goes_on_or_back() {
    let cluster = Cluster::backed_up(Version::V3_5, 1);
    let later =
        |flag: &str| cluster.shell(0, &super::later("+2h", &format!("cluster restore {flag}")));
    write(&cluster.nodes[0], "fail-stop-etcd", "");
    cluster.restore("latest --yes").exits(1);
    fs::rename(
        cluster.nodes[0].path("fail-stop-etcd"),
        cluster.nodes[0].path("fail-start-kube-apiserver"),
    )
    .unwrap();
    later("--resume").exits(2).says("also those since the restore began");
    cluster.restore("--resume").exits(1);
    later("--undo").exits(2).says("Every write since then");
}

#[test]
fn a_lost_member_must_be_left_out_by_name_and_joins_later() {
    let cluster = Cluster::backed_up(Version::V3_5, 3);
    cluster.power_off(2);
    cluster.set_reachable(2, false);
    // The second has a new disk.
    cluster.power_off(1);
    cluster.shell(1, "rm -r /var/lib/etcd").exits(0);
    cluster.restore("latest --yes").exits(1).says("No route to host").says("--without m2");
    cluster.restore("latest --yes --without m2,m9").exits(1).says("no member is called \"m9\"");

    let ran = cluster.restore("latest --yes --without m2").exits(0);
    ran.says("no data").says("it can form a second cluster");
    assert_eq!([cluster.keys(0), cluster.keys(1)], ["a", "a"]);

    cluster.boot(2);
    let join = format!("cluster join --apply --replace --endpoints {}", cluster.etcd.url());
    cluster.run(2, &join).exits(0);
    cluster.assert_all_have("a");
    cluster.restore("--undo --yes").exits(1).says("has joined since the restore");
}

#[test]
fn the_better_ways_that_a_plan_offers_keep_a_survivors_writes() {
    let cluster = Cluster::backed_up(Version::V3_5, 3);
    (1..3).for_each(|node| cluster.power_off(node));
    let plan = cluster.restore("latest --dry-run").exits(0);
    plan.says("m0 is at revision 3, which is newer").says("save --allow-stale");
    let stale = cluster.run(0, "save --allow-stale --json").exits(0).name();
    cluster.restore(&format!("{stale} --allow-suspect --yes")).exits(0);
    cluster.assert_all_have("a,b");

    let revision = cluster.etcd.put("c", "3");
    let is_on_disk = || {
        cluster.restore("latest --dry-run --json").exits(0).json()["members"][0]["revision"]
            == revision
    };
    crate::lab::wait_until("etcd's commit", is_on_disk);
    (0..3).for_each(|node| cluster.power_off(node));
    let command = "cluster restore /var/lib/etcd/member/snap/db --skip-hash-check";
    cluster.restore("latest --dry-run").exits(0).says(command);
    cluster.run(0, &format!("{command} --yes")).exits(0);
    cluster.assert_all_have("a,b,c");
}

#[test]
fn a_machine_with_only_an_api_server_is_stopped_too() {
    let cluster = Cluster::backed_up(Version::V3_5, 2);
    let mut server = crate::discovery::bare_node();
    server.write_config("node_name = 'api'\nstate_dir = 'state'");
    write(&server, "etc/systemd/system/kube-apiserver.service", "[Service]\n");
    super::add_stand_ins(&mut server, Version::V3_5, &cluster.etcd.dir.path().join("events"));
    std::os::unix::fs::symlink(server.path(""), cluster.etcd.dir.path().join("api")).unwrap();
    write(&server, "fail-stop-kube-apiserver", "");

    cluster.restore("latest --yes --api-servers 127.0.0.2").exits(1).says("is not one");
    cluster.restore("latest --yes --api-servers api").exits(1).says("on api: `systemctl stop");
    assert!(!cluster.take_events().contains(&"stop etcd".to_owned()));
    fs::remove_file(server.path("fail-stop-kube-apiserver")).unwrap();
    cluster.restore("--resume").exits(0);
    cluster.assert_all_have("a");
    assert_eq!(entries(&server.path("etc/systemd/system/kube-apiserver.service.d")), [""; 0]);
}

#[test]
fn latest_is_refused_if_it_is_of_a_member_that_started_empty() {
    let cluster = Cluster::backed_up(Version::V3_5, 2);
    let older = cluster.nodes[0].files().remove(0);
    let real = cluster.run(0, "save --json").exits(0).name();
    (0..2).for_each(|node| cluster.power_off(node));
    for node in 0..2 {
        cluster.shell(node, "rm -r /var/lib/etcd").exits(0);
    }
    cluster.restore(&format!("{older} --dry-run")).exits(0).says("1 revision known");
    cluster
        .restore(&format!("{real} --write-plan plan.json"))
        .exits(0)
        .says("not every member was asked");

    cluster.shell(0, "sed -i 's/,m1=.*\"/\"/' /etc/default/etcd").exits(0);
    cluster.boot(0);
    assert_eq!(cluster.keys(0), "");
    cluster.run(0, "save").exits(0);
    cluster.restore("latest --yes").exits(1).says(&format!("a lower revision than {real}"));
    let ran = cluster.restore(&format!("{real} --yes")).exits(0).says("holds another history");
    assert!(!ran.has("may not need a restore"));
    cluster.assert_all_have("a,b");
}

#[test]
fn an_undo_asks_about_writes_to_a_half_restored_cluster_and_is_remembered() {
    let cluster = Cluster::backed_up(Version::V3_5, 3);
    write(&cluster.nodes[2], "fail-start-etcd", "");
    cluster.restore("latest --yes").exits(1);
    fs::remove_file(cluster.nodes[2].path("fail-start-etcd")).unwrap();
    assert_eq!(cluster.keys(0), "a");
    cluster.etcd.put("c", "3");
    // A snapshot also makes etcd commit.
    cluster.run(0, "save").exits(0);
    cluster.restore("--undo").exits(2).says("Every write since then");
    cluster.restore("--undo --yes").exits(0);

    write(&cluster.nodes[2], "fail-stop-etcd", "");
    cluster.restore(&format!("{} --yes", cluster.nodes[0].files()[0])).exits(1);
    fs::remove_file(cluster.nodes[2].path("fail-stop-etcd")).unwrap();
    cluster.restore("--undo").exits(0);
    cluster.assert_all_have("a,b");
    cluster.restore("latest --yes").exits(1).says("from the restore that was undone");
}
