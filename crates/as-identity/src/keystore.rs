//! A directory that keeps a peer's identity across restarts: `peer.key` (PKCS#8) and `peer.pub` (raw).

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rand::CryptoRng;

use crate::Identity;

/// Why a keystore cannot be used. Its files are left as they were.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The files do not make one key pair.
    #[error("keystore {} is damaged: {problem}; restore it from a backup, or start in a new home", .path.display())]
    Damaged {
        /// The keystore.
        path: PathBuf,
        /// What is wrong.
        problem: &'static str,
    },
    /// The files cannot be read or written.
    #[error("cannot use keystore {}: {cause}", .path.display())]
    Io {
        /// The keystore.
        path: PathBuf,
        /// What failed.
        cause: io::Error,
    },
}

/// Loads the identity in `dir`, or makes one if there is no such directory.
///
/// A new keystore appears whole or not at all, so an interrupted first start cannot damage it.
pub fn open(dir: &Path, rng: &mut impl CryptoRng) -> Result<Identity, Error> {
    let failed = |cause| Error::Io { path: dir.into(), cause };
    let damaged = |problem| Error::Damaged { path: dir.into(), problem };
    let read = |name| match fs::read(dir.join(name)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(failed),
    };
    match (read("peer.key")?, read("peer.pub")?) {
        (None, None) => create(dir, Identity::generate(rng)).map_err(failed),
        (None, Some(_)) => Err(damaged("peer.key is missing")),
        (Some(_), None) => Err(damaged("peer.pub is missing")),
        (Some(secret), Some(public)) => {
            let identity = Identity::from_pkcs8(&secret).ok_or_else(|| damaged("peer.key is not an Ed25519 key"))?;
            if public == identity.public_key() {
                // A copy from a backup may have come with looser permissions. On a read-only mount they must stay.
                #[cfg(unix)]
                let _ = fs::set_permissions(dir.join("peer.key"), std::os::unix::fs::PermissionsExt::from_mode(0o600));
                Ok(identity)
            } else {
                Err(damaged("peer.pub does not match peer.key"))
            }
        }
    }
}

fn create(dir: &Path, identity: Identity) -> io::Result<Identity> {
    let draft = std::path::absolute(dir)?.with_added_extension("new");
    fs::create_dir_all(&draft)?;
    for (name, bytes) in [("peer.key", &identity.to_pkcs8()[..]), ("peer.pub", identity.public_key())] {
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = options.write(true).create(true).truncate(true).open(draft.join(name))?;
        file.write_all(bytes)?;
        file.sync_all()?;
    }
    File::open(&draft)?.sync_all()?;
    fs::rename(&draft, dir)?;
    draft.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())?;
    Ok(identity)
}
