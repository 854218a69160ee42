//! A harness for each parser, which the targets in `fuzz/` and the seeded tests here both call.
//!
//! Each has `seeds`, which are valid inputs, and `check`, which takes any bytes and panics if an
//! invariant breaks. A new one is listed here, in `tests.rs`, in `fuzz/targets` and in
//! `fuzz/.crate/Cargo.toml`.

pub mod archive;
pub mod bolt;
pub mod config;
pub mod database;
pub mod discovery;
pub mod drill_report;
pub mod evidence;
pub mod index;
pub mod listing;
pub mod manifest;
pub mod names;
pub mod object;
pub mod pin;
pub mod schedule;
pub mod segment;
pub mod times;

mod pages;
mod support;

#[cfg(test)]
mod tests;
