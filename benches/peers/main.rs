//! Runs etcd-snapshotd and the stock tools side by side, against real etcd and MinIO.
//!
//! docs/performance.md explains the method, and has the current figures.

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/lab/mod.rs"]
mod lab;

mod busy;
mod changelog;
mod fleet;
mod floor;
mod growth;
mod idle;
mod latency;
mod listing;
mod measure;
mod objects;
mod restore;
mod rig;
mod save;
mod table;

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Parser, ValueEnum};

use self::rig::Rig;

#[derive(Parser)]
#[command(bin_name = "cargo bench --bench peers --")]
struct Args {
    /// What to measure [default: everything]
    sections: Vec<Section>,
    /// The size of the generated database; `growth` goes up to eight times this
    #[arg(long, default_value = "1GiB")]
    size: ByteSize,
    /// Fill etcd from this plain snapshot instead of the generator
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The age of the log in `aged`
    #[arg(long, default_value_t = 35, value_parser = clap::value_parser!(u32).range(1..1000))]
    days: u32,
    /// Give the store in `aged` `prune = false`, so that it keeps the merged segments' parts
    #[arg(long)]
    keep_parts: bool,
    /// How often each contender runs
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Acts as the floor: reads a snapshot from this endpoint, and drops it
    #[arg(long, hide = true)]
    drain: Option<String>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Section {
    Save,
    Restore,
    Latency,
    Busy,
    Idle,
    Changelog,
    Aged,
    Inspect,
    Growth,
    Listing,
    Fleet,
}

fn main() {
    let args = Args::parse();
    if let Some(endpoint) = args.drain {
        return floor::drain(&endpoint);
    }
    let sections =
        if args.sections.is_empty() { Section::value_variants() } else { &args.sections };
    println!("{}", table::hardware());

    let mut shared = None;
    let fill = || {
        let mut rig = Rig::start(args.rounds);
        match &args.snapshot {
            Some(snapshot) => rig.load(snapshot),
            None => rig.grow_to(args.size.0, &mut objects::Generator::new(args.seed)),
        }
        rig
    };
    for section in sections {
        match section {
            Section::Save => save::run(shared.get_or_insert_with(fill)),
            Section::Restore => restore::run(shared.get_or_insert_with(fill)),
            Section::Latency => latency::run(shared.get_or_insert_with(fill)),
            Section::Busy => busy::run(shared.get_or_insert_with(fill)),
            Section::Idle => idle::run(shared.get_or_insert_with(fill)),
            // It leaves etcd larger.
            Section::Changelog => changelog::run(shared.take().unwrap_or_else(fill), args.seed),
            Section::Aged => changelog::aged::run(args.days, !args.keep_parts, args.seed),
            Section::Inspect => {
                changelog::inspect::run(shared.take().unwrap_or_else(fill), args.seed);
            }
            Section::Growth => {
                shared = None;
                growth::run(args.size.0, args.seed, args.rounds);
            }
            Section::Listing => listing::run(args.rounds),
            Section::Fleet => fleet::run(args.rounds),
        }
    }
}
