//! `command` stores whose programs misbehave.

use std::fs;

use crate::lab::node::{entries, tree};
use crate::lab::{Etcd, Node, wait_until};

const PUT: &str = r#"mkdir -p "$(dirname "$1")"; cat >"$1""#;
const GET: &str = r#"cat "$1""#;
const LIST: &str = r#"find . -type f -printf "%s %P\n""#;
const DELETE: &str = r#"rm "$1""#;

/// A store in the node's folder `store`, with shell scripts for the programs that are `changed`.
fn configure(node: &Node, changed: &[(&str, &str)], rest: &str) {
    fs::create_dir_all(node.path("store")).unwrap();
    let program = |(key, usual): (&str, &str)| {
        let script =
            changed.iter().find(|(name, _)| *name == key).map_or(usual, |(_, script)| script);
        let name = if key == "list" { "" } else { ", '{key}'" };
        format!(
            "{key} = ['sh', '-ec', 'cd \"$0\"; {script}', '{}'{name}]\n",
            node.path("store").display()
        )
    };
    let programs = [("put", PUT), ("get", GET), ("list", LIST), ("delete", DELETE)].map(program);
    node.configure(&format!(
        "[jobs.j]\nschedule = '@yearly'\nkeep = 9\nremote_keep = 2\ncompression = 'none'\n\
         [stores.offsite]\ntype = 'command'\n{}{rest}",
        programs.concat()
    ));
}

#[test]
fn programs_that_fail_lie_or_print_rubbish_delete_nothing() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), "");
    configure(&node, &[], "");
    node.save_times(2, "--job j");
    let before = tree(&node.path("store"));

    let then = |script: &str| format!("{LIST}; {script}");
    let only_manifests = format!("{LIST} | grep manifests");
    for (program, script, error) in [
        ("list", then("echo no luck >&2; exit 7").as_str(), "exit code 7, saying: no luck"),
        ("list", &then("echo Total: hunter2"), "line 6 is not a size"),
        ("list", &then("printf \"12 cut\""), "its last line does not end with a newline"),
        ("list", "yes 1 a", "more than 32 MiB"),
        ("list", &only_manifests, "`list` does not show"),
        ("list", "true", "`list` does not show"),
        ("put", "cat >/dev/null", "`put` succeeded, but `list` does not show"),
        ("put", "echo quota >&2; exit 1", "exit code 1, saying: quota"),
        ("get", "echo rubbish", "`get` does not give back"),
    ] {
        configure(&node, &[(program, script)], "");
        node.run("save --job j").exits(3).says(error);
        let after = tree(&node.path("store"));
        assert!(before.iter().all(|file| after.contains(file)), "{program}: {script}");
        // The next round starts from the same two snapshots.
        for (path, _) in after.iter().filter(|file| !before.contains(file)) {
            fs::remove_file(path).unwrap();
        }
    }

    configure(&node, &[("delete", "true")], "");
    node.run("save --job j").says("`delete` succeeded, but `list` still shows");
    configure(&node, &[], "");
    node.ok("prune");
    assert_eq!(node.listed("offsite", "successful").len(), 2);
}

#[test]
fn a_program_that_hangs_is_ended_with_its_children_and_one_that_moves_is_not() {
    let etcd = Etcd::start();
    etcd.fill_with_noise(1);
    let node = Node::new(etcd.url(), "");
    let hang = "sleep 600 & echo $! >../pid; wait";
    for program in ["put", "get", "list"] {
        configure(&node, &[(program, hang)], "timeout = '1s'");
        node.run("save").exits(3).says("was killed after no progress for 1s");
        let status = format!("/proc/{}/stat", fs::read_to_string(node.path("pid")).unwrap().trim());
        wait_until("the child to end", || {
            fs::read_to_string(&status).map_or(true, |stat| stat.contains(") Z "))
        });
    }

    // Four times 256 KiB, a second apart, take longer than the timeout.
    let slow = r#"mkdir -p .manifests; while [ "$(head -c 262144 | tee -a "$1" | wc -c)" = 262144 ]; do sleep 1; done"#;
    let node = Node::new(etcd.url(), "");
    configure(&node, &[("put", slow)], "timeout = '3s'");
    let name = node.save("--job j");
    assert!(
        fs::read(node.path("store").join(&name)).unwrap()
            == fs::read(node.snapshot(&name)).unwrap()
    );
}

#[test]
fn programs_get_only_the_variables_that_are_configured_and_messages_hide_them() {
    let etcd = Etcd::start();
    let mut node = Node::new(etcd.url(), "");
    node.set_env("WANTED", "yes");
    node.set_env("HTTPS_PROXY", "http://user:hunter2@127.0.0.1:1");
    fs::write(node.path("token"), "hunter2-token\n").unwrap();
    let variables =
        "pass_env = ['WANTED', 'UNSET']\nenv = { A = 'hunter2 b' }\nenv_file = { TOKEN = 'token' }";
    configure(&node, &[("put", &format!("env >../env; {PUT}"))], variables);
    let mut daemon = node.daemon();
    wait_until("the upload", || node.indexed("offsite", "successful").len() == 1);
    daemon.stop();

    let env = fs::read_to_string(node.path("env")).unwrap();
    let usual = ["PATH=", "HOME=", "TZ=", "PWD=", "OLDPWD=", "SHLVL=", "_="];
    let mut given: Vec<_> =
        env.lines().filter(|line| !usual.iter().any(|name| line.starts_with(name))).collect();
    given.sort_unstable();
    assert_eq!(given, ["A=hunter2 b", "TOKEN=hunter2-token", "WANTED=yes"]);

    configure(&node, &[("list", "echo \"bad $TOKEN\" >&2; exit 1")], variables);
    node.run("list").exits(3).says("exit code 1, saying: bad <hidden>");
    node.run("doctor").exits(1).says("try the `list` program by hand");
    node.ok("check-config").says("A = \"<hidden>\"");
    assert!(entries(&node.path("store")).contains(&node.files()[0]));
}
