//! `restore --dry-run`: one command for each member, which all agree.

use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::{Args, summary};
use crate::cli::exit::Usage;
use crate::cli::session::Session;
use crate::db::data_dir::{Contents, DataDir};
use crate::db::{HashCheck, Member, Membership};
use crate::model::{PeerUrl, Sha256, StoreName};
use crate::node::LocalEtcd;
use crate::restore::resolve::ResolvedSnapshot;
use crate::restore::{Dropped, Reading, new_cluster};
use crate::sys::{PROGRAM, text};

const USUAL_DATA_DIR: &str = "/var/lib/etcd";

/// What `restore --dry-run` prints: the choices that all members share, and each one's command.
#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    snapshot: String,
    #[serde(skip)]
    described: String,
    created_at: Option<Timestamp>,
    revision: Option<u64>,
    dropped: Option<Dropped>,
    bump_revision: u64,
    /// What `--expect` takes.
    digest: Sha256,
    initial_cluster: String,
    initial_cluster_token: String,
    members: Vec<Step>,
    notes: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Step {
    name: String,
    peer_urls: String,
    command: String,
}

impl Plan {
    pub async fn new(
        args: &Args,
        resolved: &ResolvedSnapshot,
        (target, local): (Option<&DataDir>, &LocalEtcd),
        token: &str,
        session: &Session,
    ) -> anyhow::Result<Self> {
        let (expect, history) = (args.expect, args.history());
        let examine = move |reading| Reading { expect, history, ..reading }.examine();
        let (checked, digest) =
            resolved.read(&session.bars, "check", args.hash(), args.allow_suspect, examine).await?;
        let contents = checked.contents.as_ref().ok();
        let names =
            resolved.record().map(|record| record.info.member_names.clone()).unwrap_or_default();
        let known = contents
            .map(|contents| new_cluster::peers(&contents.members, &names))
            .filter(|peers| !peers.is_empty());
        let membership = match known {
            Some(peers) if !args.names_peers() => {
                Membership::new(peers, token).map_err(|problem| {
                    Usage(format!(
                        "in the snapshot, {problem}; name the members with --initial-cluster"
                    ))
                })?
            }
            _ => args.membership(token)?,
        };
        if args.name.is_some() {
            args.member(&membership)?;
        }
        args.snapshot.check_it_can_be_shared(&membership)?;
        if let Some(target) = target {
            target.check_wal_is_known()?;
        }
        let highest = resolved.highest_revision(target).await;
        let bump = args.bump(highest).for_snapshot(&checked);
        // What the other hosts hold cannot be seen from here.
        let replace = args.replace
            || membership.members().len() > 1
            || target.map_or(Ok(Contents::Member), DataDir::contents)? == Contents::Member;

        let from = resolved.store_if_ambiguous().await.or(args.snapshot.from.as_ref());
        let shared = Command {
            args,
            resolved,
            from,
            membership: &membership,
            bump,
            digest,
            replace,
            session,
        };
        let mut members: Vec<_> = membership
            .members()
            .iter()
            .map(|member| Step {
                name: member.name.clone(),
                peer_urls: PeerUrl::join(&member.peer_urls),
                command: shared.of(member),
            })
            .collect();
        members.sort_by(|a, b| a.name.cmp(&b.name));

        let mut notes = summary::advice(&checked);
        if members.len() > 1 {
            notes.extend(what_to_copy(args, resolved, from).await);
        }
        if args.uses_local_data_dir {
            notes.push(
                "No --data-dir was given, so each member uses that of its own etcd.".to_owned(),
            );
        } else if target.is_none() {
            notes
                .push(format!("No --data-dir was given, so the commands assume {USUAL_DATA_DIR}."));
        }
        let warnings = match target {
            Some(target) => local.folder_warnings(target),
            None => Vec::from_iter(local.other_manifests_warning()),
        };
        notes.extend(warnings.iter().map(|warning| format!("Warning: {warning}.")));
        let dropped = resolved.dropped_changes(args.snapshot.from.as_ref()).await;
        notes.extend(dropped.map(|dropped| dropped.describe(&resolved.argument())));
        Ok(Self {
            snapshot: resolved.argument(),
            described: resolved.with_its_end().trim_end_matches(',').to_owned(),
            created_at: resolved.created_at(),
            revision: checked.revision(),
            dropped,
            bump_revision: bump,
            digest,
            initial_cluster: membership.initial_cluster(),
            initial_cluster_token: token.to_owned(),
            members,
            notes,
        })
    }

    pub fn command_of(&self, name: &str) -> &str {
        self.members.iter().find(|step| step.name == name).map_or("", |step| &step.command)
    }

    pub fn render(&self) -> String {
        let age = |at| text::time_and_age(at, Timestamp::now());
        let mut lines = vec![
            format!("snapshot  {}", self.described),
            format!("taken     {}", self.created_at.map_or("unknown".to_owned(), age)),
            format!("revision  {}, bumped by {}", self.revision.map_or("unknown".to_owned(), |revision| revision.to_string()), self.bump_revision),
            String::new(),
            "Nothing was changed. Stop etcd on every member, run each member's command on it, and then start those members and no other.".to_owned(),
        ];
        lines.extend(self.notes.iter().cloned());
        for Step { name, peer_urls, command } in &self.members {
            lines.extend([String::new(), format!("# on {name}, at {peer_urls}"), command.clone()]);
        }
        text::lines(lines)
    }
}

/// What the other members need before their commands can work.
async fn what_to_copy(
    args: &Args,
    resolved: &ResolvedSnapshot,
    from: Option<&StoreName>,
) -> Vec<String> {
    let files = resolved.local_only_files(from).await;
    let place = if resolved.record().is_some() { "in snapshot_dir " } else { "" };
    let copy = format!(
        "No store serves all of this, so copy {} to the same place {place}on every member.",
        files.join(", ")
    );
    let notes = [
        (!files.is_empty(), copy),
        (
            !args.snapshot.identity.is_empty(),
            "Every member needs the private key, in the file that --identity names.".to_owned(),
        ),
    ];
    notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect()
}

struct Command<'a> {
    args: &'a Args,
    resolved: &'a ResolvedSnapshot,
    from: Option<&'a StoreName>,
    membership: &'a Membership,
    bump: u64,
    digest: Sha256,
    replace: bool,
    session: &'a Session,
}

impl Command<'_> {
    fn of(&self, member: &Member) -> String {
        let path = text::absolute_path;
        // Each member's folders may have other names, so discovered ones are not passed on.
        let data_dir = Some(self.args.data_dir.as_deref().unwrap_or(Path::new(USUAL_DATA_DIR)))
            .filter(|_| !self.args.uses_local_data_dir);
        let wal_dir = self.args.wal_dir.as_deref().filter(|_| !self.args.uses_local_wal);
        let options = [
            (
                "--config",
                self.session.chosen_config().filter(|_| self.resolved.record().is_some()).map(path),
            ),
            ("--from", self.from.map(ToString::to_string)),
            ("--as-of", self.args.snapshot.as_of.map(|time| time.to_string())),
            (
                "--to-revision",
                self.resolved
                    .after_base
                    .as_ref()
                    .map(|after_base| after_base.reached.revision.to_string()),
            ),
            ("--data-dir", data_dir.map(path)),
            ("--wal-dir", wal_dir.map(path)),
            ("--name", Some(member.name.clone())),
            ("--initial-advertise-peer-urls", Some(PeerUrl::join(&member.peer_urls))),
            ("--initial-cluster", Some(self.membership.initial_cluster())),
            ("--initial-cluster-token", Some(self.membership.token().to_owned())),
            ("--bump-revision", Some(self.bump.to_string())),
            ("--expect", Some(self.digest.to_string())),
        ];
        let flags = [
            ("--skip-hash-check", self.args.hash() == HashCheck::Skipped),
            ("--allow-suspect", self.args.allow_suspect),
            ("--compact", self.args.compact),
            ("--replace", self.replace),
        ];
        let mut words = vec!["restore".to_owned(), self.resolved.argument()];
        // A pipe is gone once it has been read.
        let identities = self.args.snapshot.identity.iter().map(|file| {
            ("--identity", Some(if file.is_file() { path(file) } else { "KEY_FILE".to_owned() }))
        });
        words.extend(
            options
                .into_iter()
                .chain(identities)
                .filter_map(|(option, value)| Some([option.to_owned(), value?]))
                .flatten(),
        );
        words.extend(
            flags.into_iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag.to_owned()),
        );
        format!("{PROGRAM} {}", text::shell(words))
    }
}
