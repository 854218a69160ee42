//! Holds a daemon at a chosen point of its traffic, until its lane has decided what happens there.

use std::sync::{Mutex, mpsc};

use tokio::sync::oneshot;

use super::hooks::Call;

pub enum Event {
    Hook(Call),
    /// The traffic goes on unharmed when this is dropped.
    Sprung(oneshot::Sender<Harm>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Point {
    FirstAnswer,
    MidStream,
    /// With `is_done` the store has made the change, and only its answer is held.
    Store {
        change: Change,
        is_done: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    PutManifest,
    /// One part of a multipart upload.
    PutPart,
    /// In one piece, or by completing a multipart upload.
    PutSnapshot,
    DeleteSnapshot,
}

#[derive(Debug, Clone, Copy)]
pub enum Harm {
    Cut,
    Stall,
    Answer(u16),
}

/// On one node's way to etcd, or to the store.
pub struct Trap {
    armed: Mutex<Option<Point>>,
    outage: Mutex<Option<Harm>>,
    events: mpsc::Sender<Event>,
}

impl Trap {
    pub fn new(events: mpsc::Sender<Event>) -> Self {
        Self { armed: Mutex::default(), outage: Mutex::default(), events }
    }

    pub fn arm(&self, point: Point) {
        *self.armed.lock().unwrap() = Some(point);
    }

    pub fn is_armed(&self) -> bool {
        self.armed.lock().unwrap().is_some()
    }

    /// Harms all traffic from now on, or none.
    pub fn set_outage(&self, harm: Option<Harm>) {
        *self.outage.lock().unwrap() = harm;
    }

    /// What happens to traffic that has come to `point`.
    pub async fn pass(&self, point: Option<Point>) -> Option<Harm> {
        if self.armed.lock().unwrap().take_if(|armed| Some(*armed) == point).is_none() {
            return *self.outage.lock().unwrap();
        }
        let (sender, verdict) = oneshot::channel();
        self.events.send(Event::Sprung(sender)).ok()?;
        verdict.await.ok()
    }
}
