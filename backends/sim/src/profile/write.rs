//! Writes a profile as TOML.

use std::fmt::{self, Formatter, Write};

use super::Profile;
use super::costs::Seconds;
use super::file::{Beside, Device, Experts, LanesName, Rates};

/// Writes each field as a line of `key = value`.
macro_rules! keys {
    ($f:ident, $table:ident: $($key:ident),+) => {
        $(writeln!($f, "{} = {:?}", stringify!($key), $table.$key)?;)+
    };
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let file = &self.0;
        keys!(f, file: version);
        f.write_str("about = \"")?;
        for letter in file.about.chars() {
            match letter {
                '"' | '\\' => write!(f, "\\{letter}")?,
                _ if letter.is_control() => write!(f, "\\u{:04x}", u32::from(letter))?,
                _ => f.write_char(letter)?,
            }
        }
        f.write_str("\"\n")?;
        device(f, &file.device)?;
        seconds(f, &file.seconds)?;

        let (beside, rates) = (file.beside, file.bytes_per_second);
        if beside != Beside::default() {
            writeln!(f, "\n[beside]")?;
            keys!(f, beside: read, decode);
        }
        if rates != Rates::default() {
            writeln!(
                f,
                "\n[bytes_per_second]\nlink = {:e}\npinning = {:e}",
                rates.link, rates.pinning
            )?;
        }
        if let Some(encoder) = file.encoder {
            writeln!(f, "\n[encoder]")?;
            keys!(f, encoder: rows, tile, parts, cost, carries, cached_tiles);
        }
        file.experts.as_ref().map_or(Ok(()), |it| experts(f, it))
    }
}

fn device(f: &mut Formatter<'_>, device: &Device) -> fmt::Result {
    let lanes = if device.lanes == LanesName::Shared { "shared" } else { "parallel" };
    writeln!(f, "\n[device]\nlanes = \"{lanes}\"")?;
    keys!(f, device: layers, batch_groups, slots, context, pool, page_size, max_rows, carries);
    keys!(f, device: long_carry, vocabulary, shared_pages, whole_pictures);
    device.picture_row.map_or(Ok(()), |row| writeln!(f, "picture_row = {row}"))
}

fn seconds(f: &mut Formatter<'_>, seconds: &Seconds) -> fmt::Result {
    writeln!(f, "\n[seconds]")?;
    for (key, value) in seconds.terms().into_iter().filter(|&(_, value)| value > 0.0) {
        writeln!(f, "{key} = {value:e}")?;
    }
    for (key, curve) in seconds.curves().into_iter().filter(|(_, curve)| !curve.0.is_empty()) {
        let points = curve.0.iter().map(|(count, value)| format!("[{count}, {value:e}]"));
        writeln!(f, "{key} = [{}]", points.collect::<Vec<_>>().join(", "))?;
    }
    Ok(())
}

fn experts(f: &mut Formatter<'_>, experts: &Experts) -> fmt::Result {
    writeln!(f, "\n[experts]")?;
    keys!(f, experts: per_layer, per_row, size, resident, ring, stream_all_from, overlap, skew);
    experts.buffers_per_row.map_or(Ok(()), |size| writeln!(f, "buffers_per_row = {size}"))
}
