//! The names in a store's directory, and careful ways to handle files.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use crate::Error;

pub(super) const FORMAT: &str = "FORMAT";
pub(super) const ENGINE: &str = "fjall";
pub(super) const VITAL_COPY: &str = "vital";
pub(super) const FLUSHED: &str = "flushed";
/// The former engine, while a new one is built; empty for a new store. As long as it exists, `ENGINE` is unfinished.
pub(super) const REBUILDING: &str = "rebuilding";
/// In an engine's directory: asks for a repair, and says why.
pub(super) const MARKER: &str = "DAMAGED";

const PROBE_MARGIN_BYTES: usize = 1 << 20;

/// Sole use of a directory. The engine's own lock lapses while it is reopened or rebuilt.
pub(super) struct Lock(File);

impl Lock {
    /// Makes the directory if need be, and gives a holder that is just closing a moment to finish.
    pub(super) fn take(dir: &Path) -> Result<Self, Error> {
        fs::create_dir_all(dir)?;
        let file = File::open(dir)?;
        for _ in 0..4 {
            match file.try_lock() {
                Ok(()) => return Ok(Self(file)),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(70)),
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
        Err(Error::Locked)
    }
}

/// Closing is not enough: a child process that is starting shares the descriptor.
impl Drop for Lock {
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

/// A file's bytes. A missing file has none.
pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        read => read,
    }
}

/// What a directory holds, in no order. A missing directory holds nothing.
pub(super) fn list(dir: &Path) -> io::Result<Vec<PathBuf>> {
    match dir.read_dir() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}

/// Replaces a file atomically and durably.
pub(super) fn replace(dir: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    let draft = dir.join(name).with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, dir.join(name))?;
    sync(dir)
}

/// Moves `from` to the first free `damaged-<n>-<name>`, and returns the end of a note that says so.
pub(super) fn set_aside(dir: &Path, from: &str, name: &str) -> io::Result<String> {
    if !dir.join(from).try_exists()? {
        return Ok(String::new());
    }
    let aside = (1..=u32::MAX).map(|n| dir.join(format!("damaged-{n}-{name}"))).find(|path| !path.exists());
    let aside = aside.ok_or(ErrorKind::AlreadyExists)?;
    fs::rename(dir.join(from), &aside)?;
    sync(dir)?;
    Ok(format!(" (set aside as {})", aside.display()))
}

pub(super) fn sync(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}

/// Checks that the disk takes `bytes` and some more.
pub(super) fn probe(dir: &Path, bytes: usize) -> io::Result<()> {
    let path = dir.join("probe");
    let mut file = File::create(&path)?;
    fs::remove_file(path)?;
    io::copy(&mut io::repeat(1).take((bytes + PROBE_MARGIN_BYTES) as u64), &mut file)?;
    file.sync_data()
}

/// Appends a checksum.
pub(super) fn seal(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    bytes
}

pub(super) fn unseal(sealed: &[u8]) -> Option<&[u8]> {
    let (bytes, checksum) = sealed.split_last_chunk()?;
    (xxh3_64(bytes).to_le_bytes() == *checksum).then_some(bytes)
}

/// The little-endian number that `bytes` start with.
pub(super) fn number(bytes: &[u8]) -> Option<u64> {
    bytes.first_chunk().copied().map(u64::from_le_bytes)
}
