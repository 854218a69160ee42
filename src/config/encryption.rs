//! `[encryption]`

use std::path::Component;

use super::{Error, Section};
use crate::archive::{Recipients, is_private_key};
use crate::settings::Encryption;

pub const KEYS: [&str; 4] = ["recipients", "identity_file", "include", "include_control_plane"];

pub fn read(root: &mut Section<'_>) -> Result<Option<Encryption>, Error> {
    // An empty table must not quietly mean plaintext.
    if !root.keys().iter().any(|key| key == "encryption") {
        return Ok(None);
    }
    let section = root.section("encryption")?;
    section.allow(&KEYS)?;
    let mut recipients = Vec::new();
    for line in section.texts("recipients")?.iter().flat_map(|text| text.lines()).map(str::trim) {
        // An SSH key's comment may hold commas.
        let keys = line.split(|c| c == ',' && !line.starts_with("ssh-") && !line.starts_with('#'));
        let keys = keys.map(str::trim).filter(|key| !key.is_empty() && !key.starts_with('#'));
        recipients.extend(keys.map(str::to_owned));
    }
    if section.texts("identity_file")?.iter().any(|text| is_private_key(text)) {
        let problem = "holds the key itself; put that in a file of mode 0600, and name the file";
        return Err(section.error("identity_file", problem));
    }
    let include = section.paths("include")?;
    if include.iter().any(|path| {
        path.parent().is_none() || path.components().any(|part| part == Component::ParentDir)
    }) {
        return Err(section.error("include", "must name files and folders below /, without `..`"));
    }
    Ok(Some(Encryption {
        recipients: Recipients::parse(&recipients)
            .map_err(|problem| section.error("recipients", problem))?,
        identity_files: section.paths("identity_file")?,
        include,
        include_control_plane: section.flag("include_control_plane")?.unwrap_or(false),
    }))
}
