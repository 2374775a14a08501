//! Samples, their quantiles, and the rows of a Markdown table.

use std::time::Instant;

/// The milliseconds that `work` takes.
pub fn time<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    let _result = work();
    start.elapsed().as_secs_f64() * 1000.0
}

pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

/// The median of each of `N` rivals. They take turns, so that changes in load affect all alike.
pub fn in_turn<const N: usize>(rounds: usize, mut sample: impl FnMut(usize) -> f64) -> [f64; N] {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (rival, samples) in samples.iter_mut().enumerate() {
            samples.push(sample(rival));
        }
    }
    samples.map(|samples| quantile(&samples, 0.5))
}

/// Formats a figure to about three digits. NaN stands for one that was not measured.
pub fn figure(value: f64) -> String {
    match value {
        _ if value.is_nan() => "–".into(),
        100.0.. => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}

pub fn verdict(is_met: bool) -> &'static str {
    if is_met { "" } else { ": **missed**" }
}

pub enum Goal {
    AtMost(f64),
    AtLeast(f64),
}

impl Goal {
    /// Compares `ours` with the figure of `rival`.
    pub fn judge(&self, ours: f64, theirs: f64, rival: &str) -> String {
        let ratio = ours / theirs;
        let (is_met, goal) = match *self {
            Self::AtMost(most) => (ratio <= most, format!("at most {most}")),
            Self::AtLeast(least) => (ratio >= least, format!("at least {least}")),
        };
        format!("{ratio:.2} of {rival} | {goal}{}", verdict(is_met))
    }
}

pub fn heading() {
    println!("| Measure | Guest | Direct | Inside | Hop | Guest is | Goal |");
    println!("|---|--:|--:|--:|--:|---|---|");
}

pub fn row(measure: &str, figures: [f64; 4], judgement: &str) {
    let figures = figures.map(figure).join(" | ");
    println!("| {measure} | {figures} | {judgement} |");
}

/// A row for what only the guest transport does.
pub fn guest_row(measure: &str, figure: f64, judgement: &str) {
    row(measure, [figure, f64::NAN, f64::NAN, f64::NAN], judgement);
}
