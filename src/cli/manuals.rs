//! Man pages and shell completions, for the packages.

use std::fs;
use std::path::Path;

use clap_complete::Shell;

use super::exit::Exit;
use super::help;
use crate::sys::durable::IoContext;

pub fn run(folder: &Path) -> anyhow::Result<Exit> {
    let [man, completions] = ["man", "completions"].map(|name| folder.join(name));
    for folder in [&man, &completions] {
        fs::create_dir_all(folder).cannot("create", folder)?;
    }
    let mut command = help::command();
    clap_mangen::generate_to(command.clone(), &man).cannot("write in", &man)?;
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut command, env!("CARGO_PKG_NAME"), &completions)
            .cannot("write in", &completions)?;
    }
    Ok(Exit::Done)
}
