//! The output files of `--timeline`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use laneway_testkit::timeline::{self, Timeline};

use crate::output;

/// A timeline's file. Its extension decides the format.
#[derive(Clone)]
pub struct TimelineFile {
    pub path: PathBuf,
    is_svg: bool,
}

impl TimelineFile {
    pub fn parse(path: &str) -> Result<Self, &'static str> {
        let ending = Path::new(path).extension().unwrap_or_default().to_ascii_lowercase();
        let is_svg = match ending.to_str() {
            Some("svg") => true,
            Some("json" | "trace" | "pftrace" | "perfetto" | "perfetto-trace") => false,
            _ => return Err("it must end in .svg for a picture, or in .json for Perfetto"),
        };
        Ok(Self { path: path.into(), is_svg })
    }

    pub fn write(&self, timelines: &[Timeline]) -> Result<()> {
        let draw = if self.is_svg { timeline::svg } else { timeline::perfetto };
        output::replace(&self.path, |file| draw(timelines, file))
    }
}
