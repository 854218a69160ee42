//! Follows one daemon from hook to hook, and makes every check at each.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;

use super::config::{KEEP, NODES, SURVIVOR};
use super::flat::Samples;
use super::folder::Folder;
use super::histories::SHARED_FOLDER;
use super::hooks::{Call, Hook};
use super::host::{Daemon, Host};
use super::plan::Fault;
use super::reports::errors;
use super::trap::Event;
use super::{World, reports};
use crate::lab::wait_for;

/// Only a daemon that is stuck takes this long.
pub const PATIENCE: Duration = Duration::from_mins(3);

/// So that the other lanes do not wait for one that has failed.
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

pub struct Lane<'a> {
    pub world: &'a World,
    pub daemon: Daemon,
    pub host: Host,
    pub folder: Folder,
    pub samples: Samples,
    /// The job whose run has begun, and not ended.
    pub running: Option<String>,
    /// The snapshot that a fault has removed, until that is acknowledged.
    pub stolen: Option<String>,
    events: Receiver<Event>,
    pub epitaph: Epitaph,
}

/// Says where a lane was when it failed.
pub struct Epitaph {
    node: usize,
    pub last_fault: Option<Fault>,
}

impl Drop for Epitaph {
    fn drop(&mut self) {
        if std::thread::panicking() && !HAS_FAILED.swap(true, Ordering::SeqCst) {
            eprintln!("{} failed first; its last fault: {:?}", NODES[self.node], self.last_fault);
        }
    }
}

impl<'a> Lane<'a> {
    pub fn start(world: &'a World, node: usize) -> Self {
        let epitaph = Epitaph { node, last_fault: None };
        let (sender, events) = mpsc::channel();
        let host = Host::new(world, node, sender);
        let folder = Folder::new(&host.node, &world.foreign);
        let daemon = host.start_daemon();
        let samples = Samples::default();
        Self { world, daemon, host, folder, samples, running: None, stolen: None, events, epitaph }
    }

    pub fn next_event(&mut self) -> Event {
        let start = Instant::now();
        loop {
            if HAS_FAILED.load(Ordering::SeqCst) {
                std::panic::resume_unwind(Box::new("another lane failed"));
            }
            assert_eq!(self.daemon.process.child.try_wait().unwrap(), None, "the daemon ended");
            assert!(start.elapsed() < PATIENCE, "the daemon has gone silent");
            match self.events.recv_timeout(Duration::from_millis(200)) {
                Ok(Event::Hook(call)) if call.daemon == self.daemon.id() => {
                    self.check(&call);
                    return Event::Hook(call);
                }
                Ok(sprung @ Event::Sprung(_)) => return sprung,
                // The hook of a daemon that was killed, or nothing.
                Ok(Event::Hook(_)) | Err(_) => {}
            }
        }
    }

    pub fn next_hook(&mut self) -> Call {
        match self.next_event() {
            Event::Hook(call) => call,
            Event::Sprung(_) => unreachable!("no trap is armed"),
        }
    }

    /// The daemon waits at the start of a run until the result is dropped.
    pub fn next_run(&mut self) -> Call {
        std::iter::repeat_with(|| self.next_hook()).find(|call| call.hook == Hook::Before).unwrap()
    }

    /// The daemon waits after a run, without the run lock, until the result is dropped.
    pub fn next_pause(&mut self) -> Call {
        std::iter::repeat_with(|| self.next_hook()).find(|call| call.hook != Hook::Before).unwrap()
    }

    /// Until `obstacle` finds none at the start of a run.
    pub fn run_until_clear(&mut self, obstacle: impl Fn(&Self) -> Option<String>) {
        let start = Instant::now();
        loop {
            let _waiting = self.next_run();
            let Some(obstacle) = obstacle(self) else { return };
            assert!(start.elapsed() < PATIENCE, "gave up waiting: {obstacle}");
        }
    }

    fn check(&mut self, call: &Call) {
        // An outage lasts for one run, and `status` must not suffer from it.
        self.host.to_etcd.set_outage(None);
        self.host.to_store.set_outage(None);
        self.world.bucket.assert_no_offence();
        self.folder.check(self.world);
        let running = self.running.take();
        if call.hook == Hook::Before {
            assert_eq!(running, None, "a run ended without calling either hook");
            assert_eq!(self.folder.temporary_files(), [""; 0], "a run began without sweeping");
            self.running = Some(call.job.clone());
            self.daemon.forget_log();
            let index = self.host.node.index();
            self.world.restorer.note_listed(&index["records"]);
            self.check_losses(&index);
            if self.host.number == SURVIVOR {
                self.samples.take(self.daemon.id(), &self.host.node, index);
            }
        } else {
            reports::check(self, call);
        }
    }

    /// What is left of the faults: debris, a failure, a debt or a surplus.
    pub fn aftermath(&self) -> Option<String> {
        let in_bucket = self.world.bucket.unpaired(self.host.number);
        if let Some(name) = self.folder.orphans().pop().or(in_bucket) {
            return Some(format!("{name} is only half there"));
        }
        if let Some(name) = self.world.bucket.unfinished(self.host.number) {
            return Some(format!("parts of {name} are left in the bucket"));
        }
        let status = self.host.node.status();
        if let Some(error) = errors(&status).find(|error| error.contains(SHARED_FOLDER)) {
            return Some(error.to_owned());
        }
        let is_amiss = |job: &&Value| {
            let stores = || job["stores"].as_array().unwrap().iter();
            let count = |store: &Value, field: &str| store[field].as_u64().unwrap();
            let pinned = stores().map(|store| count(store, "pinned")).max().unwrap();
            stores().any(|store| {
                store["state"] == "failing"
                    // Without a pause between its runs, it never gets round to an old pinned one.
                    || count(store, "pending") > pinned
                    || count(store, "snapshots") > KEEP as u64 + pinned
            })
        };
        status["jobs"].as_array().unwrap().iter().find(is_amiss).map(Value::to_string)
    }

    pub fn stop(mut self) -> (Host, Samples) {
        let _waiting = self.next_run();
        self.daemon.signal(Signal::TERM);
        let child = &mut self.daemon.process.child;
        assert!(wait_for("the daemon to stop", || child.try_wait().unwrap()).success());
        self.folder.check(self.world);
        (self.host, self.samples)
    }
}
