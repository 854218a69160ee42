//! The arguments that name a period of changes.

use std::path::Path;
use std::sync::Arc;

use super::exit::Usage;
use super::keyspace_arg::KeyspaceArg;
use super::point_arg;
use super::scope_arg::ScopeArg;
use super::session::Session;
use super::snapshot_arg::SnapshotRef;
use crate::model::Target;
use crate::repo::Repository;
use crate::restore::inspect::deletions::{Deletions, Events, Which};
use crate::restore::inspect::period::{Log, Period, Point, Since};
use crate::restore::inspect::{Objects, Scope};
use crate::sys::task::blocking;

/// What a command was told about where to look, and for what.
pub struct PeriodArg<'a> {
    pub view: &'a KeyspaceArg,
    pub scope: &'a ScopeArg,
    pub session: &'a Session,
}

impl PeriodArg<'_> {
    /// The period between two POINTs. Without `since`, it is the last day.
    pub async fn between(&self, since: Option<&Path>, until: &Path) -> anyhow::Result<Period> {
        let mut start = Since::LastDay;
        if let Some(since) = since {
            let (view, target) = self.point(since)?;
            let no_revision = || {
                Usage(format!(
                    "{} is in no store, so its revision is unknown; give a revision",
                    since.display()
                ))
            };
            start = Since::Point(self.find(&view, target).await?.ok_or_else(no_revision)?);
        }
        let (view, target) = self.point(until)?;
        match self.find(&view, target).await? {
            // The log may begin with any snapshot before it.
            Some(end @ Point::Snapshot(_)) => self.period(self.view, (&start, &end), &view).await,
            Some(end) => self.period(&view, (&start, &end), &view).await,
            None => self.in_snapshot(&view, None, &start).await,
        }
    }

    /// Each key's last deletion. The last day is searched first, since that is usually enough.
    pub async fn last_deletions(&self, events: Events) -> anyhow::Result<(Deletions, Scope)> {
        let (end, progress) = (Point::Target(Target::End), &self.session.bars);
        let day = self.period(self.view, (&Since::LastDay, &end), self.view).await?;
        // A kind may be known only to the older part.
        let scope = self.scope_in(&day).await;
        if !day.can_begin_earlier || scope.as_ref().is_ok_and(Scope::is_all_named) {
            let scope = scope?;
            let found = Deletions::find(&day, &scope, (Which::Last, events), progress).await?;
            if !day.can_begin_earlier || found.answers(&scope) {
                return Ok((found, scope));
            }
        }
        let all = self.period(self.view, (&Since::Start, &end), self.view).await?;
        let scope = self.scope_in(&all).await?;
        Ok((Deletions::find(&all, &scope, (Which::Last, events), progress).await?, scope))
    }

    /// A kind that is not built in costs a replay, to find its definition.
    pub async fn scope_in(&self, period: &Period) -> anyhow::Result<Scope> {
        if !self.scope.selection.has_custom_kinds()? {
            return self.scope.resolve(&[]);
        }
        let definitions = Some(self.scope.dependencies());
        let objects = period.open(period.until, definitions, &self.session.bars).await?;
        let scope = self.scope.clone();
        blocking(move || scope.resolve(&[&objects])).await
    }

    /// A POINT that names no snapshot keeps the command's own.
    fn point(&self, written: &Path) -> Result<(KeyspaceArg, Option<Target>), Usage> {
        let ((snapshot, target), mut view) = (point_arg::parse(written)?, self.view.clone());
        if target.is_none() || snapshot != Path::new("latest") {
            view.snapshot.snapshot = snapshot;
        }
        Ok((view, target))
    }

    /// `None` for a file that is in no store.
    async fn find(
        &self,
        view: &KeyspaceArg,
        target: Option<Target>,
    ) -> anyhow::Result<Option<Point>> {
        if let Some(target) = target {
            return Ok(Some(Point::Target(target)));
        }
        let resolved = view.snapshot.resolve(self.session).await?;
        Ok(resolved.record().map(|record| Point::Snapshot(record.clone().into())))
    }

    /// In the log that `view` selects, or else in the old revisions of `fallback`.
    async fn period(
        &self,
        view: &KeyspaceArg,
        (since, until): (&Since, &Point),
        fallback: &KeyspaceArg,
    ) -> anyhow::Result<Period> {
        let arg = &view.snapshot;
        if let SnapshotRef::Stored(selector) = arg.reference()? {
            let settings = Arc::new(self.session.settings_as_of(arg.as_of, arg.from.as_ref())?);
            let repo = Repository::open(Arc::clone(&settings)).await?;
            let log = Log {
                keys: arg.keys(Some(&repo))?,
                from: arg.from.clone(),
                node: arg.node.clone(),
                allow_suspect: view.allow_suspect,
                encryption_config: self.scope.selection.encryption_config.clone(),
                settings,
                repo,
                selector,
            };
            let period = Box::pin(Period::in_log(log, (since, until), &self.session.bars));
            if let Some(period) = period.await? {
                return Ok(period);
            }
        }
        let target = if let Point::Target(target) = until { Some(*target) } else { None };
        self.in_snapshot(fallback, target, since).await
    }

    async fn in_snapshot(
        &self,
        view: &KeyspaceArg,
        target: Option<Target>,
        since: &Since,
    ) -> anyhow::Result<Period> {
        let is_open = target == Some(Target::End);
        let opened = Box::pin(view.open(target.filter(|_| !is_open), self.session)).await?;
        let open_end = opened.resolved.created_at().filter(|_| is_open);
        let key_file = self.scope.selection.encryption_config.as_deref();
        Period::in_snapshot(Objects::new(opened, key_file).await?, since, open_end)
    }
}
