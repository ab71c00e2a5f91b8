//! The `Store` contract, on both stores.

mod damage;
mod full_disk;

use std::collections::BTreeMap;

use as_store::{Batch, DiskStore, Error, MemoryStore, Store};
use bytes::Bytes;

/// A value that does not compress, and differs with `seed`.
fn noise(seed: usize, length: usize) -> Bytes {
    let mut state = seed as u64;
    let next = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 56) as u8
    };
    std::iter::repeat_with(next).take(length).collect()
}

fn put(key: impl Into<Bytes>, value: impl Into<Bytes>) -> Batch {
    Batch { changes: vec![(key.into(), Some(value.into()))] }
}

fn contents(store: &dyn Store) -> Result<BTreeMap<Bytes, Bytes>, Error> {
    store.scan(b"").collect()
}

fn batch(changes: &[(&'static str, Option<&'static str>)]) -> Batch {
    Batch { changes: changes.iter().map(|&(key, value)| (key.into(), value.map(Into::into))).collect() }
}

fn keys(store: &dyn Store, prefix: &str) -> Vec<String> {
    store.scan(prefix.as_bytes()).map(|pair| String::from_utf8(pair.unwrap().0.into()).unwrap()).collect()
}

#[tokio::test]
async fn commits_show_at_once_and_scan_in_order() {
    let dir = tempfile::tempdir().unwrap();
    for store in [&MemoryStore::default() as &dyn Store, &DiskStore::open(dir.path()).unwrap()] {
        drop(store.commit(batch(&[
            ("a/2", Some("x")),
            ("a/1", Some("old")),
            ("a/1", Some("new")),
            ("a/3", Some("x")),
            ("b", Some("x")),
        ])));
        drop(store.commit(batch(&[("a/3", None)])));
        assert_eq!((store.get(b"a/1"), store.get(b"a/3")), (Ok(Some("new".into())), Ok(None)));
        store.commit(Batch::default()).await.unwrap();
        assert_eq!(keys(store, "a/"), ["a/1", "a/2"]);
    }
}

#[test]
fn a_read_never_sees_an_older_value_while_flushes_overlap() {
    let dir = tempfile::tempdir().unwrap();
    let store = DiskStore::open(dir.path()).unwrap();
    for number in 0..20_000 {
        drop(store.commit(Batch { changes: vec![("key".into(), Some(number.to_string().into()))] }));
        assert_eq!(store.get(b"key"), Ok(Some(number.to_string().into())));
    }
}

#[test]
fn a_disk_store_is_exclusive_and_reopens_whole() {
    let dir = tempfile::tempdir().unwrap();
    let store = DiskStore::open(dir.path()).unwrap();
    drop(store.commit(batch(&[("kept", Some("1"))])));
    assert_eq!(DiskStore::open(dir.path()).err(), Some(Error::Locked));
    drop(store);
    assert_eq!(keys(&DiskStore::open(dir.path()).unwrap(), ""), ["kept"]);
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("FORMAT"), "agentspaces-store 2\n").unwrap();
    assert_eq!(DiskStore::open(dir.path()).err(), Some(Error::Format("agentspaces-store 2".into())));
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);
}
