//! The daemon: a jittered cron loop that admits one run at a time.

mod changelog;
mod cron_loop;
mod drills;
mod evidence;
mod exporter;
mod index_reader;
mod job_queue;
mod loader;
mod reload_answer;
mod single_flight;
mod skips;
mod status_line;
mod systemd;
mod timer;

pub use cron_loop::{is_running, supervise};
pub use reload_answer::ask_to_reload;
