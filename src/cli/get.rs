//! `get`

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};

use tracing::{error, info, warn};

use super::exit::Exit;
use super::keyspace_arg::KeyspaceArg;
use super::output::{self, Cell, Layout, List, Output, cell};
use super::period_arg::PeriodArg;
use super::point_arg;
use super::scope_arg::ScopeArg;
use super::selection_arg::{SelectionArg, warn_of};
use super::session::Session;
use crate::db::{Entries, Entry};
use crate::kubernetes::{Extent, Object, ObjectKey, Resource, Wanted};
use crate::model::Target;
use crate::restore::inspect::deletions::{self, Deletions, Events};
use crate::restore::inspect::{Objects, Scope};
use crate::sys::task::blocking;
use crate::sys::text;

#[derive(clap::Args)]
#[command(
    mut_arg("snapshot", |arg| arg.long("at").value_name("POINT").required(false).default_value("end").help(point_arg::HELP)),
    mut_arg("objects", |arg| arg.required(true)),
)]
pub struct Args {
    #[command(flatten)]
    selection: SelectionArg,
    #[command(flatten)]
    view: KeyspaceArg,
    /// Show deleted objects, each as it last was whole
    #[arg(long, conflicts_with = "snapshot")]
    before_delete: bool,
    /// Print the objects, with any Secret's data, instead of a table
    #[arg(long, short, value_name = "FORMAT")]
    output: Option<Format>,
    /// Keep metadata.managedFields
    #[arg(long)]
    show_managed_fields: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Yaml,
    Json,
    Name,
}

pub async fn run(mut args: Args, session: &Session) -> anyhow::Result<Exit> {
    args.selection.kinds()?;
    args.selection.use_the_default_namespace();
    let (arg, output) = (ScopeArg::from(args.selection.clone()), session.output);
    if args.before_delete {
        args.view.snapshot.snapshot = "latest".into();
        let periods = PeriodArg { view: &args.view, scope: &arg, session };
        let (deletions, scope) = periods.last_deletions(Events::LeaveOut).await?;
        return blocking(move || {
            Printer::new(&args, &deletions.objects, &scope).deleted(&deletions, output)
        })
        .await;
    }
    let objects = args.open(session).await?;
    blocking(move || Printer::new(&args, &objects, &arg.resolve(&[&objects])?).live(output)).await
}

impl Args {
    async fn open(&mut self, session: &Session) -> anyhow::Result<Objects> {
        let (snapshot, mut target) = point_arg::parse(&self.view.snapshot.snapshot)?;
        self.view.snapshot.snapshot = snapshot;
        if target == Some(Target::End) && self.view.snapshot.is_latest() {
            let repo = self.view.snapshot.repo(session).await?;
            let index = repo.index().await;
            // Only a node that takes snapshots knows, without asking every store, that there is no log.
            let saves = index.records.iter().any(|copy| copy.store.is_local());
            target = target.filter(|_| !saves || index.has_log(repo.settings()));
        }
        let opened = self.view.open(target, session).await?;
        Objects::new(opened, self.selection.encryption_config.as_deref()).await
    }
}

/// Prints each object as it is read, so that only a table is held in memory.
struct Printer<'a> {
    args: &'a Args,
    objects: &'a Objects,
    scope: &'a Scope,
    wanted: &'a [Wanted],
    unknown: BTreeSet<String>,
    has_failed: bool,
}

impl<'a> Printer<'a> {
    fn new(args: &'a Args, objects: &'a Objects, scope: &'a Scope) -> Self {
        let wanted = scope.objects.as_ref().map_or(&[][..], |objects| &objects.wanted);
        Self { args, objects, scope, wanted, unknown: BTreeSet::new(), has_failed: false }
    }

    fn live(self, output: Output) -> anyhow::Result<Exit> {
        let found = self.objects.entries(|key| self.scope.has(key))?;
        if found.is_empty() && self.objects.stored_resources(&self.scope.root)?.is_empty() {
            warn!(
                "there is no Kubernetes object at all; if the API server has an --etcd-prefix, give it here too"
            );
        }
        let place = format!("at revision {}", self.objects.revision);
        self.print(found, (&place, "another --at, or --before-delete"), output)
    }

    fn deleted(mut self, deletions: &Deletions, output: Output) -> anyhow::Result<Exit> {
        let mut found = Entries::new();
        for (key, deletion) in deletions.by_key.iter().filter(|(key, _)| self.scope.has(key)) {
            if let Some(entry) = &deletion.whole {
                found.insert(key.clone(), entry.clone());
            } else {
                error!("{}", deletions::too_old(key));
                self.has_failed = true;
            }
        }
        let place = format!("among the deletions {}", deletions.describe());
        self.print(
            found,
            (&place, "`get` without --before-delete if it was deleted later, or --at if earlier"),
            output,
        )
    }

    /// It also reports each named object that was not `found`.
    fn print(
        mut self,
        found: Entries,
        (place, advice): (&str, &str),
        output: Output,
    ) -> anyhow::Result<Exit> {
        for wanted in self.wanted {
            if let Some(name) = &wanted.name
                && !found.keys().filter_map(|key| self.key(key)).any(|key| wanted.has(&key))
            {
                let scope = if self.args.selection.all_namespaces { "" } else { "-n, -A, " };
                error!("{} {name:?} not found {place}; try {scope}{advice}", wanted.resource);
                self.has_failed = true;
            }
        }
        let mut entries = Entries::new();
        for (key, entry) in found {
            if self.scope.holds(self.objects, (&key, &entry))? {
                entries.insert(key, entry);
            }
        }
        let mut out = BufWriter::new(io::stdout().lock());
        let printed = match self.args.output.or((output == Output::Json).then_some(Format::Json)) {
            None => self.table(&entries, &mut out),
            Some(format) => self.each(&entries, format, &mut out),
        };
        output::written(printed.and_then(|()| out.flush()))?;
        warn_of(&self.unknown);
        info!("{} {place}", text::count(entries.len(), "object"));
        Ok(if self.has_failed { Exit::Failed } else { Exit::Done })
    }

    fn key<'k>(&self, key: &'k [u8]) -> Option<ObjectKey<'k>> {
        self.scope.root.parse(key)
    }

    fn read(&mut self, stored: (&[u8], &Entry), extent: Extent) -> io::Result<Option<Object>> {
        let object = self.objects.read(stored, extent)?.inspect_err(|error| error!("{error}")).ok();
        self.has_failed |= object.is_none();
        Ok(object)
    }

    fn table(&mut self, entries: &Entries, out: &mut impl Write) -> io::Result<()> {
        let resources: BTreeSet<_> = self.wanted.iter().map(|it| &it.resource).collect();
        let (has_kinds, mut rows) = (resources.len() > 1, Vec::new());
        for (raw_key, entry) in entries {
            let Some(key) = self.key(raw_key) else { continue };
            let object = self.read((raw_key, entry), Extent::Metadata)?;
            let created = object.as_ref().and_then(|it| it.metadata("creationTimestamp").as_str());
            let kind = if has_kinds { format!("{}/", Resource::of(&key)) } else { String::new() };
            let terminating = object.as_ref().is_some_and(Object::is_terminating);
            let note = if terminating { " (terminating)" } else { "" };
            let revision = format!("{}{note}", entry.mod_revision);
            rows.push(
                [cell(key.namespace), kind + key.name, cell(created), revision].map(Cell::from),
            );
        }
        if rows.is_empty() {
            return Ok(());
        }
        let namespace = (self.args.selection.namespace.len() != 1).then_some("NAMESPACE");
        let header = [namespace, Some("NAME"), Some("CREATED"), Some("REVISION")];
        writeln!(out, "{}", Layout::WIDE.table(header, rows).trim_end())
    }

    /// As kubectl does, it prints a `List` unless one object was asked for by name.
    fn each(&mut self, entries: &Entries, format: Format, out: &mut impl Write) -> io::Result<()> {
        let is_one = matches!(self.wanted, [only] if only.name.is_some())
            && self.args.selection.namespace.len() == 1;
        let extent = if format == Format::Name { Extent::Metadata } else { Extent::Whole };
        let mut list = match format {
            Format::Yaml if !is_one => Some(List::YAML),
            Format::Json if !is_one => Some(List::JSON),
            _ => None,
        };
        for (key, entry) in entries {
            let Some(mut object) = self.read((key, entry), extent)? else { continue };
            self.unknown.append(&mut object.unknown);
            if !self.args.show_managed_fields {
                object.remove_managed_fields();
            }
            if self.args.output.is_none() {
                object.hide_secrets(None);
            }
            let text = match format {
                Format::Yaml => object.to_yaml().map_err(io::Error::other)?,
                Format::Json => object.to_json() + "\n",
                Format::Name => text::escaped(object.name().as_bytes()) + "\n",
            };
            match &mut list {
                Some(list) => list.add(&text, out)?,
                None => out.write_all(text.as_bytes())?,
            }
        }
        list.map_or(Ok(()), |list| list.end(out))
    }
}
