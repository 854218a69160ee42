//! Asks before a command replaces a cluster's data.

use std::io::{self, IsTerminal, Write};

use anyhow::ensure;

use super::exit::Usage;
use crate::sys::task::blocking;

/// Shows `plan` on stderr, and fails unless the operator agrees, or has `agreed` with `--yes`.
pub async fn confirm(plan: &str, question: &str, agreed: bool) -> anyhow::Result<()> {
    // With --yes, a terminal that has gone must not stop the work.
    let shown = writeln!(io::stderr(), "{plan}\n");
    if agreed {
        return Ok(());
    }
    shown?;
    if !io::stdin().is_terminal() {
        return Err(Usage(
            "nothing was changed, since there is no terminal to ask on; add --yes".to_owned(),
        )
        .into());
    }
    write!(io::stderr(), "{question} Type yes: ")?;
    let answer = blocking(|| io::stdin().lines().next().transpose()).await?;
    ensure!(
        answer.is_some_and(|answer| answer.trim().eq_ignore_ascii_case("yes")),
        "nothing was changed"
    );
    Ok(())
}
