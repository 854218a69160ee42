//! `--help`: the commands in groups, and examples for each.

use clap::{Command, CommandFactory};

use super::Cli;

const GROUPS: [(&str, &[&str]); 6] = [
    ("Back up", &["run", "save", "import"]),
    ("Check", &["status", "list", "doctor", "check-config", "verify", "drill", "report", "fleet"]),
    ("Restore", &["restore", "recover", "export"]),
    ("Look inside a backup", &["get", "keys", "diff", "changes", "history"]),
    ("Keep or delete snapshots", &["pin", "unpin", "prune", "delete", "undelete"]),
    ("Repair etcd", &["cluster"]),
];

/// What each example does, and its arguments. It is shown with each command that it runs.
const EXAMPLES: &[(&str, &str)] = &[
    ("Run in the foreground, with another configuration", "run --config ./test.toml"),
    ("Before an upgrade; this snapshot is never pruned", "save --name before-upgrade"),
    ("Run a configured job now, with its retention", "save --job hourly"),
    ("See how a cron job's snapshots would be dated", "import /backup/etcd-*.db.gz --dry-run"),
    ("Copy them into the series \"imported\"", "import /backup/etcd-*.db.gz"),
    ("Are the backups working?", "status"),
    ("With exact times, revisions and retention policies", "status --wide"),
    ("Every copy, on disk and in each store", "list"),
    ("One job's copies in one store, with revisions", "list --job hourly --store offsite --wide"),
    ("After installing, or after changing a store", "doctor"),
    ("Check a file before you install it", "check-config --config ./new.toml"),
    ("Check the newest snapshot", "verify latest"),
    ("Check every copy, and replace the bad ones", "verify --all --repair"),
    ("Test the newest snapshot in one store", "drill --from offsite"),
    ("Test the change log too", "drill --to-revision end"),
    ("What happened in the last week?", "report --since '7d ago'"),
    (
        "A page for the auditor, of October to December",
        "report --since 2026-10-01 --until 2027-01-01 --html q4.html",
    ),
    ("Every cluster in the bucket", "fleet --root /"),
    ("Which of these would lose over an hour?", "fleet --root prod --max-age 1h"),
    ("Print the command for each member, and change nothing", "restore latest --dry-run"),
    ("Restore a one-member cluster; stop etcd first", "restore latest --replace"),
    ("Plan a point-in-time recovery", "restore latest --to-time '10m ago' --dry-run"),
    ("See what a deleted namespace needs", "recover -n shop --before-delete"),
    ("Put it back", "recover -n shop --before-delete --apply"),
    ("Plan to undo the deletions of ten minutes", "recover -A --deleted-between 02:00 02:10"),
    ("Plan to undo an edit", "recover deploy/web -n shop --to-time 14:02 --overwrite"),
    ("Write a file that etcdutl can restore", "export latest --output snapshot.db"),
    ("An object as it was two hours ago", "get cm/settings -n shop --at '2h ago' -o yaml"),
    ("What a snapshot has of an application", "get deploy,svc -A -l app=web --at latest"),
    ("A deleted object", "get secret/db -n shop --before-delete -o yaml"),
    ("What takes up the space?", "keys latest --prefix /registry/ --depth 1"),
    ("What changed in the last hour?", "diff '1h ago' end"),
    ("What changed between two revisions?", "diff 1200 1214 --prefix /registry/secrets/"),
    ("Which fields changed, and who wrote them?", "diff '1h ago' end deploy -n shop --patch"),
    ("What was deleted during the night?", "changes --since 22:00 --deleted"),
    ("Who is filling etcd?", "changes --since '1h ago' --by manager"),
    ("When was this key deleted?", "history /registry/namespaces/shop"),
    ("Keep a snapshot until you unpin it", "pin hourly-cp-1-1798265138.zip"),
    ("Let retention delete it again", "unpin hourly-cp-1-1798265138.zip"),
    ("See why each snapshot would stay or go", "prune --dry-run"),
    ("Keep only two of an on-demand series", "prune --job before-upgrade --keep 2"),
    ("Delete every copy of one snapshot", "delete hourly-cp-1-1798265138.zip"),
    ("Delete a retired node's series", "delete --job hourly --node cp-0 --all --yes"),
    ("See what a bucket has lost since 02:00", "undelete --store offsite --as-of 02:00"),
    ("Put it back", "undelete --store offsite --as-of 02:00 --apply"),
    ("Is every member healthy?", "cluster health"),
    ("Wait for it, after a reboot", "cluster health --wait 5m"),
    ("Show IDs and peer URLs", "cluster members"),
    ("Bring this node back as a member", "cluster join --endpoints 10.0.0.2 --apply"),
    (
        "See which members would be removed",
        "cluster remove-dead --expected cp-1,cp-2,cp-3 --dry-run",
    ),
    (
        "Restore every member, to the end of the change log",
        "cluster restore latest --to-revision end",
    ),
    ("Without a member that is lost", "cluster restore latest --without cp-3"),
    ("Go on after an interruption", "cluster restore --resume"),
    ("Run one phase of a written plan", "cluster restore --plan plan.json --phase stage"),
    ("On a machine with only the packages and the key", "cluster rebuild --identity key.txt"),
    ("Move this member to TLS", "cluster update-peer-urls --peer-urls https://10.0.0.1:2380"),
];

/// The command line, with the examples.
pub fn command() -> Command {
    Cli::command().mut_subcommands(|command| with_examples(command, ""))
}

/// The same, with a top-level help that lists the commands in groups, which clap cannot do.
pub fn grouped() -> Command {
    let command = command().max_term_width(80);
    let (header, name) = (command.get_styles().get_header(), command.get_styles().get_literal());
    let groups = GROUPS
        .map(|(title, commands)| {
            let line = |command: &Command| {
                let about = command.get_about().unwrap_or_default();
                format!("  {name}{:14}{name:#}{about}\n", command.get_name())
            };
            let lines = commands.iter().filter_map(|name| command.find_subcommand(name)).map(line);
            format!("{header}{title}:{header:#}\n{}\n", lines.collect::<String>())
        })
        .concat();
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{groups}{header}Options:{header:#}\n{{options}}{{after-help}}"
    );
    command.help_template(template)
}

fn with_examples(command: Command, parent: &str) -> Command {
    let path = format!("{parent}{} ", command.get_name());
    let header = *command.get_styles().get_header();
    let examples = EXAMPLES.iter().filter(|(_, words)| format!("{words} ").starts_with(&path));
    let examples: Vec<_> =
        examples.map(|(what, words)| format!("  # {what}\n  etcd-snapshotd {words}")).collect();
    let command = command.mut_subcommands(|inner| with_examples(inner, &path));
    command.after_help(format!("{header}Examples:{header:#}\n{}", examples.join("\n\n")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_in_a_group_and_has_examples_that_parse() {
        let mut all: Vec<_> =
            command().get_subcommands().filter(|one| !one.is_hide_set()).cloned().collect();
        assert!(
            all.iter()
                .map(Command::get_name)
                .eq(GROUPS.iter().flat_map(|(_, names)| names.iter().copied()))
        );
        while let Some(one) = all.pop() {
            assert!(one.get_after_help().unwrap().to_string().contains('#'), "{one}");
            all.extend(one.get_subcommands().cloned());
        }
        for (_, words) in EXAMPLES {
            let line = format!("etcd-snapshotd {words}");
            assert!(line.len() <= 78, "{line}");
            command().try_get_matches_from(shlex::split(&line).unwrap()).unwrap();
        }
    }
}
