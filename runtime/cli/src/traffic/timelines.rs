//! The output files of `--timeline`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use laneway_testkit::timeline::{self, Timeline};

use crate::output;

/// A timeline's file. Its extension decides the format.
#[derive(Clone)]
pub enum TimelineFile {
    Svg(PathBuf),
    Perfetto(PathBuf),
}

impl TimelineFile {
    pub fn parse(path: &str) -> Result<Self, &'static str> {
        let ending = Path::new(path).extension().unwrap_or_default().to_ascii_lowercase();
        match ending.to_str() {
            Some("svg") => Ok(Self::Svg(path.into())),
            Some("json" | "trace" | "pftrace" | "perfetto" | "perfetto-trace") => {
                Ok(Self::Perfetto(path.into()))
            }
            _ => Err("it must end in .svg for a picture, or in .json for Perfetto"),
        }
    }

    pub fn path(&self) -> &Path {
        let (Self::Svg(path) | Self::Perfetto(path)) = self;
        path
    }

    pub fn write(&self, timelines: &[Timeline]) -> Result<()> {
        output::replace(self.path(), |file| match self {
            Self::Svg(_) => timeline::svg(timelines, file),
            Self::Perfetto(_) => timeline::perfetto(timelines, file),
        })
    }
}
