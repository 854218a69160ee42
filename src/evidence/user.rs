//! Who runs this process.

use std::{env, fmt, fs};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// Whether this process is the daemon, or somebody's command.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Actor {
    Daemon,
    User,
}

/// The account that ran a command, and the person behind it.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    /// Who came to that account through `sudo`, `doas` or `su`.
    pub login: Option<String>,
}

impl Actor {
    /// It blocks, since the names may come from a directory service.
    pub(super) fn user(self) -> Option<User> {
        (self == Self::User).then(|| {
            let name = name_of(uzers::get_effective_uid());
            let told = ["SUDO_USER", "DOAS_USER"].into_iter().filter_map(|key| env::var(key).ok());
            let mut logins = told.chain(std::iter::once_with(login_uid).flatten().map(name_of));
            User { login: logins.find(|login| !login.is_empty() && *login != name), name }
        })
    }
}

/// The user who logged in. The kernel keeps that through `su -`, which clears the environment.
fn login_uid() -> Option<u32> {
    fs::read_to_string("/proc/self/loginuid").ok()?.parse().ok().filter(|uid| *uid != u32::MAX)
}

fn name_of(uid: u32) -> String {
    let user = uzers::get_user_by_uid(uid);
    user.map_or_else(|| format!("uid {uid}"), |user| user.name().to_string_lossy().into_owned())
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.login {
            Some(login) => write!(f, "{login} as {}", self.name),
            None => f.write_str(&self.name),
        }
    }
}
