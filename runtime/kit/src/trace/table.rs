//! Reads the CSV formats, both as they are published and as spreadsheets re-save them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use csv::{ReaderBuilder, StringRecord};
use itertools::Itertools;
use laneway_core::{Request, Tokens};
use serde_json::{Map, Value};

use super::columns::{Column, Columns};
use super::entry::{Entry, MOST_PICTURES};
use super::fields::Fields;
use super::lines::{MOONCAKE_BLOCK, is_json};
use super::number::Numbers;
use super::text::{PREAMBLE, is_fence, is_named, letters};
use super::times::Times;
use super::{Notes, Trace, TraceError, at};

const SEPARATORS: [u8; 4] = *b",;\t|";

/// A CSV text, split at its header line.
pub(super) struct Table<'a> {
    above: &'a str,
    below: &'a str,
    /// The header's line number, counted from 1.
    line: usize,
    separator: u8,
    columns: Columns,
}

impl<'a> Table<'a> {
    pub(super) fn find(text: &'a str) -> Result<Self, TraceError> {
        let (mut start, mut near_miss) = (0, None);
        for (line, header) in (1..).zip(text.split_inclusive('\n')).take(PREAMBLE) {
            let (above, below) = (&text[..start], &text[start + header.len()..]);
            start += header.len();
            for separator in SEPARATORS.into_iter().filter(|_| !is_json(header)) {
                match Columns::of(header.split(char::from(separator))) {
                    Some(Ok(columns)) => {
                        return Ok(Self { above, below, line, separator, columns });
                    }
                    Some(Err(cause)) => _ = near_miss.get_or_insert(at(line)(cause)),
                    None => {}
                }
            }
        }
        Err(near_miss.unwrap_or_else(|| {
            let (columns, json) = (Columns::expected(), "a JSON object, as Mooncake has");
            at(1)(format!("no trace begins here: no line near it has {columns}, or is {json}"))
        }))
    }

    /// Returns the rows in the order of the file, and the line of each.
    pub(super) fn read(&self, notes: &mut Notes) -> Result<(Trace, Vec<usize>), TraceError> {
        self.pass_titles(notes)?;
        // In a comma-separated file, the decimal mark must be a point.
        let mut numbers = if self.separator == b',' { Numbers::PLAIN } else { Numbers::default() };
        let (mut times, Columns { time, prompt, answer, .. }) = (Times::default(), &self.columns);
        // The first pass learns how the file spells numbers and times, and which of the unused
        // columns have anything in them. The second reads the requests.
        let mut filled = BTreeSet::new();
        self.each_row(&mut Notes::default(), |_, row, _| {
            [prompt, answer].iter().for_each(|&&column| numbers.learn(cell(row, column), true));
            if !self.is_untimed(row) {
                times.learn(cell(row, *time), &mut numbers);
            }
            for &column in &self.columns.fields {
                match column.name {
                    "tenant" | "conversation" | "variant" | "name" | "follows" => {}
                    name => numbers.learn(cell(row, column), !name.ends_with("_ms")),
                }
            }
            let is_filled = |at: usize| row.get(at).is_some_and(|it| !it.trim().is_empty());
            filled.extend(self.columns.unused.iter().filter(|(at, _)| is_filled(*at)));
            Ok(())
        })?;
        if !filled.is_empty() {
            let titles = filled.into_iter().map(|(_, title)| title).join(", ");
            notes.add(self.line, format!("these columns are not used: {titles}"));
        }
        if times.lack_seconds() {
            let remark = "the times have no seconds, so they give only the minute of each request";
            notes.add(self.line, remark);
        }

        let (mut entries, mut lines, mut templates) = (Vec::new(), Vec::new(), HashMap::new());
        self.each_row(notes, |line, row, notes| {
            let mut entry = self.entry(row, &times, numbers)?;
            let texts = self.columns.texts.map(|it| it.map_or("", |it| cell(row, it)).to_owned());
            entry.template = templates.entry(texts).or_insert_with_key(template).clone();
            let values = &self.fields(row);
            if !values.is_empty() {
                entry = Fields { values, numbers }.describe(entry)?;
            }
            if entry.images > entry.prompt.0 {
                entry.prompt = Tokens(entry.images);
                notes.add(line, "the prompt is lengthened to a token for each of its pictures");
            }
            entries.push(entry.noted(line, MOONCAKE_BLOCK, notes));
            lines.push(line);
            Ok(())
        })?;
        Ok((Trace::new(self.columns.format, entries, MOONCAKE_BLOCK), lines))
    }

    /// Notes the title lines above the header as skipped. Fails if one of them looks like a
    /// request, which would otherwise be lost.
    fn pass_titles(&self, notes: &mut Notes) -> Result<(), TraceError> {
        for (line, title) in (1..).zip(self.above.lines()) {
            let row = self.reader(title).into_records().flatten().next().unwrap_or_default();
            let numbers = [Numbers::PLAIN, Numbers::default()];
            let is_count = |column| numbers.iter().any(|it| it.count(cell(&row, column)).is_ok());
            if is_count(self.columns.prompt) && is_count(self.columns.answer) {
                let cause = format!("a request stands above the header on line {}", self.line);
                return Err(at(line)(cause));
            } else if letters(title).count() > 0 {
                notes.add(line, "skipped, as it stands above the header");
            }
        }
        Ok(())
    }

    /// Calls `take` with each data row and its line number. Empty rows, repeated headers and
    /// Markdown fences are skipped.
    fn each_row(
        &self,
        notes: &mut Notes,
        mut take: impl FnMut(usize, &StringRecord, &mut Notes) -> Result<(), String>,
    ) -> Result<(), TraceError> {
        let (mut reader, mut row) = (self.reader(self.below), StringRecord::new());
        let (bytes, mut line, mut counted) = (self.below.as_bytes(), self.line + 1, 0);
        while reader.read_record(&mut row).map_err(|error| at(line)(error.to_string()))? {
            // The csv crate reports a row as starting before any empty lines that it skipped, so
            // skip them here to get the right line number.
            let mut start = row.position().map_or(counted, |position| position.byte() as usize);
            start += bytes[start..].iter().take_while(|&&byte| byte == b'\n').count();
            line += bytes[counted..start].iter().filter(|&&byte| byte == b'\n').count();
            counted = start;

            let filled = row.iter().enumerate().filter(|(_, cell)| !cell.trim().is_empty());
            let Some(width) = filled.last().map(|(place, _)| place + 1) else { continue };
            let (prompt, most) = (self.columns.prompt, self.columns.width);
            let swallows =
                |cell: &str| cell.contains('\n') && cell.contains(char::from(self.separator));
            if row.iter().any(swallows) {
                return Err(at(line)("a quote opens a cell that takes in the next line".into()));
            } else if width > most {
                return Err(at(line)(format!("it has {width} cells, and the header has {most}")));
            } else if is_named(cell(&row, prompt), prompt.name) {
                notes.add(line, "skipped, as it repeats the header");
            } else if width > 1 || !is_fence(&row[0]) {
                take(line, &row, notes).map_err(at(line))?;
            }
        }
        Ok(())
    }

    fn entry(&self, row: &StringRecord, times: &Times, numbers: Numbers) -> Result<Entry, String> {
        let Columns { format, time, prompt, answer, images, .. } = self.columns;
        let of = |column: Column| move |cause| format!("{} {cause}", column.name);
        let count = |column| numbers.count(cell(row, column)).map_err(of(column));
        let at = match self.is_untimed(row) {
            true => Duration::ZERO,
            false => times.read(cell(row, time), numbers, format).map_err(of(time))?,
        };
        let mut entry = Entry::new(at, Tokens(count(prompt)?), Tokens(count(answer)?));
        entry.images = images.map_or(Ok(0), count)?;
        match entry.images {
            0..=MOST_PICTURES => Ok(entry),
            images => Err(format!("NumImages is {images}, and the most is {MOST_PICTURES}")),
        }
    }

    /// Whether the row has no time and needs none, because it follows another.
    fn is_untimed(&self, row: &StringRecord) -> bool {
        let follows = |&column: &Column| column.name == "follows" && !cell(row, column).is_empty();
        cell(row, self.columns.time).is_empty() && self.columns.fields.iter().any(follows)
    }

    /// The row's optional fields, such as `tenant` and `priority`, that are not empty.
    fn fields(&self, row: &StringRecord) -> Map<String, Value> {
        let cells = self.columns.fields.iter().map(|&column| (column.name, cell(row, column)));
        let filled = cells.filter(|(_, cell)| !cell.is_empty());
        filled.map(|(name, cell)| (name.into(), cell.into())).collect()
    }

    fn reader<'b>(&self, text: &'b str) -> csv::Reader<&'b [u8]> {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(self.separator).has_headers(false).flexible(true);
        builder.from_reader(text.as_bytes())
    }
}

/// The row's cell in `column`, without spaces and quotes around it. The csv crate keeps the quotes
/// if a space comes before them.
fn cell(row: &StringRecord, column: Column) -> &str {
    row.get(column.at).unwrap_or_default().trim().trim_matches('"').trim()
}

/// The request fields for a BurstGPT row: the session becomes the conversation, and the model and
/// log type become labels.
fn template([session, model, log_type]: &[String; 3]) -> Option<Arc<Request>> {
    let mut request = Request::default();
    request.conversation = (!session.is_empty()).then(|| session[..].into());
    let labels = [("model", model), ("log_type", log_type)];
    let labels = labels.into_iter().filter(|(_, value)| !value.is_empty());
    request.labels.extend(labels.map(|(name, value)| (name.into(), value[..].into())));
    (request != Request::default()).then(|| Arc::new(request))
}
