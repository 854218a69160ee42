//! `/metrics`, `/healthz`, the textfile, and the alert rules.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;

use crate::lab::node::seconds;
use crate::lab::{
    Action, Etcd, Minio, Node, Proxy, free_port, output_of, program, repository, wait_until,
};

fn ask(port: u16, request: &str) -> (String, String) {
    let mut connection = TcpStream::connect(("127.0.0.1", port)).unwrap();
    connection.write_all(format!("{request} HTTP/1.1\r\nHost: x\r\n\r\n").as_bytes()).unwrap();
    let mut answer = String::new();
    connection.read_to_string(&mut answer).unwrap();
    crate::lab::node::assert_clean(&answer);
    (answer[9..12].to_owned(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
}

#[track_caller]
fn value(metrics: &str, series: &str) -> i64 {
    let line =
        metrics.lines().find_map(|line| line.strip_prefix(&format!("etcd_snapshotd_{series} ")));
    line.unwrap_or_else(|| panic!("no {series} in {metrics}")).parse().unwrap()
}

const OFFSITE: &str = r#"{backup_job="j",store="offsite"}"#;

#[test]
fn the_last_success_survives_a_restart_and_healthz_agrees_with_status() {
    let (mut etcd, minio, port) = (Etcd::start(), Minio::start(), free_port());
    let config = |schedule| {
        format!(
            "[metrics]\nlisten = '127.0.0.1:{port}'\n[jobs.j]\nschedule = '{schedule}'\n{}",
            minio.store()
        )
    };
    let node = Node::new(etcd.url(), &config("@yearly"));
    let mut daemon = node.daemon();
    daemon.wait_for_log(": saved ", 1);
    node.ok("status");
    assert_eq!(ask(port, "GET /healthz").0, "200");
    daemon.stop();
    etcd.stop(0);

    node.configure(&config("@every 1s"));
    let daemon = node.daemon();
    daemon.wait_for_log("no snapshot was saved", 2);
    wait_until("it to be overdue", || {
        value(&ask(port, "GET /metrics").1, &format!("overdue{OFFSITE}")) == 1
    });
    let (metrics, name) = (ask(port, "GET /metrics").1, &node.files()[0]);
    assert_eq!(value(&metrics, &format!("last_success_timestamp_seconds{OFFSITE}")), seconds(name));
    assert_eq!(
        value(&metrics, r#"last_size_bytes{backup_job="j"}"#).unsigned_abs(),
        node.snapshot(name).metadata().unwrap().len()
    );
    assert_eq!(
        (value(&metrics, r#"last_revision{backup_job="j"}"#), value(&metrics, "healthy")),
        (1, 0)
    );
    assert!(value(&metrics, r#"failures_total{backup_job="j",stage="snapshot"}"#) >= 2);
    assert!(metrics.contains(r#"stage_duration_seconds{backup_job="j",stage="upload"} "#));
    assert_eq!(ask(port, "GET /healthz").0, "503");
    node.run("status").exits(1);
    assert_eq!(node.health_in("offsite")["state"], "overdue");

    fs::write(node.path("scrape"), &metrics).unwrap();
    output_of(
        program("promtool", "promtool")
            .args(["check", "metrics"])
            .stdin(fs::File::open(node.path("scrape")).unwrap()),
    );
    let logging = Node::without_etcd(crate::changelog::JOB);
    logging.run("save").exits(1);
    let with_a_log = fs::read_to_string(logging.path("metrics.prom")).unwrap() + &metrics;
    let rules = fs::read_to_string(repository("packaging/prometheus/alerts.yml")).unwrap();
    for name in rules
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("etcd_snapshotd_"))
    {
        assert!(with_a_log.contains(&format!("# TYPE {name} ")), "{name}");
    }
}

#[test]
fn the_alert_rules_pass_their_tests() {
    output_of(
        program("promtool", "promtool")
            .args(["test", "rules"])
            .arg(repository("packaging/prometheus/alerts_test.yml")),
    );
}

#[test]
fn the_textfile_counts_failed_uploads_and_prunes_with_or_without_the_daemon() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    let node = Node::new(
        etcd.url(),
        &format!("[metrics]\ntextfile = 'out/m.prom'\n[jobs.j]\nkeep = 1\n{}", proxy.store()),
    );
    let read = |series: &str| value(&fs::read_to_string(node.path("out/m.prom")).unwrap(), series);
    node.ok("save --job j").says("out does not exist; create it");
    fs::create_dir(node.path("out")).unwrap();

    proxy.when(|request| request.method == "DELETE", || Action::error(403, "AccessDenied"));
    node.ok("save --job j");
    assert_eq!(
        (
            read(&format!("prune_failing{OFFSITE}")),
            read(r#"failures_total{backup_job="j",stage="retention"}"#)
        ),
        (1, 1)
    );
    proxy.when(|request| request.method == "PUT", || Action::error(403, "AccessDenied"));
    node.run("save --job j").exits(3);
    assert_eq!(
        (
            read(&format!("uploads_owed{OFFSITE}")),
            read(r#"failures_total{backup_job="j",stage="upload"}"#)
        ),
        (1, 1)
    );
    assert_eq!(node.path("out/m.prom").metadata().unwrap().permissions().mode() & 0o777, 0o644);

    proxy.heal();
    let _daemon = node.daemon();
    wait_until("the daemon to catch up", || read("healthy") == 1);
    assert_eq!(
        (read(&format!("uploads_owed{OFFSITE}")), read(r#"skipped_total{backup_job="j"}"#)),
        (0, 0)
    );
}

#[test]
fn a_textfile_that_the_sandbox_blocks_gets_its_line_and_stops_no_backup() {
    let etcd = Etcd::start();
    let mut node = Node::new(etcd.url(), "[metrics]\ntextfile = 'out/m.prom'");
    node.set_env("INVOCATION_ID", "1");
    let daemon = crate::lab::Daemon::start(
        &node,
        node.daemon_command("mkdir out; mount -t tmpfs -o ro tmpfs out"),
    );
    daemon.wait_for_log(&format!("ReadWritePaths={}", node.path("out").display()), 1);
    daemon.wait_for_log(": saved ", 1);
}

#[test]
fn neither_a_taken_port_nor_slow_or_malformed_clients_stall_a_run() {
    let (etcd, port) = (Etcd::start(), free_port());
    let squatter = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let job = "[jobs.j]\nschedule = '@every 1s'\n";
    let node = Node::new(etcd.url(), &format!("{job}[metrics]\nlisten = 'localhost:{port}'"));
    let daemon = node.daemon();
    daemon.wait_for_log("cannot serve metrics", 1);
    daemon.wait_for_log(": saved ", 1);
    drop(squatter);
    daemon.wait_for_log("serving /metrics", 1);

    let rude = |number: usize| {
        let mut connection = TcpStream::connect(("127.0.0.1", port)).unwrap();
        connection.write_all([&b"GET /metr"[..], b"\xff\0\r\n\r\n", b""][number % 3]).unwrap();
        connection
    };
    let _clients: Vec<_> = (0..150).map(rude).collect();
    daemon.wait_for_log(": saved ", daemon.count(": saved ") + 2);
    assert_eq!(
        ["GET /metrics", "POST /metrics", "GET /"].map(|request| ask(port, request).0),
        ["200", "405", "404"]
    );

    node.configure(job);
    daemon.reload();
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
}
