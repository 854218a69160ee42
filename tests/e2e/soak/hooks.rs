//! The daemon's hooks, which call the test and wait for it.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::Sender;

use super::trap::Event;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    Before,
    OnSuccess,
    OnFailure,
}

/// The daemon goes on when this is dropped.
#[derive(Debug)]
pub struct Call {
    pub daemon: u32,
    pub hook: Hook,
    pub job: String,
    pub snapshot: Option<String>,
    pub error: String,
    _line: TcpStream,
}

/// Returns the hook, as the configuration takes it.
pub fn listen(events: Sender<Event>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for call in listener.incoming().filter_map(|line| read(line.ok()?)) {
            events.send(Event::Hook(call)).ok();
        }
    });
    let facts = "$PPID|$SNAPSHOT_HOOK|$SNAPSHOT_JOB|$SNAPSHOT_NAME|$SNAPSHOT_ERROR";
    format!(
        r#"['bash', '-c', 'exec 3<>/dev/tcp/127.0.0.1/{port}; echo "{facts}" >&3; read -u 3; :']"#
    )
}

fn read(line: TcpStream) -> Option<Call> {
    let text = BufReader::new(&line).lines().next()?.ok()?;
    let mut fields = text.splitn(5, '|').map(str::to_owned);
    Some(Call {
        daemon: fields.next()?.parse().ok()?,
        hook: match fields.next()?.as_str() {
            "before" => Hook::Before,
            "on_success" => Hook::OnSuccess,
            _ => Hook::OnFailure,
        },
        job: fields.next()?,
        snapshot: fields.next().filter(|name| !name.is_empty()),
        error: fields.next()?,
        _line: line,
    })
}
