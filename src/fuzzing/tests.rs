//! Each harness on its seeds, and on the same mutations of them at every run.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

macro_rules! properties {
    ($($name:ident: $cases:literal,)*) => {$(
        #[test]
        fn $name() {
            run(&super::$name::seeds(), super::$name::check, $cases);
        }
    )*};
}

// As many cases as take a few tenths of a second, unoptimised.
properties! {
    archive: 300,
    bolt: 500,
    config: 500,
    database: 300,
    discovery: 1000,
    drill_report: 3000,
    evidence: 2000,
    index: 500,
    listing: 5000,
    manifest: 3000,
    names: 5000,
    object: 2000,
    pin: 5000,
    schedule: 1000,
    segment: 400,
    times: 5000,
}

fn run(seeds: &[Vec<u8>], check: fn(&[u8]), cases: usize) {
    let mut rng = StdRng::seed_from_u64(1);
    let mutants = (0..cases).map(|_| {
        let mut input = seeds.choose(&mut rng).unwrap().clone();
        for _ in 0..rng.random_range(1..=3) {
            mutate(&mut input, seeds.choose(&mut rng).unwrap(), &mut rng);
        }
        input
    });
    for input in seeds.iter().cloned().chain(mutants) {
        if std::panic::catch_unwind(|| check(&input)).is_err() {
            let (_, path) = tempfile::NamedTempFile::new().unwrap().keep().unwrap();
            std::fs::write(&path, input).unwrap();
            panic!("the input is in {}", path.display());
        }
    }
}

/// Mostly in place, since a shift would spoil a binary file beyond interest.
fn mutate(input: &mut Vec<u8>, donor: &[u8], rng: &mut StdRng) {
    // Databases are mostly padding.
    let places = std::iter::repeat_with(|| rng.random_range(0..input.len().max(1)));
    let at = places.take(20).find(|at| input.get(*at).is_some_and(|byte| *byte != 0)).unwrap_or(0);
    let Some(&old) = input.get(at) else { return };
    let end = input.len().min(at + rng.random_range(1..=8));
    let piece = &donor[rng.random_range(0..donor.len())..];
    let piece = piece.iter().copied().take(rng.random_range(1..=24));
    match rng.random_range(0..12) {
        0..=2 => input[at] = old.wrapping_add_signed(*[-1, 1].choose(rng).unwrap()),
        3 | 4 => input[at] = rng.random(),
        5 | 6 => input[at] = *b"\0\x01\n \"-./09[{\\".choose(rng).unwrap(),
        7 => input[at..end].fill(*[0, b'9', 0xFF].choose(rng).unwrap()),
        8 => drop(input.drain(at..end)),
        9 => drop(input.splice(at..at, piece)),
        10 => drop(input.splice(at..at, input[at..end].repeat(rng.random_range(1..200)))),
        _ => input.truncate(at),
    }
}

/// A harness whose seeds are refused would pass without testing anything.
#[test]
fn the_seeds_are_valid() {
    use crate::db::{Checker, HashCheck};
    use crate::model::Manifest;
    use crate::repo::index::IndexFile;
    use crate::sys::text_file;

    for seed in super::database::seeds() {
        let mut checker = Checker::default();
        checker.feed(&seed);
        checker.finish(HashCheck::Skipped).unwrap().contents.unwrap();
    }
    for seed in super::config::seeds() {
        super::config::load(text_file::decode(&seed).unwrap()).unwrap();
    }
    for seed in super::index::seeds() {
        IndexFile::new("/".as_ref()).parse(&seed).unwrap();
    }
    for seed in super::object::seeds() {
        crate::kubernetes::Object::decode(&seed, crate::kubernetes::Extent::Whole).unwrap();
    }
    for seed in super::manifest::seeds() {
        Manifest::from_json(&seed, &super::manifest::NAME.parse().unwrap()).unwrap();
    }
}
