//! `pin` and `unpin`

use serde_json::json;
use tracing::error;

use super::exit::Exit;
use super::session::Session;
use crate::model::{PinState, SnapshotName};
use crate::repo::pins;
use crate::sys::text;

#[derive(clap::Args)]
pub struct Args {
    /// An exact name, as `list` shows it
    name: SnapshotName,
}

pub async fn run(Args { name }: Args, state: PinState, session: &Session) -> anyhow::Result<Exit> {
    let repo = session.repo().await?;
    let pins::Report { written, errors } =
        repo.with_run_lock(&session.bars, async |cx| pins::set(cx, &name, state).await).await?;

    let pinned = state == PinState::Pinned;
    session.output.print(&json!({"name": name, "pinned": pinned, "stores": written}), || {
        let stores = text::list(&written);
        if pinned {
            format!("Pinned {name} in {stores}. It stays until it is unpinned.")
        } else {
            format!("Unpinned {name} in {stores}. Retention applies to it again.")
        }
    })?;
    for error in &errors {
        error!("{error}; a later run on this node will write the change there");
    }
    Ok(Exit::after_problem_in(errors.iter().map(|error| &error.store)))
}
