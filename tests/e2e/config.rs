//! The configuration file, as people get it wrong and as they type it.

use std::fs;

use serde_json::{Value, json};

use crate::lab::{Node, Pki, repository};

const STORE: &str = "cluster_name = 'prod'\n[stores.s]\ntype = 's3'\nbucket = 'b'\n";

fn effective(node: &Node, config: impl AsRef<[u8]>) -> Value {
    node.write_config(config);
    node.ok("check-config --json").json()
}

#[test]
fn an_empty_file_gives_the_defaults() {
    let settings = effective(&Node::without_etcd(""), "");
    assert_eq!(settings["snapshot_dir"], "/var/lib/etcd-snapshotd/snapshots");
    assert_eq!(settings["metrics"], json!({}));
    let job = &settings["jobs"]["etcd-snapshot"];
    assert_eq!(
        (&job["schedule"], &job["keep"], &job["compression"]),
        (&json!("0 */12 * * *"), &json!(5), &json!("zip"))
    );
    assert_eq!(
        (job["next_runs"].as_array().unwrap().len(), &settings["warnings"]),
        (5, &json!([]))
    );
}

#[test]
fn the_example_is_valid_as_shipped_and_with_every_key_switched_on() {
    let (node, pki) = (Node::without_etcd(""), Pki::new());
    let example = fs::read_to_string(repository("config/etcd-snapshotd.toml")).unwrap();
    assert_eq!(effective(&node, &example), effective(&node, ""));

    // A setting is commented out without a space after the #.
    let lines = example
        .lines()
        .map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line));
    let full = lines
        .collect::<Vec<_>>()
        .join("\n")
        .replace("/etc/kubernetes/pki/etcd/healthcheck-", &pki.file(""));
    let full = full
        .replace("/etc/kubernetes/pki/etcd/", &pki.file(""))
        .replace("/etc/etcd-snapshotd/", &pki.file(""));
    fs::copy(pki.file("ca.crt"), pki.file("s3-ca.crt")).unwrap();
    for (file, contents) in
        [("etcd-password", "hunter2"), ("s3-secret-key", "hunter2"), ("metadata.json", "{}")]
    {
        fs::write(pki.file(file), contents).unwrap();
    }
    let full = (full.replace("age1...", &node.new_key("key")))
        .replace(&pki.file("age.key"), "key")
        .replace("/etc/kubernetes/pki", "key")
        .replace("/usr/bin/etcd", "/bin/sh");
    let settings = effective(&node, full);
    assert_eq!(
        (&settings["stores"]["offsite"]["bucket"], &settings["warnings"]),
        (&json!("backups"), &json!([]))
    );
}

#[test]
fn a_mistake_exits_2_with_the_file_the_line_the_key_and_the_cause() {
    let node = Node::without_etcd("");
    let store = |rest: &str| format!("{STORE}{rest}");
    for (config, message) in [
        ("node_nmae = 'a'", ":1: node_nmae: unknown key; did you mean `node_name`?"),
        (
            "\n[jobs.a]\n\nshedule = '@daily'",
            ":4: jobs.a.shedule: unknown key; did you mean `schedule`?",
        ),
        ("[job.a]", "job: unknown key; did you mean `jobs`?"),
        ("keep = 3", "keep: unknown key; it belongs under [jobs.<name>]"),
        ("[etcd]\ncluster_name = 'a'", "it belongs at the top of the file"),
        ("[jobs]\nkeep = 3", "jobs.keep: belongs under a name"),
        ("[[jobs]]", "jobs: must be a table"),
        ("[jobs.'a/b']", "is not a valid name"),
        ("[jobs.a]\nschedule = \"0 \\*/6 \\* \\* \\*\"", ":2: schedule: not valid TOML"),
        (
            "[jobs.a]\nschedule = '0 \\*/6 \\* \\* \\*'",
            "jobs.a.schedule: \"0 \\\\*/6 \\\\* \\\\* \\\\*\" holds a backslash",
        ),
        ("[jobs.a]\nschedule = '0 0 30 2 *'", "jobs.a.schedule: \"0 0 30 2 *\" never fires"),
        ("[jobs.a]\nschedule = '61 * * * *'", "is not a schedule"),
        (
            "[jobs.a]\ntimezone = 'Berlin'",
            "jobs.a.timezone: \"Berlin\" is not in the time zone database",
        ),
        ("[jobs.a]\njitter = 30", "jobs.a.jitter: \"30\" is not a duration"),
        ("[jobs.a]\ntimeout = '0s'", "must be longer than 0s"),
        ("[jobs.a]\nkeep = -1", "jobs.a.keep: must be a whole number"),
        ("[jobs.a]\nkeep = 1.5", "jobs.a.keep: must be a single value"),
        ("[jobs.a]\ncompression = 'gzip'", "is not one of: zip, zstd, none"),
        ("[jobs.a]\ncompression_level = 12", "must be from 1 to 9 for zip"),
        ("node_name = “a”", "use straight quotes"),
        ("node_name\u{a0}= 'a'", "non-breaking space"),
        ("min_free_space = 10", "write it like 512MiB"),
        ("[metrics]\nlisten = '9379'", "metrics.listen: \"9379\" is not an IP address and port"),
        ("[metrics]\ntextfile = 'out'", "must end in .prom"),
        ("[etcd]\nendpoints = []", "must name at least one member"),
        ("[etcd]\ncert_file = 'a'", "etcd.cert_file: needs key_file too"),
        ("[etcd]\nca_file = 'missing.crt'", "etcd.ca_file: cannot read"),
        (
            "[stores.s]\ntype = 's3'\nbucket = 'b'",
            "cluster_name: is required once a store is configured",
        ),
        ("[stores.local]", "stores.local: is reserved for snapshot_dir"),
        ("[stores.s]\nbucket = 'b'", ":1: stores.s.type: is required"),
        ("[stores.s]\ntype = 's3'\nbucket = 's3://b/f'", "a path goes in `folder`"),
        (&store("folder = '../x'"), "stores.s.folder"),
        (&store("endpoint = '10.0.0.1'\naddressing = 'virtual'"), "needs a host name"),
        (&store("[stores.t]\ntype = 's3'\nbucket = 'b'"), "store s is the same place"),
        // The lab checks that no output holds hunter2.
        ("[etcd]\npassword = hunter2", ":2: password: not valid TOML"),
        ("[etcd]\npassword = \"hunter2", ":2: password: not valid TOML"),
        ("[etcd]\npassword = ['hunter2']", "etcd.password: must be text in quotes"),
        ("[etcd]\npasword = 'hunter2'", "did you mean `password`?"),
        ("[etcd]\npassword = 'hunter2'\npassword_file = 'f'", "keep one of them"),
        (
            "[etcd]\nendpoints = 'https://root:hunter2@host'",
            "must not hold a user name or password",
        ),
        (&store("secret_key = 'hunter2'"), "stores.s.secret_key: needs access_key too"),
    ] {
        node.write_config(config);
        node.run("check-config")
            .exits(2)
            .says(node.path("config.toml").to_str().unwrap())
            .says(message);
    }
    node.configure("[jobs.a]\nschedule = '0 0 30 2 *'");
    node.run("run").exits(2).says("jobs.a.schedule");
    node.run("--config missing.toml list").exits(2).says("missing.toml: cannot read it");
}

#[test]
fn a_file_as_people_type_and_save_it_gives_the_clean_result() {
    let node = Node::without_etcd("");
    let clean = "cluster_name = 'prod'\nstate_dir = 'zustände'\n[etcd]\nendpoints = ['http://a:2379', 'http://b:2379']\n\
        [jobs.a]\nschedule = '@yearly'\nkeep = 7\ncompression = 'zstd'\nstores = ['s']\n\
        [stores.s]\ntype = 's3'\nbucket = 'b'\nfolder = 'x/y'\nendpoint = 'https://s3.example'\nprune = false\n";
    let sloppy = "cluster_name = ' prod'\nstate_dir = './zustände//'\n[etcd]\nendpoints = 'a, HTTP://b:2379/'\n\
        [jobs.a]\nschedule = ' @yearly '\nkeep = '7'\ncompression = 'ZSTD'\nstores = 's'\n\
        [stores.s]\ntype = 'S3'\nbucket = 'b/'\nfolder = '/x//y/'\nendpoint = 's3.example/'\nprune = 'False'";
    let expected = effective(&node, clean);
    assert_eq!(expected["state_dir"], node.path("zustände").to_str().unwrap());
    let utf16: Vec<_> =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for variant in
        [sloppy.into(), format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(), utf16]
    {
        assert_eq!(effective(&node, variant), expected);
    }
}

#[test]
fn the_environment_overrides_the_file_and_is_named_in_its_errors() {
    let mut node = Node::without_etcd("");
    node.set_env("ETCD_SNAPSHOTD_NODE_NAME", "007");
    node.set_env("ETCD_SNAPSHOTD_ETCD__ENDPOINTS", r#"["http://a:1", "http://[::1]:2"]"#);
    node.set_env("ETCD_SNAPSHOTD_PORT", "tcp://10.0.0.1:80");
    let settings = node
        .ok("check-config --json")
        .says("ignoring the environment variable ETCD_SNAPSHOTD_PORT")
        .json();
    assert_eq!(
        (&settings["node_name"], &settings["etcd"]["endpoints"]),
        (&json!("007"), &json!(["http://a:1", "http://[::1]:2"]))
    );

    node.set_env("ETCD_SNAPSHOTD_ETCD__MIN_AVAILABLE", "most");
    node.run("check-config")
        .exits(2)
        .says("environment variable ETCD_SNAPSHOTD_ETCD__MIN_AVAILABLE");
}

#[test]
fn check_config_shows_the_next_runs_hides_secrets_and_warns_of_a_short_history() {
    let node = Node::without_etcd(
        "username = 'root'\npassword = 'hunter2'\n[jobs.a]\nschedule = '* */5 * * *'",
    );
    let ran = node
        .ok("check-config")
        .says("password = \"<hidden>\"")
        .says("history would span as little as 5m");
    assert_eq!(ran.stdout.matches("# next run: ").count(), 5);
}

#[test]
fn arguments_that_do_not_fit_the_configuration_exit_2() {
    let node = Node::without_etcd("[jobs.nightly]");
    node.run("save --job nigthly").exits(2).says("did you mean `nightly`?");
    node.run("save --name nightly").exits(2).says("is a job's name");
    node.run("save --name ../x").exits(2).says("not a valid name");
    node.run("save --metadata novalue").exits(2).says("KEY=VALUE");
    node.run("list --store nowhere").exits(2).says("no store is called nowhere");
}
