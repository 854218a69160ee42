//! Encrypted snapshots, and the files that are included with them.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::lab::node::{entries, tree};
use crate::lab::{Etcd, Minio, Node, Version, output_of, program};

const MARKER: &[u8] = b"marker-of-a-secret";

fn has_marker(bytes: &[u8]) -> bool {
    bytes.windows(MARKER.len()).any(|window| window == MARKER)
}

fn stock_age(node: &Node, key: &str, file: &std::path::Path) -> Vec<u8> {
    output_of(program("tools", "age").args(["-d", "-i"]).arg(node.path(key)).arg(file))
}

#[test]
fn no_plaintext_is_written_and_the_stock_age_opens_every_file() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    etcd.fill(100, |_| MARKER.repeat(100));
    let (mut node, elsewhere) = (Node::new(etcd.url(), ""), Node::without_etcd(""));
    fs::write(elsewhere.path("ca.key"), MARKER).unwrap();
    let mut recipients = vec![elsewhere.new_key("age")];
    for kind in ["ed25519", "rsa"] {
        let mut keygen = program("tools", "ssh-keygen");
        output_of(
            keygen
                .args(["-t", kind, "-b", "2048", "-N", "", "-C", "me, at home", "-f"])
                .arg(elsewhere.path(kind)),
        );
        recipients.push(fs::read_to_string(elsewhere.path(&format!("{kind}.pub"))).unwrap());
    }
    let include = elsewhere.path("ca.key");
    node.configure(&format!(
        "[jobs.none]\ncompression = 'none'\n[jobs.zip]\n[jobs.zstd]\ncompression = 'zstd'\n\
         [encryption]\nrecipients = {recipients:?}\ninclude = '{}'\n{}",
        include.display(),
        minio.store()
    ));

    // Temporary files count too, so this watches every write.
    node.set_env("LD_LIBRARY_PATH", crate::lab::tool_libraries().to_str().unwrap());
    let mut strace = node.environment(program("tools", "strace").get_program().to_str().unwrap());
    strace
        .args(["-fs", "9999999", "-e", "write,writev,pwrite64,sendto,sendmsg", "-o"])
        .arg(elsewhere.path("trace"));
    output_of(strace.args([crate::lab::node::BINARY, "save", "--job", "none"]));
    let trace = fs::read(elsewhere.path("trace")).unwrap();
    assert!(trace.len() > 300_000 && !has_marker(&trace));
    let names = [node.files().remove(0), node.save("--job zip"), node.save("--job zstd")];
    assert!(
        tree(&node.path("state"))
            .iter()
            .filter_map(|(_, file)| file.as_deref())
            .all(|file| !has_marker(file))
    );
    assert!(minio.all_keys().iter().all(|key| !has_marker(&minio.get(key))));

    for ((name, key), suffix) in
        names.iter().zip(["age", "ed25519", "rsa"]).zip(["", ".zip", ".zst"])
    {
        assert!(name.ends_with(&format!("{}{suffix}.age", crate::lab::node::seconds(name))));
        fs::write(elsewhere.path("plain"), stock_age(&elsewhere, key, &node.snapshot(name)))
            .unwrap();
        elsewhere.ok("verify ./plain");
        let identity = elsewhere.path(key);
        node.ok(&format!(
            "export {name} --from offsite --identity {} --output {key}.db",
            identity.display()
        ));
        assert!(has_marker(&fs::read(node.path(&format!("{key}.db"))).unwrap()));
        assert!(has_marker(&stock_age(
            &elsewhere,
            key,
            &node.snapshot(&format!(".included/{name}.tar.age"))
        )));
    }
}

#[test]
fn plain_old_key_and_new_key_snapshots_are_one_series_and_a_missing_key_is_named() {
    let (source, minio) = (Etcd::start(), Minio::start());
    let node = Node::new(source.url(), "");
    let [old, new] = ["old.key", "new.key"].map(|file| node.new_key(file));
    let config = |encryption: &str| {
        node.configure(&format!("[jobs.j]\nkeep = 3\n{encryption}\n{}", minio.store()));
    };
    let mut names = Vec::new();
    for recipient in [None, None, Some(&old), Some(&new)] {
        config(
            &recipient.map_or(String::new(), |key| format!("[encryption]\nrecipients = '{key}'")),
        );
        source.ctl(&format!("put round {}", names.len()));
        names.push(node.save("--job j"));
    }
    assert_eq!((node.files(), minio.snapshots()), (names[1..].to_vec(), names[1..].to_vec()));
    let checked = node.ok("verify latest --json").json();
    assert_eq!(checked["level"], "hash");
    node.ok("verify latest").says("that is all that was checked");

    let mut etcd = Etcd::plan(Version::V3_5, 1);
    let restore = |name: &str| format!("restore {name} --replace {}", etcd.restore_flags(0));
    let commands: Vec<_> = names[1..].iter().map(|name| restore(name)).collect();
    node.run(&commands[1]).exits(1).says(&old).says("--identity");
    config(&format!("[encryption]\nrecipients = '{new}'\nidentity_file = 'new.key'"));
    node.run(&commands[1]).exits(1).says(&old).says("none of the given private keys matches");
    node.run(&format!("verify {}", names[2])).exits(1).says(&old);
    assert!(!etcd.members[0].data_dir.exists() && node.listed("local", "damaged").is_empty());
    node.ok(&format!("{} --identity old.key --dry-run", commands[1])).says("--identity /");

    for (round, command) in (1..).zip(commands) {
        node.ok(&format!("{command} --identity old.key"));
        etcd.start_all();
        assert_eq!(etcd.ctl("get round --print-value-only"), format!("{round}\n"));
        etcd.stop_all();
    }
}

#[test]
fn damage_is_told_from_a_wrong_key_with_or_without_one() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), "");
    node.configure(&format!("[encryption]\nrecipients = '{}'", node.new_key("key")));
    let name = node.save("");
    let whole = fs::read(node.snapshot(&name)).unwrap();
    // In the recipient's stanza, in the data, and at the end.
    for (at, cut) in [(40, 0), (whole.len() / 2, 0), (whole.len() - 1, 1)] {
        let mut bytes = whole.clone();
        bytes[at] ^= 1;
        fs::write(node.snapshot(&name), &bytes[..whole.len() - cut]).unwrap();
        for identity in ["", " --identity key"] {
            node.run(&format!("verify {name}{identity}")).exits(1).says("failed its check");
        }
    }
    fs::write(node.path("loose"), whole).unwrap();
    node.run("verify ./loose").exits(1).says("it is encrypted");
    node.ok("verify ./loose --identity key");
}

#[test]
fn included_files_come_back_on_a_blank_host_and_go_with_their_snapshot() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let node = Node::new(etcd.url(), "");
    let deep = format!("pki/étcd/{}", "long".repeat(40));
    fs::create_dir_all(node.path("pki/étcd")).unwrap();
    fs::write(node.path(&deep), "deep").unwrap();
    fs::set_permissions(node.path(&deep), fs::Permissions::from_mode(0o600)).unwrap();
    fs::write(node.path("outside"), "linked").unwrap();
    symlink("../outside", node.path("pki/link")).unwrap();
    symlink(".", node.path("pki/loop")).unwrap();
    let encryption = format!(
        "[encryption]\nrecipients = '{}'\ninclude = ['pki/', 'missing']",
        node.new_key("key")
    );
    let config = format!("[jobs.j]\nkeep = 1\n{encryption}\n{}", minio.store());
    node.configure(&config);
    node.ok("save --job j").says("cannot include").says("missing");
    let tar = format!("{}.tar.age", node.save("--job j"));
    node.ok("status").says("cannot include");
    assert_eq!(entries(&node.snapshot(".included")), std::slice::from_ref(&tar));
    assert_eq!(minio.keys().iter().filter(|key| key.starts_with(".included/")).count(), 1);

    let blank = Node::without_etcd(&config);
    blank.run("export latest --included --output files.tar").exits(1).says("--identity");
    blank.ok(&format!(
        "export latest --included --output files.tar --identity {}",
        node.path("key").display()
    ));
    output_of(blank.environment("tar").args(["-xf", "files.tar"]));
    let restored = |file: &str| blank.dir.path().join(node.path(file).strip_prefix("/").unwrap());
    assert_eq!(fs::read(restored(&deep)).unwrap(), b"deep");
    assert_eq!(restored(&deep).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read(restored("pki/link")).unwrap(), b"linked");

    minio.damage(&format!(".included/{tar}"));
    node.run("verify --all").exits(1).says("incomplete");
    node.ok("verify --all --repair").says("repaired");
    assert_eq!(
        minio.get(&format!(".included/{tar}")),
        fs::read(node.snapshot(&format!(".included/{tar}"))).unwrap()
    );
}

#[test]
fn an_older_plain_snapshot_is_not_sent_to_a_store_once_encryption_is_on() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let node = Node::new(etcd.url(), "");
    node.save("");
    node.configure(&format!(
        "[encryption]\nrecipients = '{}'\n{}",
        node.new_key("key"),
        minio.store()
    ));
    let encrypted = node.save("");
    assert_eq!(minio.snapshots(), [encrypted]);
}

#[test]
fn keys_are_read_as_people_save_them_and_mistakes_are_named_without_the_secret() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), "");
    let (public, other) = (node.new_key("key"), node.new_key("other"));
    let private = fs::read_to_string(node.path("key")).unwrap();
    for (table, cause) in [
        (String::new(), "is required"),
        (format!("recipients = '{}'", private.lines().last().unwrap()), "is a private key"),
        (format!("recipients = ['{public}', '{}']", &other[..40]), "number 2 is cut short"),
        (
            format!(
                "recipients = '{public}'\nidentity_file = '{}'",
                private.lines().last().unwrap()
            ),
            "the key itself",
        ),
        (format!("recipient = '{public}'"), "recipients"),
    ] {
        node.configure(&format!("[encryption]\n{table}"));
        node.run("save").exits(2).says(cause);
    }
    node.configure(&format!(
        "[encryption]\nrecipients = ' {other}, {public} '\nidentity_file = 'absent'"
    ));
    node.save("");
    node.ok("verify latest").says("absent");
    fs::write(node.path("typed"), format!("\u{feff}  {}", private.replace('\n', " \r\n  ")))
        .unwrap();
    assert_eq!(node.ok("verify latest --identity typed --json").json()["level"], "structure");
    node.run(&format!("verify latest --identity {}", private.lines().last().unwrap()))
        .exits(2)
        .says("not the key itself");
    fs::write(node.path("public"), public).unwrap();
    node.run("verify latest --identity public").exits(2).says("holds a public key");
}
