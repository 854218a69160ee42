//! Prints figures as Markdown.

use std::fmt;

use crate::measure::{Contender, Cost};

/// Shown as the median, and half the range as a share of it.
pub struct Sample(Vec<f64>);

impl FromIterator<f64> for Sample {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        Self(values)
    }
}

impl Sample {
    pub fn median(&self) -> f64 {
        f64::midpoint(self.0[(self.0.len() - 1) / 2], self.0[self.0.len() / 2])
    }

    pub fn percentile(&self, percent: usize) -> f64 {
        self.0[(self.0.len() - 1) * percent / 100]
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let median = self.median();
        write!(f, "{median:.0$}", if median < 10.0 { 2 } else { usize::from(median < 100.0) })?;
        let spread = 50.0 * (self.percentile(100) - self.percentile(0)) / median;
        if spread.is_finite() && spread >= 0.5 { write!(f, " ±{spread:.0}%") } else { Ok(()) }
    }
}

pub fn heading(title: &str, columns: &[&str]) {
    println!("\n### {title}\n\n| {} |\n{}|", columns.join(" | "), "|---".repeat(columns.len()));
}

pub fn row(cells: &[&dyn fmt::Display]) {
    println!("| {} |", cells.iter().map(ToString::to_string).collect::<Vec<_>>().join(" | "));
}

pub fn column(costs: &[Cost], figure: fn(&Cost) -> f64) -> Sample {
    costs.iter().map(figure).collect()
}

pub fn cost_heading(title: &str) {
    heading(title, &["Work", "Wall, s", "CPU, s", "Peak RSS, MiB", "Written, MiB", "File, MiB"]);
}

pub fn cost_row(name: &str, costs: &[Cost]) {
    row(&[
        &name,
        &column(costs, |cost| cost.wall),
        &column(costs, |cost| cost.cpu),
        &column(costs, |cost| cost.peak),
        &column(costs, |cost| cost.written),
        &column(costs, |cost| cost.output),
    ]);
}

pub fn costs(title: &str, contenders: &[Contender], results: &[Vec<Cost>]) {
    cost_heading(title);
    for (contender, costs) in contenders.iter().zip(results) {
        cost_row(&contender.name, costs);
    }
}

/// Of runs from the same round.
pub fn ratio(what: &str, ours: &[Cost], theirs: &[Cost], figure: fn(&Cost) -> f64) {
    let ratios = ours.iter().zip(theirs).map(|(ours, theirs)| figure(ours) / figure(theirs));
    row(&[&what, &ratios.collect::<Sample>()]);
}

pub fn hardware() -> String {
    let field = |file: &str, name: &str| {
        let text = std::fs::read_to_string(file).unwrap();
        let line = text.lines().find(|line| line.starts_with(name));
        line.and_then(|line| line.split_once(':')).map_or("?", |(_, value)| value.trim()).to_owned()
    };
    format!(
        "{} cores of {}, {} of memory, Linux {}",
        std::thread::available_parallelism().unwrap(),
        field("/proc/cpuinfo", "model name"),
        field("/proc/meminfo", "MemTotal"),
        rustix::system::uname().release().to_string_lossy(),
    )
}
