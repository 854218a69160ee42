//! Logs go to journald under systemd, and else to stderr.

use std::collections::HashSet;
use std::fmt::{self, Write as _};
use std::io::{self, Write as _};
use std::sync::Mutex;

use jiff::Timestamp;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use super::output::Layout;
use super::progress::Bars;

/// Who reads the log: the journal of a daemon, or a person at a terminal.
#[derive(Clone, Copy)]
pub enum Audience {
    /// Lines carry a time and a level.
    Log,
    /// Somebody is watching a command.
    Person(Layout),
}

pub fn install(audience: Audience, verbose: bool, bars: Bars) {
    let (ours, retries) = if verbose {
        (LevelFilter::DEBUG, LevelFilter::INFO)
    } else {
        (LevelFilter::INFO, LevelFilter::OFF)
    };
    // Other crates stay silent: their logs were not written with our secrets in mind.
    let filter = Targets::new()
        .with_target(env!("CARGO_CRATE_NAME"), ours)
        .with_target("object_store::client::retry", retries);
    let journald = stderr_is_the_journal().then(journald).and_then(Result::ok);
    let stderr = journald.is_none().then(|| Stderr { audience, bars, warned: Mutex::default() });
    tracing_subscriber::registry().with(journald).with(stderr).with(filter).init();
}

/// `JOURNAL_STREAM` is inherited by shells and their redirected children, so it must match stderr.
fn stderr_is_the_journal() -> bool {
    let stderr =
        rustix::fs::fstat(io::stderr()).map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    stderr.is_ok_and(|stderr| std::env::var("JOURNAL_STREAM") == Ok(stderr))
}

fn journald() -> io::Result<tracing_journald::Layer> {
    let priorities = PriorityMappings {
        info: Priority::Informational,
        debug: Priority::Debug,
        ..PriorityMappings::new()
    };
    Ok(tracing_journald::layer()?.with_field_prefix(None).with_priority_mappings(priorities))
}

/// Prints messages only. Each stands alone, because plain `journalctl` hides the fields too.
struct Stderr {
    audience: Audience,
    bars: Bars,
    /// A command may read the stores several times, and a person needs each warning only once.
    warned: Mutex<HashSet<String>>,
}

impl<S: Subscriber> Layer<S> for Stderr {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let level = *event.metadata().level();
        let mut line = match (self.audience, level) {
            (Audience::Log, _) => format!("{:.3} {level:5} ", Timestamp::now()),
            (Audience::Person(_), Level::ERROR) => "error: ".to_owned(),
            (Audience::Person(_), Level::WARN) => "warning: ".to_owned(),
            (Audience::Person(_), _) => String::new(),
        };
        // There is nowhere left to report a failure to log.
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() == "message" {
                write!(line, "{value:?}").ok();
            }
        });
        if matches!((self.audience, level), (Audience::Person(_), Level::WARN))
            && self.warned.lock().is_ok_and(|mut warned| !warned.insert(line.clone()))
        {
            return;
        }
        let layout =
            if let Audience::Person(layout) = self.audience { layout } else { Layout::WIDE };
        let line = layout.paragraph(line) + "\n";
        self.bars.suspend(|| io::stderr().write_all(line.as_bytes()).ok());
    }
}
