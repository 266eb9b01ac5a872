//! Writes results to standard output, and to files that are replaced atomically.
//!
//! Ctrl-C keeps its default effect and ends the process at once, even during a step that takes
//! minutes. So output must never be left in a state that needs cleaning up.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
#[cfg(unix)]
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

/// Prints `report`, and returns `verdict`. A failed verdict takes precedence over a failure to
/// print, so that a closed pipe can't hide it.
pub fn conclude(report: impl Display, verdict: Result<()>) -> Result<()> {
    let printed = write!(io::stdout(), "{report}");
    verdict.and(printed.map_err(Into::into))
}

/// Fails early if `path` is a folder, or is in a folder that doesn't exist.
pub fn check_path(path: &Path) -> Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    ensure!(folder.is_none_or(Path::is_dir), "{}: there is no such folder", unwritten(path));
    ensure!(!path.is_dir(), "{}: it is a folder", unwritten(path));
    Ok(())
}

/// Fails if writing `path` would overwrite the file `input`.
pub fn check_spares(path: &Path, input: &Path) -> Result<()> {
    for path in [path, &partial(path)] {
        let is_input = path.canonicalize().is_ok_and(|it| input.canonicalize().ok() == Some(it));
        ensure!(!is_input, "{} is an input, and would be overwritten", path.display());
    }
    Ok(())
}

/// Where the file at `path` is written until it is whole.
fn partial(path: &Path) -> PathBuf {
    path.with_added_extension("partial")
}

/// A line of JSON: the object if there is one, and otherwise a list of them.
pub fn one_or_list(objects: &[impl Serialize]) -> serde_json::Result<String> {
    let text = match objects {
        [one] => serde_json::to_string(one),
        several => serde_json::to_string(several),
    };
    Ok(text? + "\n")
}

/// Calls `fill` to write a temporary file, and then renames it to `path`. A file that is replaced
/// keeps its permissions.
pub fn replace(path: &Path, fill: impl FnOnce(File) -> io::Result<()>) -> Result<()> {
    // Opening standard output anew would truncate a file that it was redirected to.
    #[cfg(unix)]
    if path == Path::new("-") || path == Path::new("/dev/stdout") {
        let stdout = io::stdout().as_fd().try_clone_to_owned();
        return stdout.and_then(|it| fill(it.into())).with_context(|| unwritten(path));
    }
    // Write directly to a symbolic link, a pipe or a device, which renaming would replace.
    if path.symlink_metadata().is_ok_and(|it| !it.is_file()) {
        return File::create(path).and_then(fill).with_context(|| unwritten(path));
    }
    let partial = partial(path);
    let like_the_old = |file: File| match path.metadata() {
        Ok(old) => file.set_permissions(old.permissions()).map(|()| file),
        Err(_) => Ok(file),
    };
    let written = File::create(&partial)
        .and_then(like_the_old)
        .and_then(fill)
        .and_then(|()| fs::rename(&partial, path));
    written.inspect_err(|_| drop(fs::remove_file(&partial))).with_context(|| unwritten(path))
}

/// The start of an error message about failing to write `path`.
pub fn unwritten(path: &Path) -> String {
    format!("can't write {}", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(unix)]
    fn a_private_file_stays_private_and_an_input_is_never_the_partial_file() {
        use std::os::unix::fs::PermissionsExt;
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("lines.csv");
        File::create(&path).unwrap().set_permissions(fs::Permissions::from_mode(0o600)).unwrap();
        replace(&path, |mut file| file.write_all(b"new")).unwrap();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);

        fs::write(partial(&path), "a trace").unwrap();
        assert!(check_spares(&path, &partial(&path)).is_err());
    }

    #[test]
    fn the_old_file_stays_until_the_new_one_is_whole() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("mine.toml");
        fs::write(&path, "old").unwrap();
        let fails_halfway = |mut file: File| {
            file.write_all(b"ne")?;
            assert_eq!(fs::read(&path)?, b"old");
            Err(io::ErrorKind::StorageFull.into())
        };
        assert!(replace(&path, fails_halfway).unwrap_err().to_string().contains("mine.toml"));
        assert_eq!(
            (fs::read(&path).unwrap(), fs::read_dir(&folder).unwrap().count()),
            (b"old".into(), 1)
        );

        replace(&path, |mut file| file.write_all(b"new")).unwrap();
        assert_eq!(
            (fs::read(&path).unwrap(), fs::read_dir(&folder).unwrap().count()),
            (b"new".into(), 1)
        );
    }
}
