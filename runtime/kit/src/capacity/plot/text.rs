//! Draws a plot in characters.

use std::fmt;

use super::{Curve, Plot, Point, percent};

/// The intervals between rows, and the most intervals between columns.
const ROWS: usize = 10;
const COLUMNS: usize = 64;

/// The marks of the curves, in turn.
const MARKS: [char; 6] = ['*', 'o', '+', 'x', '#', '@'];

/// The mark of any curve where it rests on a probe that gave up.
const PARTIAL: char = '·';

/// The mark of any curve where it has fallen below the plot's foot.
const BELOW: char = '↓';

impl fmt::Display for Plot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let per_tick = COLUMNS / self.intervals;
        let columns = per_tick * self.intervals;
        let row_of = |attainment| (self.depth(attainment) * ROWS as f64).round() as usize;
        let mut rows = vec![vec![' '; columns + 1]; ROWS + 1];
        if let Some(row) = rows.get_mut(row_of(self.goal)) {
            row.fill('┄');
        }
        let marked = || self.curves.iter().zip(MARKS.iter().cycle());
        for column in 0..=columns {
            let rate = self.widest() * column as f64 / columns as f64;
            // The curves are drawn in a different order in each column, so that where they overlap
            // each still shows.
            for (curve, &mark) in marked().cycle().skip(column).take(self.curves.len()) {
                let Some(point) = curve.at(rate) else { continue };
                if let Some(row) = rows.get_mut(row_of(point.attainment)) {
                    row[column] = if point.is_partial { PARTIAL } else { mark };
                } else if rows[ROWS][column] == ' ' {
                    rows[ROWS][column] = BELOW;
                }
            }
        }

        writeln!(f, "attainment")?;
        for (index, row) in rows.iter().enumerate() {
            let level = self.level(index as f64 / ROWS as f64);
            writeln!(f, "{level:>8} ┤{}", String::from_iter(row).trim_end())?;
        }
        let axis = format!("{}┬", "─".repeat(per_tick - 1)).repeat(self.intervals);
        writeln!(f, "{:8} └┬{axis}", "")?;
        let labels = self.ticks().map(|(_, label)| format!("{:per_tick$}", label + " "));
        writeln!(f, "{:10}{}", "", String::from_iter(labels).trim_end())?;
        writeln!(f, "{:10}requests a second; ┄ is the goal of {}", "", percent(self.goal))?;
        if rows.iter().any(|row| row.contains(&PARTIAL)) {
            writeln!(f, "{:10}{PARTIAL} is a rough guess, from probes that gave up early", "")?;
        }
        marked().try_for_each(|(curve, mark)| writeln!(f, "{:10}{mark} {}", "", curve.caption()))
    }
}

impl Curve {
    /// The point at `rate`, on the straight line between the probes on either side.
    fn at(&self, rate: f64) -> Option<Point> {
        let after = self.points.iter().position(|point| point.rate >= rate)?;
        let [low, high]: [Point; 2] = [self.points[after.checked_sub(1)?], self.points[after]];
        let part = (rate - low.rate) / (high.rate - low.rate);
        let attainment = low.attainment + part * (high.attainment - low.attainment);
        Some(Point { rate, attainment, ..high })
    }
}
