//! Long tables, streamed. The first rows decide the layout. No value is ever cut.

use std::io;

use unicode_width::UnicodeWidthStr;

use super::table::{ALWAYS_FOLDS, Cell, Column, GAP};
use super::wrap::fill;
use super::{Output, Tone};

const INDENT: &str = "    ";
const ROWS_FOR_LAYOUT: usize = 2000;

pub(crate) struct Listing<const N: usize> {
    columns: [Column; N],
    waiting: Vec<[Cell; N]>,
    /// The width of each column, once the layout is decided. None for a column that is not on the main line.
    widths: Option<[Option<usize>; N]>,
}

impl<const N: usize> Listing<N> {
    pub(crate) fn new(columns: [Column; N]) -> Self {
        Self { columns, waiting: Vec::new(), widths: None }
    }

    pub(crate) fn print(
        out: &mut Output,
        columns: [Column; N],
        rows: impl IntoIterator<Item = [Cell; N]>,
    ) -> io::Result<()> {
        let mut listing = Self::new(columns);
        rows.into_iter().try_for_each(|row| listing.push(out, row))?;
        listing.finish(out)
    }

    pub(crate) fn push(&mut self, out: &mut Output, row: [Cell; N]) -> io::Result<()> {
        if let Some(widths) = &self.widths {
            return self.write(out, widths, &row);
        }
        self.waiting.push(row);
        if self.waiting.len() == ROWS_FOR_LAYOUT { self.finish(out) } else { Ok(()) }
    }

    /// Prints `opening` before the table if no row is printed yet, and otherwise after it.
    pub(crate) fn finish_with(
        &mut self,
        out: &mut Output,
        opening: impl FnOnce(&mut Output) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.widths.is_some() {
            out.blank()?;
            return opening(out);
        }
        opening(out)?;
        self.finish(out)?;
        out.blank()
    }

    pub(crate) fn finish(&mut self, out: &mut Output) -> io::Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let widths = self.lay_out(out.width);
        let titles = std::array::from_fn(|index| {
            Cell::maybe(widths[index].map(|_| self.columns[index].title)).tone(Tone::Strong)
        });
        self.write(out, &widths, &titles)?;
        std::mem::take(&mut self.waiting)
            .iter()
            .try_for_each(|row| self.write(out, &widths, row))?;
        self.widths = Some(widths);
        Ok(())
    }

    fn lay_out(&self, room: Option<usize>) -> [Option<usize>; N] {
        let more_to_come = self.waiting.len() == ROWS_FOR_LAYOUT;
        let mut widths: [Option<usize>; N] = std::array::from_fn(|index| {
            let column = self.columns[index];
            let widest = self.waiting.iter().map(|row| row[index].text.width()).max().unwrap_or(0);
            let is_needed = widest > 0 || column.fold_rank == 0 || more_to_come;
            (is_needed && column.fold_rank != ALWAYS_FOLDS).then(|| widest.max(column.title.len()))
        });
        let total = |widths: &[Option<usize>]| {
            widths.iter().flatten().map(|width| width + GAP).sum::<usize>() - GAP
        };
        while room.is_some_and(|room| total(&widths) > room) {
            let foldable = (0..N)
                .filter(|&index| widths[index].is_some() && self.columns[index].fold_rank > 0);
            let Some(index) = foldable.max_by_key(|&index| self.columns[index].fold_rank) else {
                break;
            };
            widths[index] = None;
        }
        widths
    }

    fn write(
        &self,
        out: &mut Output,
        widths: &[Option<usize>; N],
        row: &[Cell; N],
    ) -> io::Result<()> {
        let (mut owed, mut folded) = (0, Vec::new());
        for ((column, width), cell) in self.columns.iter().zip(widths).zip(row) {
            let Some(width) = width else {
                if !cell.text.is_empty() {
                    let label = if column.wraps {
                        String::new()
                    } else {
                        column.title.to_lowercase() + " "
                    };
                    folded.push(label + &cell.text);
                }
                continue;
            };
            let padding = width.saturating_sub(cell.width());
            let (before, after) = if column.right { (padding, 0) } else { (0, padding) };
            write_spaces(out, owed + before)?;
            out.paint_printable(
                if cell.text.is_empty() { Tone::Plain } else { cell.tone },
                cell.shown(),
            )?;
            owed = after + GAP;
        }
        out.end_line()?;
        if folded.is_empty() {
            return Ok(());
        }
        // A label stays on the line of its value, unless the two need more than a line.
        let room = out.prose_width().saturating_sub(INDENT.len());
        let lines = fill(folded.iter().map(String::as_str), ", ", room);
        lines.iter().try_for_each(|line| out.hanging((Tone::Plain, INDENT), Tone::Faint, line))
    }
}

fn write_spaces(out: &mut Output, count: usize) -> io::Result<()> {
    const SPACES: [u8; 32] = [b' '; 32];
    (0..count / SPACES.len()).try_for_each(|_| out.verbatim(&SPACES))?;
    out.verbatim(&SPACES[..count % SPACES.len()])
}
