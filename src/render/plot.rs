//! Small charts made of characters.

use std::io;
use std::sync::LazyLock;

use super::{Output, Tone};

const HEIGHT: usize = 4;
const STEPS: u8 = 8;

/// From empty to full.
static BARS: LazyLock<[char; 9]> = LazyLock::new(|| {
    let set = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(set).unwrap_or_default();
    if locale.to_lowercase().replace('-', "").contains("utf8") {
        [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█']
    } else {
        [' ', '_', '.', '-', '-', '=', '+', '*', '#']
    }
});

/// A value's height in steps. The scale starts at 0, so that noise looks as small as it is.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "clamped first")]
fn height(value: f64, top: f64, rows: usize) -> usize {
    let full = f64::from(STEPS) * rows as f64;
    (value / top.max(f64::MIN_POSITIVE) * full).round().clamp(1.0, full) as usize
}

fn top(values: &[Option<f64>]) -> f64 {
    values.iter().flatten().copied().fold(0.0, f64::max)
}

/// One character for each value, and an `x` for each that is missing.
pub(crate) fn sparkline(values: &[Option<f64>]) -> String {
    let top = top(values);
    values.iter().map(|value| value.map_or('x', |value| BARS[height(value, top, 1)])).collect()
}

impl Output {
    /// Bars, with an `x` on the axis under each that is marked.
    pub(crate) fn plot(
        &mut self,
        values: &[Option<f64>],
        marked: &[bool],
        label: impl Fn(f64) -> String,
    ) -> io::Result<()> {
        let top = top(values);
        let top_label = label(top);
        let margin = |text: &str| format!("{text:>0$} ", top_label.len());
        for row in (0..HEIGHT).rev() {
            let bar = |value: &Option<f64>| {
                let steps = value.map_or(0, |value| height(value, top, HEIGHT));
                BARS[steps.saturating_sub(row * usize::from(STEPS)).min(STEPS.into())]
            };
            let bars: String = values.iter().map(bar).collect();
            let axis = margin(if row + 1 == HEIGHT { &top_label } else { "" }) + "|";
            self.line(&[(Tone::Faint, &axis), (Tone::Plain, bars.trim_end())])?;
        }
        let origin = margin("0") + "+";
        let marks =
            marked.iter().map(|&marked| if marked { (Tone::Bad, "x") } else { (Tone::Faint, "-") });
        self.line(&[(Tone::Faint, origin.as_str())].into_iter().chain(marks).collect::<Vec<_>>())
    }
}
