//! The second copy of the vital keys.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use bytes::{Buf, Bytes};

use super::Changes;
use super::files::{self, VITAL_COPY};
use crate::VITAL;

/// On disk: `flushes`, each key and value after its length, then a checksum; numbers are 64 bits, little-endian.
pub(super) struct Vital {
    /// The engine had made this many flushes when the copy was saved.
    pub(super) flushes: u64,
    pub(super) pairs: BTreeMap<Bytes, Bytes>,
}

impl Vital {
    /// `None` if the file is missing or damaged.
    pub(super) fn load(dir: &Path) -> io::Result<Option<Self>> {
        Ok(files::unseal(&files::read(&dir.join(VITAL_COPY))?).and_then(Self::decode))
    }

    /// Saves the vital ones among `changes`, if there are any.
    pub(super) fn update(&mut self, dir: &Path, changes: &Changes, flushes: u64) -> io::Result<()> {
        let from_prefix = changes.range(Bytes::from_static(VITAL.as_bytes())..);
        let mut vital = from_prefix.take_while(|(key, _)| key.starts_with(VITAL.as_bytes())).peekable();
        if vital.peek().is_none() {
            return Ok(());
        }
        for (key, value) in vital {
            match value {
                Some(value) => self.pairs.insert(key.clone(), value.clone()),
                None => self.pairs.remove(key),
            };
        }
        self.flushes = flushes;
        self.save(dir)
    }

    pub(super) fn save(&self, dir: &Path) -> io::Result<()> {
        let mut bytes = self.flushes.to_le_bytes().to_vec();
        for field in self.pairs.iter().flat_map(|(key, value)| [key, value]) {
            bytes.extend((field.len() as u64).to_le_bytes());
            bytes.extend(field);
        }
        files::replace(dir, VITAL_COPY, &files::seal(bytes))
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        let field = |bytes: &mut &[u8]| {
            let length = usize::try_from(bytes.try_get_u64_le().ok()?).ok()?;
            bytes.split_off(..length).map(Bytes::copy_from_slice)
        };
        let mut vital = Self { flushes: bytes.try_get_u64_le().ok()?, pairs: BTreeMap::new() };
        while !bytes.is_empty() {
            let key = field(&mut bytes).filter(|key| key.starts_with(VITAL.as_bytes()))?;
            vital.pairs.insert(key, field(&mut bytes)?);
        }
        Some(vital)
    }
}
