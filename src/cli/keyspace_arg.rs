//! The arguments that name a point in the past whose keys are to be read.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::hash_arg::HashArg;
use super::output::Output;
use super::session::Session;
use super::snapshot_arg::SnapshotArg;
use crate::db::KeyFilter;
use crate::model::Target;
use crate::restore::inspect::OpenKeyspace;
use crate::restore::{OldRevisions, Purpose};
use crate::sys::text;

#[derive(Clone, clap::Args)]
pub struct KeyspaceArg {
    #[command(flatten)]
    pub snapshot: SnapshotArg,
    /// Take a snapshot that is marked suspect, or fails the structure check
    #[arg(long)]
    pub allow_suspect: bool,
    #[command(flatten)]
    hash: HashArg,
}

impl KeyspaceArg {
    pub async fn open(
        &self,
        target: Option<Target>,
        session: &Session,
    ) -> anyhow::Result<OpenKeyspace> {
        self.open_with_past_of(None, target, session).await
    }

    /// The same, and `keys` keep their old versions.
    pub async fn open_with_past_of(
        &self,
        keys: Option<KeyFilter>,
        target: Option<Target>,
        session: &Session,
    ) -> anyhow::Result<OpenKeyspace> {
        let history = OldRevisions::only_of(keys);
        let resolved = self.snapshot.resolve_at(target, Purpose::Look, session).await?;
        OpenKeyspace::new(
            resolved,
            (target, history),
            (self.hash.check(), self.allow_suspect),
            &session.bars,
        )
        .await
    }
}

/// JSON gets every byte back; a terminal gets nothing that it would obey.
pub fn shown_value(value: &[u8], output: Output) -> String {
    match output {
        Output::Json => BASE64_STANDARD.encode(value),
        Output::Text => text::escaped(value),
    }
}
