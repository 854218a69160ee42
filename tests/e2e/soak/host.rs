//! One node: its disk, its clock, its ways to etcd and the store, and its daemon.

use std::fs::{self, File};
use std::io::Read;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use rustix::process::{Pid, Signal, kill_process};

use super::config::{self, BULKY, Key, NODES};
use super::disk::Disk;
use super::trap::{Event, Trap};
use super::{World, gateway, hooks, link};
use crate::lab::node::assert_clean;
use crate::lab::{Node, Process, minio};

pub struct Host {
    pub number: usize,
    pub to_etcd: Arc<Trap>,
    pub to_store: Arc<Trap>,
    pub disk: Disk,
    pub node: Node,
    hook: String,
    store: String,
    key: Key,
    generation: usize,
}

impl Host {
    pub fn new(world: &World, number: usize, events: Sender<Event>) -> Self {
        let [to_etcd, to_store] = [(); 2].map(|()| Arc::new(Trap::new(events.clone())));
        let etcd = link::start(world.source.url(number), Arc::clone(&to_etcd));
        let store = gateway::start(number, Arc::clone(&world.bucket), Arc::clone(&to_store));
        let node = Node::named(NODES[number], &etcd, "").with_a_clock();
        let disk = Disk::under(&node, if number == BULKY { 160 } else { 16 });
        let (hook, store) = (hooks::listen(events), minio::store("offsite", &store));
        let key = world.key.clone();
        let mut host =
            Self { number, to_etcd, to_store, disk, node, hook, store, key, generation: 0 };
        host.configure();
        host
    }

    /// Each time a little differently.
    pub fn configure(&mut self) {
        self.generation += 1;
        let Self { number, hook, store, key, generation, .. } = self;
        self.node.configure(&config::text(*number, hook, store, key, *generation));
    }

    /// In seconds from the true time.
    pub fn set_clock(&self, offset: i32) {
        self.node.set_clock(offset.into());
    }

    pub fn start_daemon(&self) -> Daemon {
        let path = self.node.path("daemon.log");
        let process = Process::spawn(&mut self.node.command("run"), path.clone());
        Daemon { process, log: File::open(path).unwrap(), recent: String::new() }
    }
}

/// The lab's would read its whole log at each look, and keep a socket for each start.
pub struct Daemon {
    pub process: Process,
    log: File,
    recent: String,
}

impl Daemon {
    pub fn id(&self) -> u32 {
        self.process.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.child), signal).unwrap();
    }

    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        // libfaketime would leave these behind, and fail in the next process that has the same ID.
        for name in ["faketime_shm", "sem.faketime_sem"] {
            fs::remove_file(format!("/dev/shm/{name}_{}", self.id())).ok();
        }
        self.process.child.wait().unwrap();
    }

    /// What it has logged since [`Self::forget_log`].
    pub fn log(&mut self) -> &str {
        let mut bytes = Vec::new();
        self.log.read_to_end(&mut bytes).unwrap();
        let text = String::from_utf8_lossy(&bytes);
        assert_clean(&text);
        self.recent.push_str(&text);
        &self.recent
    }

    pub fn forget_log(&mut self) {
        self.log();
        self.recent.clear();
    }
}
