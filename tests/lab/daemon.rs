//! A running daemon, with a socket in place of systemd's.

use std::cell::RefCell;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};

use rustix::process::{Pid, Signal, kill_process};

use super::node::assert_clean;
use super::{Node, Process, wait_for, wait_until};

pub struct Daemon {
    pub process: Process,
    socket: Receiver<String>,
    notices: RefCell<Vec<String>>,
}

/// Binds a datagram socket, and passes on what arrives.
pub fn listen(path: &std::path::Path) -> Receiver<String> {
    std::fs::remove_file(path).ok();
    let socket = UnixDatagram::bind(path).unwrap();
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length) = socket.recv(&mut buffer) {
            if sender.send(String::from_utf8_lossy(&buffer[..length]).into_owned()).is_err() {
                break;
            }
        }
    });
    receiver
}

impl Daemon {
    /// Returns once it has said `READY`.
    #[track_caller]
    pub fn start(node: &Node, mut command: Command) -> Self {
        let path = node.path("notify.sock");
        let socket = listen(&path);
        let process = Process::spawn(command.env("NOTIFY_SOCKET", path), node.path("daemon.log"));
        let daemon = Self { process, socket, notices: RefCell::default() };
        daemon.wait_for_notice("READY=1", 1);
        daemon
    }

    /// Every line that it has sent to systemd.
    pub fn notices(&self) -> Vec<String> {
        let mut notices = self.notices.borrow_mut();
        for datagram in self.socket.try_iter() {
            assert_clean(&datagram);
            notices.extend(datagram.lines().map(str::to_owned));
        }
        notices.clone()
    }

    pub fn count_notices(&self, containing: &str) -> usize {
        self.notices().iter().filter(|line| line.contains(containing)).count()
    }

    #[track_caller]
    pub fn wait_for_notice(&self, containing: &str, times: usize) {
        wait_until(containing, || self.count_notices(containing) >= times);
    }

    pub fn log(&self) -> String {
        let log = self.process.log();
        assert_clean(&log);
        log
    }

    pub fn count(&self, text: &str) -> usize {
        self.log().matches(text).count()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str, times: usize) {
        wait_until(text, || self.count(text) >= times);
    }

    /// Waits for two more turns of its loop, in which it would have started anything that was due.
    #[track_caller]
    pub fn wait_until_idle(&self) {
        let pings = self.count_notices("WATCHDOG=1");
        self.wait_for_notice("WATCHDOG=1", pings + 2);
        wait_until("the run to end", || {
            self.notices()
                .iter()
                .rfind(|line| line.starts_with("STATUS="))
                .is_some_and(|line| !line.contains("running job"))
        });
    }

    pub fn pid(&self) -> u32 {
        self.process.child.id()
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.child), signal).unwrap();
    }

    /// Returns once it has said `READY` again.
    #[track_caller]
    pub fn reload(&self) {
        let before = self.count_notices("READY=1");
        self.signal(Signal::HUP);
        self.wait_for_notice("READY=1", before + 1);
    }

    /// It must end by itself, cleanly.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(
            wait_for("the daemon to stop", || self.process.child.try_wait().unwrap()).success()
        );
        assert_eq!(self.count("did not end in time"), 0);
    }
}
