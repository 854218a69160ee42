//! Joins a harness in `src/fuzzing` to libFuzzer.

mod allocator;

use std::path::Path;

/// The fuzz target for the harness of this name.
#[macro_export]
macro_rules! target {
    ($name:ident) => {
        use etcd_snapshotd::fuzzing::$name::{check, seeds};
        libfuzzer_sys::fuzz_target!(init: $crate::sow(seeds), |input| check(input));
    };
}

/// Writes the seeds into the folder `FUZZ_CORPUS`, before libFuzzer reads it.
pub fn sow(seeds: fn() -> Vec<Vec<u8>>) {
    let Some(corpus) = std::env::var_os("FUZZ_CORPUS") else { return };
    for (number, seed) in seeds().iter().enumerate() {
        let path = Path::new(&corpus).join(format!("seed-{number}"));
        std::fs::write(path, seed).expect("FUZZ_CORPUS should be a writable folder");
    }
}
