//! Brings a run to a stage, and strikes there.

use std::fs::File;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tokio::sync::oneshot;

use super::lane::{Lane, PATIENCE};
use super::plan::{Fault, Kind, Stage};
use super::reports;
use super::trap::{Event, Harm, Point, Trap};
use crate::lab::wait_until;

/// What keeps the daemon at its stage.
enum Hold {
    Traffic(oneshot::Sender<Harm>),
    IndexLock(File),
    Nothing,
}

impl Hold {
    fn release(self, harm: Option<Harm>) {
        match (self, harm) {
            (Self::Traffic(verdict), Some(harm)) => drop(verdict.send(harm)),
            // Closing is not enough while another thread's child has a copy of the descriptor.
            (Self::IndexLock(lock), _) => lock.unlock().unwrap(),
            _ => {}
        }
    }
}

/// For what a run does at once, unless one of its timeouts has ended it first. Each try since
/// `first_try` waits longer, since on busy cores "at once" can take seconds.
fn happens_soon(first_try: Instant, condition: impl Fn() -> bool) -> bool {
    let (start, limit) = (Instant::now(), Duration::from_secs(2) + first_try.elapsed() / 2);
    while start.elapsed() < limit {
        if condition() {
            return true;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    false
}

impl Lane<'_> {
    pub fn inject(&mut self, fault: Fault) {
        for _ in 0..fault.after_runs {
            self.next_run();
        }
        let start = Instant::now();
        let hold = loop {
            assert!(start.elapsed() < PATIENCE, "no run got as far as {fault:?}");
            if let Some(hold) = self.reach(fault, start) {
                break hold;
            }
        };
        self.epitaph.last_fault = Some(fault);
        self.strike(fault, hold);
        self.world.tally.count_fault(fault);
    }

    fn trap_at(&self, point: Point) -> &Trap {
        if matches!(point, Point::Store { .. }) { &self.host.to_store } else { &self.host.to_etcd }
    }

    fn reach(&mut self, fault: Fault, start: Instant) -> Option<Hold> {
        let waiting = self.next_run();
        let Some(point) = fault.point() else {
            drop(waiting);
            std::thread::sleep(fault.delay());
            return Some(Hold::Nothing);
        };
        self.trap_at(point).arm(point);
        drop(waiting);
        let verdict = loop {
            assert!(start.elapsed() < PATIENCE, "no run got as far as {fault:?}");
            if let Event::Sprung(verdict) = self.next_event() {
                break verdict;
            }
        };
        if point == Point::MidStream
            && !happens_soon(start, || !self.folder.temporary_files().is_empty())
        {
            return None;
        }
        if fault.stage != Stage::Index {
            return Some(Hold::Traffic(verdict));
        }
        let lock = File::open(self.host.node.path("state/index.lock")).unwrap();
        lock.lock().unwrap();
        drop(verdict);
        let hold = Hold::IndexLock(lock);
        if happens_soon(start, || self.folder.has_news()) {
            return Some(hold);
        }
        hold.release(None);
        None
    }

    fn strike(&mut self, fault: Fault, hold: Hold) {
        match fault.kind {
            Kind::Kill => {
                self.daemon.kill();
                hold.release(Some(Harm::Cut));
                self.daemon.forget_log();
                self.folder.check(self.world);
                self.running = None;
                self.daemon = self.host.start_daemon();
            }
            Kind::FullDisk => {
                self.host.disk.fill(fault.is_severe);
                hold.release(None);
                let _waiting = self.next_hook();
                self.host.disk.free();
            }
            Kind::CutEtcd
            | Kind::StallEtcd
            | Kind::CutStore
            | Kind::StallStore
            | Kind::ServerError => {
                let outage = fault.harm().filter(|_| fault.is_severe);
                self.trap_at(fault.point().unwrap()).set_outage(outage);
                hold.release(fault.harm());
                // A failed prune is no failed run, so no hook tells of it.
                let is_in_a_run = self.running.is_some();
                let _waiting = self.next_hook();
                if is_in_a_run && outage.is_some() && fault.stage == Stage::Retention {
                    reports::check_failed_prune(self);
                }
            }
            Kind::LeaderChange => {
                self.world.source.change_leader();
                hold.release(None);
            }
            Kind::KillMember => {
                let world = self.world;
                world.source.without_member(self.host.number, || {
                    hold.release(None);
                    self.next_hook()
                });
            }
            Kind::Restore => self.restore_the_cluster(),
            Kind::Clone => self.clone_the_cluster(),
            Kind::Loss => self.lose_a_snapshot(),
            Kind::ClockForward | Kind::ClockBack => {
                self.host.set_clock(fault.clock_step().unwrap());
                hold.release(None);
                // One whole run at the wrong time, and then the step that corrects it.
                self.next_run();
                let _waiting = self.next_hook();
                self.host.set_clock(0);
            }
            Kind::Reload => {
                self.host.configure();
                self.reload("reloaded the configuration");
                hold.release(None);
            }
            Kind::BadReload => {
                self.host.node.write_config("[jobs.a]\nkep = 1");
                self.reload("refused to reload");
                self.host.configure();
                hold.release(None);
            }
        }
    }

    fn reload(&mut self, answer: &str) {
        let before = self.daemon.log().matches(answer).count();
        self.daemon.signal(Signal::HUP);
        wait_until(answer, || self.daemon.log().matches(answer).count() > before);
    }
}
