//! Runs contenders in turn, and takes what each run cost.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use crate::lab::{self, node::entries};

const MIB: f64 = 1024.0 * 1024.0;

/// In seconds and MiB. The servers' share is not in `cpu` and `written`.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub wall: f64,
    pub cpu: f64,
    pub peak: f64,
    pub written: f64,
    /// The largest file that is left.
    pub output: f64,
}

pub struct Contender {
    pub name: String,
    /// They run one after the other.
    pub steps: Vec<Command>,
    /// Where they write. It is emptied before each run.
    pub folder: PathBuf,
}

impl Contender {
    pub fn new(name: &str, folder: PathBuf, steps: impl IntoIterator<Item = Command>) -> Self {
        Self { name: name.to_owned(), steps: steps.into_iter().collect(), folder }
    }

    /// So that no run pays for the one before it.
    pub fn prepare(&self) {
        if self.folder.exists() {
            std::fs::remove_dir_all(&self.folder).unwrap();
        }
        std::fs::create_dir_all(&self.folder).unwrap();
        rustix::fs::sync();
    }

    pub fn run(&self) -> Cost {
        let mut cost = Cost::default();
        for step in self.steps.iter().map(cost_of) {
            cost.wall += step.wall;
            cost.cpu += step.cpu;
            cost.written += step.written;
            cost.peak = cost.peak.max(step.peak);
        }
        Cost { output: mebibytes(largest_file(&self.folder)), ..cost }
    }
}

/// Round by round, so that a machine whose speed drifts treats all alike. One list for each contender.
pub fn interleave<T>(
    contenders: &[Contender],
    rounds: u8,
    mut run: impl FnMut(&Contender) -> T,
) -> Vec<Vec<T>> {
    let mut results: Vec<_> = contenders.iter().map(|_| Vec::new()).collect();
    for _ in 0..rounds {
        for (contender, results) in contenders.iter().zip(&mut results) {
            contender.prepare();
            results.push(run(contender));
        }
    }
    contenders.iter().for_each(Contender::prepare);
    results
}

pub fn cost_of(step: &Command) -> Cost {
    let report = tempfile::NamedTempFile::new().unwrap();
    let mut time = lab::program("peers", "time");
    time.args(["--format=%U %S %M %O", "--output"]).arg(report.path());
    let start = Instant::now();
    lab::output_of(&mut wrap(time, step));
    let wall = start.elapsed().as_secs_f64();

    let report = std::fs::read_to_string(report.path()).unwrap();
    let figures: Vec<f64> = report.split_whitespace().map(|word| word.parse().unwrap()).collect();
    let [user, system, kibibytes, sectors] = figures[..] else { panic!("time said {report}") };
    let (peak, written) = (kibibytes * 1024.0 / MIB, sectors * 512.0 / MIB);
    Cost { wall, cpu: user + system, peak, written, output: 0.0 }
}

/// `outer`, with `inner` as its last arguments and in `inner`'s surroundings.
pub fn wrap(mut outer: Command, inner: &Command) -> Command {
    outer.arg(inner.get_program()).args(inner.get_args());
    outer.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer.current_dir(inner.get_current_dir().unwrap_or(Path::new("/")));
    outer
}

#[expect(clippy::cast_precision_loss, reason = "it is shown to three digits")]
pub fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / MIB
}

fn largest_file(path: &Path) -> u64 {
    let below = entries(path).into_iter().map(|name| largest_file(&path.join(name)));
    below.max().unwrap_or_else(|| if path.is_file() { path.metadata().unwrap().len() } else { 0 })
}
