//! What is drawn and then drawn over: only ever on a terminal.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use netdoc_core::util::text::printable;
use unicode_width::UnicodeWidthChar;

use super::{Output, Tone};

fn can_redraw(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// A line that wrapped could not be erased.
fn cut(text: &str, room: &mut usize) -> String {
    let fits =
        |c: &char| room.checked_sub(c.width().unwrap_or(0)).inspect(|left| *room = *left).is_some();
    printable(text).chars().take_while(fits).collect()
}

impl Output {
    /// Columns and rows, if a live view is possible.
    pub(crate) fn screen(&self) -> Option<(usize, usize)> {
        let stdout = io::stdout();
        let size = terminal_size::terminal_size_of(&stdout)
            .map_or((80, 24), |(w, h)| (w.0.into(), h.0.into()));
        (!self.is_json() && can_redraw(&stdout)).then_some(size)
    }

    /// Replaces the lines drawn last time; none erases them.
    pub(crate) fn redraw(&mut self, lines: &[Vec<(Tone, String)>]) -> io::Result<()> {
        let drawn = std::mem::replace(&mut self.live_lines, lines.len());
        if drawn > 0 {
            write!(self.writer, "\r\x1b[{drawn}A\x1b[J")?;
        }
        let columns =
            if lines.is_empty() { 0 } else { self.screen().map_or(0, |(columns, _)| columns - 1) };
        for parts in lines {
            let mut room = columns;
            parts
                .iter()
                .try_for_each(|(tone, text)| self.paint_printable(*tone, &cut(text, &mut room)))?;
            self.blank()?;
        }
        Ok(())
    }
}

/// A remark on stderr, beside the results.
pub(crate) fn remark(text: &str) {
    writeln!(io::stderr(), "{}", printable(text)).ok();
}

/// A line on stderr that says how far the work is. In a pipe, each new state is a line.
#[derive(Default)]
pub(crate) struct Progress {
    shown: String,
    bar_drawn: Option<Instant>,
}

impl Progress {
    /// Only on a terminal, and only for work that takes more than a moment.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "clamped first")]
    pub(crate) fn bar(&mut self, done: Option<f64>, text: impl FnOnce() -> String) {
        const WIDTH: usize = 30;
        const FRAME: Duration = Duration::from_millis(100);
        if self.bar_drawn.get_or_insert_with(Instant::now).elapsed() >= FRAME
            && can_redraw(&io::stderr())
        {
            let bar = done.map(|done| done.clamp(0.0, 1.0)).map(|done| {
                format!(
                    "[{:<WIDTH$}] {:>3.0}%  ",
                    "#".repeat((done * WIDTH as f64) as usize),
                    done * 100.0
                )
            });
            self.show(bar.unwrap_or_default() + &text());
            self.bar_drawn = Some(Instant::now());
        }
    }

    pub(crate) fn show(&mut self, text: String) {
        if text == self.shown {
            return;
        }
        if can_redraw(&io::stderr()) {
            let columns =
                terminal_size::terminal_size_of(io::stderr()).map_or(80, |(width, _)| width.0);
            write!(io::stderr(), "\r\x1b[K{}", cut(&text, &mut usize::from(columns - 1))).ok();
        } else {
            remark(&text);
        }
        self.shown = text;
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if !self.shown.is_empty() && can_redraw(&io::stderr()) {
            write!(io::stderr(), "\r\x1b[K").ok();
        }
    }
}
