//! Samples, their quantiles, and the rows of a Markdown table.

use std::time::Instant;

use crate::field::{INSIDE, SOCKET};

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

/// Takes `rounds` samples of each of `N` rivals. They take turns, so that changes in load affect all alike.
fn samples<const N: usize>(rounds: usize, mut sample: impl FnMut(usize) -> f64) -> [Vec<f64>; N] {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (rival, samples) in samples.iter_mut().enumerate() {
            samples.push(sample(rival));
        }
    }
    samples
}

/// The median of each rival.
pub fn in_turn<const N: usize>(rounds: usize, sample: impl FnMut(usize) -> f64) -> [f64; N] {
    samples(rounds, sample).map(|samples| quantile(&samples, 0.5))
}

/// Measures the four servers, and prints each one's median and half of its interquartile range.
/// `goal` is for the socket, against inside.
pub fn compare(measure: &str, goal: Option<Goal>, rounds: usize, sample: impl FnMut(usize) -> f64) {
    let samples: [_; 4] = samples(rounds, sample);
    let [ours, theirs] = [SOCKET, INSIDE].map(|server| quantile(&samples[server], 0.5));
    let cells = samples.map(|samples| {
        let [low, median, high] = [0.25, 0.5, 0.75].map(|share| quantile(&samples, share));
        match median.is_nan() {
            true => figure(median),
            false => format!("{} ±{:.0}%", figure(median), 50.0 * (high - low) / median),
        }
    });
    let judgement = match goal {
        Some(goal) => goal.judge(ours, theirs, "inside"),
        None => format!("{:.2} of inside |", ours / theirs),
    };
    println!("| {measure} | {} | {judgement} |", cells.join(" | "));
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
    println!("| Measure | Socket | Exec | Inside | Hop | Socket is | Goal |");
    println!("|---|--:|--:|--:|--:|---|---|");
}

pub fn row(measure: &str, figures: [f64; 4], judgement: &str) {
    let figures = figures.map(figure).join(" | ");
    println!("| {measure} | {figures} | {judgement} |");
}

/// A row for what only the gateway does.
pub fn guest_row(measure: &str, figure: f64, judgement: &str) {
    row(measure, [figure, f64::NAN, f64::NAN, f64::NAN], judgement);
}
