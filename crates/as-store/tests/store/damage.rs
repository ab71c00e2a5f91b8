//! Stores whose files are really corrupted.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use as_store::{Batch, DiskStore, Error, Store};
use bytes::Bytes;
use tempfile::TempDir;

use crate::{batch, contents, noise, put};

const JOURNAL: &str = "fjall/0.jnl";
const TABLE: &str = "fjall/keyspaces/1/tables/0";

/// A closed store's files and pairs.
struct Sample {
    files: BTreeMap<PathBuf, Vec<u8>>,
    pairs: BTreeMap<Bytes, Bytes>,
}

impl Sample {
    /// Has 200 rows in a table, and 20 more in the journal alone.
    async fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let store = DiskStore::open(dir.path()).unwrap();
        let row = |number| (format!("row/{number:03}").into(), Some(noise(number, 1000)));
        store.commit(batch(&[("vital/kept", Some("old")), ("vital/gone", Some("x"))])).await.unwrap();
        store.commit(Batch { changes: (0..200).map(row).collect() }).await.unwrap();
        fill_table(&store, dir.path()).await;
        store.commit(batch(&[("vital/kept", Some("new")), ("vital/gone", None), ("filler", None)])).await.unwrap();
        for number in 200..220 {
            store.commit(Batch { changes: vec![row(number)] }).await.unwrap();
        }
        let pairs = contents(&store).unwrap();
        drop(store);
        // Reopening trims the journal's preallocated end. It may also move the table, which leaves a stale manifest.
        drop(DiskStore::open(dir.path()).unwrap());
        if dir.path().join("fjall/keyspaces/1/v2").exists() {
            _ = fs::remove_file(dir.path().join("fjall/keyspaces/1/v1"));
        }
        let read = |path: PathBuf| (path.strip_prefix(&dir).unwrap().into(), fs::read(&path).unwrap());
        Self { files: walk(dir.path()).into_iter().map(read).collect(), pairs }
    }

    fn copy(&self) -> TempDir {
        let dir = tempfile::tempdir().unwrap();
        for (name, bytes) in &self.files {
            fs::create_dir_all(dir.path().join(name).parent().unwrap()).unwrap();
            fs::write(dir.path().join(name), bytes).unwrap();
        }
        dir
    }

    /// Opens as a peer does, checks what must hold after any damage, and returns the note and how many pairs are lost.
    async fn recover(&self, dir: &Path) -> (Option<String>, usize) {
        let mut store = DiskStore::open(dir).unwrap();
        if let Err(error) = contents(&store) {
            assert!(matches!(error, Error::Damaged(_)), "{error}");
            drop(store);
            store = DiskStore::open(dir).unwrap();
        }
        let (note, found) = (store.repair_note().map(String::from), contents(&store).unwrap());
        assert_eq!((store.get(b"vital/kept"), store.get(b"vital/gone")), (Ok(Some("new".into())), Ok(None)));
        assert!(found.iter().all(|(key, value)| key == "filler" || self.pairs.get(key) == Some(value)));
        let lost = self.pairs.keys().filter(|key| !found.contains_key(*key)).count();
        assert!(lost == 0 || note.is_some(), "a loss went unnoticed");

        store.commit(put("row/000", "refilled")).await.unwrap();
        drop(store);
        let store = DiskStore::open(dir).unwrap();
        assert_eq!((store.repair_note(), store.get(b"row/000")), (None, Ok(Some("refilled".into()))));
        (note, lost)
    }
}

/// Overflows the memtable, and waits for the table to be begun. The engine finishes it before it closes.
async fn fill_table(store: &DiskStore, dir: &Path) {
    store.commit(put("filler", vec![0; 17 << 20])).await.unwrap();
    while !dir.join(TABLE).exists() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

fn walk(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| walk(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// Flips a bit of one row in the table.
fn spoil_row(dir: &Path) {
    edit(&dir.join(TABLE), |bytes| {
        let value = noise(100, 1000);
        let at = bytes.windows(value.len()).position(|it| *it == value).unwrap();
        bytes[at] ^= 1;
    });
}

/// Flips a bit `offset` bytes after the last place where `text` is.
fn flip(path: &Path, text: &str, offset: isize) {
    edit(path, |bytes| {
        let at = bytes.windows(text.len()).rposition(|it| it == text.as_bytes()).unwrap();
        bytes[at.strict_add_signed(offset)] ^= 0x40;
    });
}

#[tokio::test]
async fn any_one_file_may_be_flipped_garbled_zeroed_cut_or_deleted() {
    let sample = Sample::new().await;
    for (name, bytes) in sample.files.iter().filter(|(_, bytes)| !bytes.is_empty()) {
        let (length, mut flipped) = (bytes.len(), bytes.clone());
        flipped[length / 2] ^= 0x40;
        let forms = [flipped, noise(1, length).into(), vec![0; length], bytes[..length / 2].into(), vec![]];
        for (way, form) in forms.into_iter().map(Some).chain([None]).enumerate() {
            println!("{} in way {way}", name.display());
            let dir = sample.copy();
            let path = dir.path().join(name);
            form.map_or_else(|| fs::remove_file(&path), |form| fs::write(&path, form)).unwrap();
            let (note, lost) = sample.recover(dir.path()).await;
            assert_eq!(note.is_none(), name == "flushed", "{note:?}");
            assert!(lost == 0 || name == JOURNAL && lost <= 20, "lost {lost}");
        }
    }
}

#[tokio::test]
async fn the_vital_keys_outlive_the_whole_engine() {
    let sample = Sample::new().await;
    let dir = sample.copy();
    fs::remove_dir_all(dir.path().join("fjall")).unwrap();
    assert_eq!(sample.recover(dir.path()).await.1, 220);

    let dir = sample.copy();
    walk(&dir.path().join("fjall")).iter().for_each(|path| fs::write(path, "garbage").unwrap());
    let (note, lost) = sample.recover(dir.path()).await;
    let aside = dir.path().join("damaged-1-fjall");
    assert!(note.unwrap().contains(aside.to_str().unwrap()));
    assert_eq!((lost, fs::read(aside.join("0.jnl")).unwrap()), (220, b"garbage".into()));
}

#[tokio::test]
async fn a_read_that_meets_damage_has_the_next_open_salvage_the_rest() {
    let mut sample = Sample::new().await;
    // As if the journal that fed the table had been retired.
    sample.files.get_mut(Path::new(JOURNAL)).unwrap().clear();
    sample.files.retain(|name, _| name != "flushed" && name != "vital");
    let dir = sample.copy();
    let store = DiskStore::open(dir.path()).unwrap();
    let before = contents(&store).unwrap().len();
    drop(store);

    spoil_row(dir.path());
    let store = DiskStore::open(dir.path()).unwrap();
    let is_damaged =
        |number: &usize| matches!(store.get(format!("row/{number:03}").as_bytes()), Err(Error::Damaged(_)));
    let unreadable = (0..200).filter(is_damaged).count();
    assert!((1..20).contains(&unreadable), "{unreadable} rows are unreadable");
    drop(store);
    let store = DiskStore::open(dir.path()).unwrap();
    assert!(store.repair_note().unwrap().starts_with("a table fails its checksum"));
    assert_eq!(contents(&store).unwrap().len(), before - unreadable);
}

#[tokio::test]
async fn a_table_that_claims_billions_of_sections_is_salvaged() {
    let sample = Sample::new().await;
    let dir = sample.copy();
    flip(&dir.path().join(TABLE), "TOC!", 7);
    assert!(matches!(sample.recover(dir.path()).await, (Some(_), 0)));
}

#[tokio::test]
async fn damage_in_the_middle_of_the_journal_is_noticed() {
    let sample = Sample::new().await;
    // A bad value costs its batch. At a bad tag the engine silently cuts off the rest.
    for (key, offset, lost) in [("row/210", 100, 1), ("row/219", 100, 1), ("row/210", -21, 10)] {
        let dir = sample.copy();
        flip(&dir.path().join(JOURNAL), key, offset);
        assert_eq!(sample.recover(dir.path()).await.1, lost);
    }
}

#[tokio::test]
async fn a_torn_last_batch_is_not_damage() {
    let sample = Sample::new().await;
    let tears: [fn(&mut Vec<u8>, usize); 3] = [
        |bytes, end| bytes.truncate(end - 500),
        |bytes, end| bytes[end - 500..].fill(0),
        |bytes, end| bytes[end - 700..end - 200].fill(0),
    ];
    for tear in tears {
        let dir = sample.copy();
        DiskStore::open(dir.path()).unwrap().commit(put("torn", noise(0, 1000))).await.unwrap();
        fs::write(dir.path().join("flushed"), &sample.files[Path::new("flushed")]).unwrap();
        edit(&dir.path().join(JOURNAL), |bytes| tear(bytes, bytes.len()));
        assert_eq!(sample.recover(dir.path()).await, (None, 0));
    }
}

#[tokio::test]
async fn a_copy_of_the_vital_keys_that_a_crash_left_behind_catches_up() {
    let dir = tempfile::tempdir().unwrap();
    let store = DiskStore::open(dir.path()).unwrap();
    let before = fs::read(dir.path().join("vital")).unwrap();
    store.commit(put("vital/key", "x")).await.unwrap();
    drop(store);
    fs::write(dir.path().join("vital"), before).unwrap();
    assert_eq!(DiskStore::open(dir.path()).unwrap().repair_note(), None);
    fs::remove_dir_all(dir.path().join("fjall")).unwrap();
    assert_eq!(DiskStore::open(dir.path()).unwrap().get(b"vital/key"), Ok(Some("x".into())));
}

#[tokio::test]
async fn damage_that_a_merge_meets_is_not_taken_for_a_full_disk() {
    let dir = Sample::new().await.copy();
    spoil_row(dir.path());
    let store = DiskStore::open(dir.path()).unwrap();
    let filler = Bytes::from(vec![0; 17 << 20]);
    while store.commit(put("filler", filler.clone())).await.is_ok() {}
    assert!(matches!(store.fault(), Some(Error::Damaged(_))), "{:?}", store.fault());
    drop(store);
    assert!(DiskStore::open(dir.path()).unwrap().repair_note().is_some());
}
