//! A unit, which is kept stopped by a drop-in with a condition that is never true.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use super::{Component, Start};
use crate::node::discovery::unit;
use crate::sys::{durable, text};

const DROP_IN: &str = "zz-etcd-snapshotd-hold.conf";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Unit {
    pub component: Component,
    /// True also if it kept failing, as it does without a quorum.
    was_started: bool,
    is_enabled: bool,
}

impl Unit {
    pub async fn find(component: Component) -> anyhow::Result<Option<Self>> {
        let name = component.unit();
        if unit::file(&name).is_none() {
            return Ok(None);
        }
        let state = State::of(&name).await?;
        Ok(state.has("LoadState=loaded").then(|| Self {
            component,
            was_started: !state.has("ActiveState=inactive") || drop_in(component).exists(),
            is_enabled: state.has("UnitFileState=enabled"),
        }))
    }

    fn is_wanted(&self, which: Start) -> bool {
        let is_meant_to_run = self.is_enabled || self.component == Component::Etcd;
        self.was_started || (which == Start::All && is_meant_to_run)
    }
}

pub async fn stop(units: &[&Unit]) -> anyhow::Result<()> {
    for unit in units {
        let path = drop_in(unit.component);
        let text = format!(
            "# etcd-snapshotd keeps this service stopped until its restore or join is over.\n\
             [Unit]\nConditionPathExists=!{}\n",
            path.display()
        );
        durable::write(&path, text.as_bytes())?;
    }
    if !units.is_empty() {
        systemctl(&["daemon-reload"]).await?;
    }
    for unit in units {
        systemctl(&["stop", &unit.component.unit()]).await?;
    }
    Ok(())
}

pub async fn start(units: &[&Unit], which: Start) -> anyhow::Result<()> {
    units.iter().try_for_each(|unit| durable::remove(&drop_in(unit.component)))?;
    if !units.is_empty() {
        systemctl(&["daemon-reload"]).await?;
    }
    for unit in units.iter().filter(|unit| unit.is_wanted(which)) {
        let name = unit.component.unit();
        // systemd refuses to start a unit that has failed too often.
        if State::of(&name).await?.has("ActiveState=failed") {
            systemctl(&["reset-failed", &name]).await?;
        }
        systemctl(&["start", "--no-block", &name]).await?;
    }
    Ok(())
}

pub async fn check_it_exists(unit: &str) -> anyhow::Result<()> {
    ensure!(
        State::of(unit).await?.has("LoadState=loaded"),
        "systemd has no {unit}, so follow the runbook's manual steps"
    );
    Ok(())
}

pub fn drop_in(component: Component) -> PathBuf {
    Path::new(unit::ADMINISTRATORS).join(component.unit() + ".d").join(DROP_IN)
}

/// A unit's properties, a line for each.
struct State(String);

impl State {
    async fn of(unit: &str) -> anyhow::Result<Self> {
        systemctl(&["show", "--property=LoadState,ActiveState,UnitFileState", unit]).await.map(Self)
    }

    fn has(&self, property: &str) -> bool {
        self.0.lines().any(|line| line == property)
    }
}

pub async fn systemctl(arguments: &[&str]) -> anyhow::Result<String> {
    let ran = Command::new("systemctl").args(arguments).stdin(Stdio::null()).output().await;
    let ran = ran.context("cannot run systemctl")?;
    ensure!(
        ran.status.success(),
        "`systemctl {}` failed: {}",
        arguments.join(" "),
        text::brief(String::from_utf8_lossy(&ran.stderr).trim())
    );
    Ok(String::from_utf8_lossy(&ran.stdout).into_owned())
}
