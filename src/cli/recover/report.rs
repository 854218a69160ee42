//! The plan of `recover`, and what became of it.

use std::path::PathBuf;

use serde::Serialize;
use serde_with::skip_serializing_none;

use super::Args;
use crate::cli::output::table;
use crate::cli::session::Session;
use crate::model::Sha256;
use crate::restore::recover::{Action, Dependency, Item, Plan};
use crate::sys::{PROGRAM, text};

const NOTES: [(Action, &str); 12] = [
    (Action::Created, "created"),
    (Action::Overwritten, "overwritten"),
    (Action::Create, "missing"),
    (Action::Overwrite, "to overwrite"),
    (Action::Same, "unchanged"),
    (Action::Differs, "with another value (skipped), unless you add --overwrite"),
    (Action::Leased, "left out for their leases, unless you add --leased"),
    (Action::Terminating, "left out as terminating, then or now"),
    (Action::Unrelated, "left out as no part of this incident, unless you name them or a period"),
    (Action::Conflict, "not overwritten, since they changed meanwhile"),
    (Action::Refused, "too large for this etcd"),
    (Action::Reverted, "written, and then deleted or changed again"),
];

/// What is known beside the keys.
pub struct Report {
    pub applied: bool,
    pub warnings: Vec<String>,
    /// The file with the values that were overwritten.
    pub replaced: Option<PathBuf>,
    endpoint: String,
    /// Of a plan that overwrites.
    digest: Option<Sha256>,
    is_a_dry_run: bool,
    /// What the command that undoes this one must repeat.
    undo_flags: Vec<String>,
}

#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Json<'a> {
    since: Option<u64>,
    revision: u64,
    endpoint: &'a str,
    applied: bool,
    /// In their order of creation.
    keys: Vec<Line>,
    missing_dependencies: Vec<String>,
    warnings: &'a [String],
    obstacles: &'a [String],
    digest: Option<Sha256>,
    replaced: Option<String>,
}

#[derive(Serialize)]
struct Line {
    key: String,
    action: Action,
    size: u64,
    /// The revision that wrote this version.
    revision: u64,
}

impl Report {
    pub fn new(plan: &Plan, args: &Args, session: &Session, endpoint: String) -> Self {
        let flags = session.words().into_iter().chain(args.view.snapshot.identity_words());
        Self {
            applied: false,
            warnings: plan.cautions(),
            replaced: None,
            endpoint,
            digest: (plan.count(Action::Overwrite) > 0).then(|| plan.digest()),
            is_a_dry_run: !args.apply,
            undo_flags: flags.chain(args.options.leased.then(|| "--leased".into())).collect(),
        }
    }

    pub fn print(&self, plan: &Plan, session: &Session) -> anyhow::Result<()> {
        let line = |Item { key, entry, action, .. }: &Item| Line {
            key: text::escaped(key),
            action: *action,
            size: entry.size,
            revision: entry.mod_revision,
        };
        let name = |needed: &Dependency| text::escaped(&needed.key);
        let json = Json {
            since: plan.since,
            obstacles: &plan.findings.obstacles,
            revision: plan.revision,
            endpoint: &self.endpoint,
            applied: self.applied,
            keys: plan.items.iter().map(line).collect(),
            missing_dependencies: plan.dependencies.iter().map(name).collect(),
            warnings: &self.warnings,
            digest: self.digest,
            replaced: self.replaced.as_deref().map(text::absolute_path),
        };
        session.output.print(&json, || {
            let news = json.keys.iter().filter(|line| line.action != Action::Same);
            let row = |Line { key, action, size, revision }: &Line| {
                let action = format!("{action:?}").to_lowercase();
                [action, key.clone(), size.to_string(), revision.to_string()]
            };
            let listing = table(["ACTION", "KEY", "BYTES", "REVISION"], news.map(row));
            format!("{listing}\n\n{}", self.summary(plan).join("\n"))
        })
    }

    fn summary(&self, plan: &Plan) -> Vec<String> {
        let counts = NOTES.iter().map(|(action, note)| (plan.count(*action), note));
        let counts: Vec<_> =
            counts.filter(|it| it.0 > 0).map(|(count, note)| format!("{count} {note}")).collect();
        let counts = if counts.is_empty() { "nothing to do".into() } else { counts.join("; ") };
        let keys = match plan.since {
            Some(since) => format!("that were deleted after revision {since} and up to"),
            None => "at revision".to_owned(),
        };
        let (revision, endpoint) = (plan.revision, &self.endpoint);
        let mut lines =
            vec![format!("Of the keys {keys} {revision}, in the etcd at {endpoint}: {counts}.")];
        if self.is_a_dry_run
            && plan.findings.obstacles.is_empty()
            && plan.items.iter().any(|item| item.action.is_pending())
        {
            lines.push(match self.digest {
                None => "Nothing was written. Add --apply to create the missing keys.".to_owned(),
                Some(digest) => format!(
                    "Nothing was written. To write only if these keys are still as they are now, add\n  --apply --expect {digest}"
                ),
            });
        }
        if let Some(file) = self.replaced.as_deref().map(text::absolute_path) {
            let words = ["recover", "--snapshot", &file, "--prefix=", "--overwrite"];
            let command =
                text::shell(words.into_iter().chain(self.undo_flags.iter().map(String::as_str)));
            lines.push(format!(
                "To put the replaced values back, run `{PROGRAM} {command} --apply`"
            ));
        }
        lines
    }
}
