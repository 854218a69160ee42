//! The daemon under systemd: start, reload, notifications and the journal.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use crate::lab::daemon::listen;
use crate::lab::node::entries;
use crate::lab::{
    Action, Daemon, Etcd, Minio, Node, Process, Proxy, Relay, Version, output_of, wait_for,
    wait_until,
};

#[test]
fn it_starts_while_etcd_and_the_store_are_down_and_keeps_trying() {
    let minio = Minio::start();
    let (etcd, proxy) = (Etcd::plan(Version::V3_5, 1), Proxy::to(&minio));
    proxy.rule(|_| Action::error(503, "Unavailable"));
    let node = Node::new(etcd.url(), &format!("[jobs.j]\nschedule = '@yearly'\n{}", proxy.store()));
    let daemon = node.daemon();
    daemon.wait_for_log("trying again in 2s", 1);
    daemon.wait_for_notice("STATUS=job j is failing: cannot use etcd", 1);
    node.run("run").exits(1).says("already running");

    let _etcd = etcd.boot();
    daemon.wait_for_log("only partly saved", 1);
    proxy.heal();
    daemon.wait_for_log("which did not have it yet", 1);
    let name = &node.files()[0];
    daemon.wait_for_notice(&format!("STATUS=last snapshot {name} at "), 1);
    assert!(
        daemon
            .notices()
            .iter()
            .rfind(|line| line.starts_with("STATUS="))
            .unwrap()
            .contains("; next j at ")
    );
    assert_eq!(minio.snapshots(), [name.as_str()]);
}

#[test]
fn a_store_that_hangs_delays_neither_the_first_snapshot_nor_status() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    proxy.rule(|_| Action::Stall);
    let node = Node::new(etcd.url(), &format!("{}timeout = '1h'", proxy.store()));
    let mut daemon = node.daemon();
    wait_until("a snapshot", || node.files().len() == 1);
    node.run("status").says("did not answer");
    assert_eq!(node.health_in("offsite")["pending"], 1);
    daemon.stop();
}

#[test]
fn a_bad_reload_is_refused_loudly_and_the_old_schedule_goes_on() {
    let etcd = Etcd::start();
    let job = "[jobs.j]\nschedule = '@every 1s'\n";
    let mut node = Node::new(etcd.url(), job);
    let daemon = node.daemon();
    for (mistake, cause) in
        [("stores = ['gone']", "there is no [stores.gone]"), ("kep = 3", "did you mean `keep`?")]
    {
        node.configure(&format!("{job}{mistake}"));
        daemon.reload();
        assert!(
            daemon
                .log()
                .lines()
                .any(|line| line.contains("ERROR refused to reload") && line.contains(cause))
        );
        daemon.wait_for_notice(cause, 1);
        daemon.wait_for_log(": saved ", daemon.count(": saved ") + 2);
    }
    assert_eq!(
        (daemon.count_notices("RELOADING=1"), daemon.count_notices("MONOTONIC_USEC=")),
        (2, 2)
    );

    node.top = "snapshot_dir = 'elsewhere'\nmin_free_space = 0".to_owned();
    node.configure(job);
    daemon.reload();
    wait_until("the new folder", || node.path("elsewhere/.manifests").exists());
}

#[test]
fn the_units_reload_command_ends_as_the_reload_did() {
    let mut node = Node::without_etcd("");
    node.set_env("RELOAD_SOCKET", node.path("reload").display().to_string());
    let daemon = node.daemon();
    let ask = format!("ask-to-reload {}", daemon.pid());
    node.configure("[jobs.j]\nkep = 3");
    node.run(&ask).exits(1).says("refused the configuration");
    assert_eq!(daemon.count("did you mean `keep`?"), 1);

    // Nobody hears the answer to this one, and it must not be taken for the next.
    daemon.reload();
    daemon.wait_until_idle();
    node.configure("[jobs.j]\nkeep = 3");
    node.ok(&ask);
    assert_eq!(daemon.count("reloaded the configuration"), 1);
}

#[test]
fn a_reload_keeps_unchanged_timers_starts_new_jobs_and_deletes_nothing() {
    let etcd = Etcd::start();
    // With so much jitter, a timer that was planned again would not land on the same second.
    let steady = "[jobs.steady]\nschedule = '@yearly'\njitter = '100d'\n";
    let node = Node::new(etcd.url(), &format!("{steady}[jobs.leaving]\nschedule = 'manual'"));
    let left = node.save("--job leaving");
    let daemon = node.daemon();
    let next_run = || {
        daemon.wait_until_idle();
        daemon
            .notices()
            .iter()
            .rev()
            .find_map(|line| Some(line.split_once("; next ")?.1.to_owned()))
            .unwrap()
    };
    let planned = next_run();

    node.configure(&format!("{steady}keep = 9\n[jobs.new]\nschedule = '@every 36000d'"));
    daemon.reload();
    daemon.wait_for_log("job new: saved", 1);
    assert_eq!(next_run(), planned);
    assert_eq!(daemon.count("job steady: saved"), 1);
    assert!(node.files().contains(&left));
}

#[test]
fn the_watchdog_is_fed_during_a_run_that_hangs() {
    let etcd = Etcd::start();
    let relay = Relay::to(&etcd);
    relay.hold();
    let node = Node::new(&relay.url, "");
    let daemon = node.daemon();
    relay.wait_for_stream(1);
    daemon.wait_for_notice("STATUS=running job etcd-snapshot; no snapshot yet", 1);
    daemon.wait_for_notice("WATCHDOG=1", daemon.count_notices("WATCHDOG=1") + 5);
    assert!(node.files().is_empty());
}

#[test]
fn under_systemd_logs_reach_the_journal_with_fields_and_true_priorities() {
    let etcd = Etcd::plan(Version::V3_5, 1);
    let mut node = Node::new(etcd.url(), "");
    let journal = listen(&node.path("journal.sock"));
    let mounts = r#"mount -t tmpfs tmpfs /run; mkdir -p /run/systemd/journal
        ln -s "$PWD/journal.sock" /run/systemd/journal/socket
        export JOURNAL_STREAM=$(stat -Lc %d:%i /proc/$$/fd/2)"#;
    let mut daemon = Daemon::start(&node, node.daemon_command(mounts));
    let entry =
        |text: &str| wait_for(text, || journal.try_iter().find(|entry| entry.contains(text)));
    // A field is `NAME=value`, or its name, its length in binary and its value.
    let has = |entry: &str, name: &str, value: &str| {
        let length = char::from(u8::try_from(value.len()).unwrap());
        entry.contains(&format!("{name}={value}\n"))
            || entry.contains(&format!("{name}\n{length}\0\0\0\0\0\0\0{value}\n"))
    };

    assert!(has(&entry("no snapshot was saved"), "PRIORITY", "3"));
    let _etcd = etcd.boot();
    let saved = entry(": saved ");
    for (name, value) in [
        ("PRIORITY", "6"),
        ("JOB", "etcd-snapshot"),
        ("SNAPSHOT", &node.files()[0]),
        ("REVISION", "1"),
    ] {
        assert!(has(&saved, name, value), "{name} in {saved:?}");
    }
    daemon.stop();
    assert_eq!(daemon.log(), "");

    // A shell that merely inherited the variable still gets its messages.
    node.set_env("JOURNAL_STREAM", "1:2");
    node.ok("save").says("saved");
}

#[test]
fn a_reload_stops_the_run_under_way_from_pruning_by_the_old_policy() {
    let etcd = Etcd::start();
    let relay = Relay::to(&etcd);
    let job = |keep| format!("[jobs.j]\nschedule = '@every 1s'\nkeep = {keep}");
    let node = Node::new(&relay.url, &job(0));
    let old = node.save_times(2, "--job j");
    node.configure(&job(1));
    relay.hold();
    let daemon = node.daemon();
    relay.wait_for_stream(3);
    node.configure(&job(100));
    daemon.reload();
    relay.release();
    daemon.wait_for_log(": saved ", 1);
    assert_eq!(node.files()[..2], old);
}

#[test]
fn neither_a_suspended_command_nor_an_unwritable_index_stops_the_daemon() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    let node = Node::new(etcd.url(), &proxy.store());
    fs::create_dir_all(node.path("state/index.lock")).unwrap();
    let queue = File::create(node.path("state/queue.lock")).unwrap();
    queue.lock().unwrap();
    proxy.when(crate::lab::proxy::is_upload, || Action::error(403, "AccessDenied"));
    let daemon = node.daemon();
    daemon.wait_for_log("only partly saved", 1);
    drop(queue);

    daemon.wait_for_log("cannot upload", 3);
    proxy.heal();
    daemon.wait_for_log("which did not have it yet", 1);
    node.run("status").exits(1).says("the index cannot be written");
}

fn terminate(process: &mut Process) {
    kill_process(Pid::from_child(&process.child), Signal::TERM).unwrap();
    assert!(wait_for("the daemon to stop", || process.child.try_wait().unwrap()).success());
}

/// Puts a pipe in a file's place. Nobody writes to it, so whoever opens it waits for ever.
fn make_it_hang(file: &Path) {
    let pipe = file.with_extension("pipe");
    output_of(Command::new("mkfifo").arg(&pipe));
    fs::rename(pipe, file).unwrap();
}

/// Waits until one of the daemon's threads is opening such a pipe.
fn wait_until_it_hangs(process: &Process) {
    let threads = Path::new("/proc").join(process.child.id().to_string()).join("task");
    wait_until("a thread to hang", || {
        entries(&threads).iter().any(|thread| {
            let place = fs::read_to_string(threads.join(thread).join("wchan")).unwrap_or_default();
            ["wait_for_partner", "fifo_open"].contains(&place.as_str())
        })
    });
}

fn wait_for_pings(daemon: &Daemon) {
    daemon.wait_for_notice("WATCHDOG=1", daemon.count_notices("WATCHDOG=1") + 5);
}

#[test]
fn a_locked_index_holds_up_neither_the_watchdog_nor_a_reload_a_stop_or_a_start() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), "[jobs.j]\nschedule = '@every 1s'");
    let mut daemon = node.daemon();
    daemon.wait_for_log(": saved ", 1);
    let lock = File::open(node.path("state/index.lock")).unwrap();
    lock.lock().unwrap();
    daemon.wait_for_log("skipped a slot", daemon.count("skipped a slot") + 3);
    wait_for_pings(&daemon);
    daemon.reload();
    daemon.wait_for_log("if a suspended command holds index.lock", 1);
    terminate(&mut daemon.process);

    let skipped = || node.index()["jobs"]["j"]["skipped"].as_u64().unwrap_or(0);
    let before = skipped();
    let mut daemon = node.daemon();
    daemon.wait_for_log("skipped a slot", 3);
    lock.unlock().unwrap();
    daemon.wait_for_log(": saved ", 1);
    daemon.stop();
    assert_eq!(skipped() - before, daemon.count("skipped a slot") as u64);
}

#[test]
fn a_file_that_hangs_holds_up_neither_the_watchdog_nor_a_stop() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), "[metrics]\ntextfile = 'metrics.prom'");
    let mut daemon = node.daemon();
    daemon.wait_for_log(": saved ", 1);
    daemon.wait_until_idle();
    make_it_hang(&node.path("state/index.json"));
    wait_until_it_hangs(&daemon.process);
    wait_for_pings(&daemon);
    kill_process(Pid::from_child(&daemon.process.child), Signal::HUP).unwrap();
    daemon.wait_for_notice("RELOADING=1", 1);
    wait_for_pings(&daemon);
    terminate(&mut daemon.process);

    let mut starting = Process::spawn(&mut node.command("run"), node.path("daemon.log"));
    wait_until_it_hangs(&starting);
    terminate(&mut starting);
}
