//! The stores of type `command`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Error, Section};
use crate::store::command::{KEY, Options, SIZE};
use crate::sys::Secret;
use crate::sys::program::Program;

const NOT_A_NAME: &str = "is not a variable's name, which has letters, digits and '_'";

pub fn read(section: &mut Section<'_>, timeout: Duration) -> Result<Options, Error> {
    let pass_env = section.list("pass_env")?.unwrap_or_default();
    // It is not quoted, since it may be NAME=secret.
    if !pass_env.iter().all(|name| is_variable(name)) {
        return Err(section.error("pass_env", format!("has an item that {NOT_A_NAME}")));
    }
    Ok(Options {
        put: program(section, "put", &[KEY, SIZE])?,
        get: program(section, "get", &[KEY])?,
        list: program(section, "list", &[])?,
        delete: program(section, "delete", &[KEY])?,
        env: variables(section)?,
        pass_env,
        timeout,
    })
}

fn program(section: &Section<'_>, key: &str, given: &[&str]) -> Result<Program, Error> {
    let program = section.required(key, Section::program)?;
    let has = |placeholder: &str| program.arguments().iter().any(|word| word.contains(placeholder));
    // Without it, every file would go to one name, and `delete` might take the whole folder.
    if given.contains(&KEY) && !has(KEY) {
        return Err(section.error(key, format!("needs {KEY} in an argument, for the file's name")));
    }
    let is_misplaced = |placeholder: &&str| has(placeholder) && !given.contains(placeholder);
    match [KEY, SIZE].into_iter().find(is_misplaced) {
        Some(placeholder) => {
            Err(section.error(key, format!("cannot use {placeholder}; remove it")))
        }
        None => Ok(program),
    }
}

fn variables(section: &mut Section<'_>) -> Result<BTreeMap<String, Secret>, Error> {
    let (values, files) = (section.section("env")?, section.section("env_file")?);
    let mut variables = BTreeMap::new();
    for table in [&values, &files] {
        if let Some(name) = table.keys().iter().find(|name| !is_variable(name)) {
            return Err(table.error(name, NOT_A_NAME));
        }
    }
    for name in values.keys() {
        let value = values.required(&name, Section::text)?;
        variables.insert(name, Secret::Inline(value.into()));
    }
    for name in files.keys() {
        let file = Secret::File(files.required(&name, Section::path)?);
        if variables.insert(name.clone(), file).is_some() {
            return Err(files.error(&name, "is set in env too; keep one of them"));
        }
    }
    Ok(variables)
}

fn is_variable(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
