//! A disk that refuses writes. A limit on file size binds a whole process, so each test runs itself in a child.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use as_store::{Batch, DiskStore, Error, Store};
use rustix::process::{Resource, Rlimit, Signal, getpid, getrlimit, kill_process, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::{contents, noise, put};

const DIR_VARIABLE: &str = "AS_STORE_TEST_DIR";

/// Runs `scenario` in a child that is then killed with the store open, and returns the directory it leaves.
async fn until_killed(scenario: impl AsyncFnOnce(&Path) -> DiskStore) -> tempfile::TempDir {
    if let Some(dir) = std::env::var_os(DIR_VARIABLE).map(PathBuf::from) {
        let _handled = signal(SignalKind::from_raw(Signal::XFSZ.as_raw())).unwrap();
        let _store = scenario(&dir).await;
        kill_process(getpid(), Signal::KILL).unwrap();
        std::future::pending::<()>().await;
    }
    let dir = tempfile::tempdir().unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", std::thread::current().name().unwrap()]).env(DIR_VARIABLE, dir.path());
    let output = child.output().unwrap();
    let signal = std::os::unix::process::ExitStatusExt::signal(&output.status);
    assert_eq!(signal, Some(Signal::KILL.as_raw()), "{}", String::from_utf8_lossy(&output.stdout));
    dir
}

fn limit_files(bytes: Option<u64>) {
    let maximum = getrlimit(Resource::Fsize).maximum;
    setrlimit(Resource::Fsize, Rlimit { current: bytes.or(maximum), maximum }).unwrap();
}

async fn free_space(store: &DiskStore) {
    limit_files(None);
    while store.fault().is_some() {
        assert_eq!(store.get(b"first"), Ok(Some("flushed".into())));
        tokio::time::sleep(Duration::from_micros(100)).await;
    }
}

fn too_large() -> Error {
    Error::Unwritable(std::io::Error::from(rustix::io::Errno::FBIG).to_string())
}

#[tokio::test]
async fn a_full_disk_refuses_writes_loses_nothing_and_recovers() {
    let dir = until_killed(async |dir| {
        let store = DiskStore::open(dir).unwrap();
        store.commit(put("first", "flushed")).await.unwrap();
        // The first tear is in a preallocated journal, the second in one that is appended to.
        for round in 0..2 {
            limit_files(Some(50_000 + 100_000 * round as u64));
            assert_eq!(store.commit(put(format!("torn/{round}"), noise(round, 100_000))).await, Err(too_large()));
            assert_eq!(store.commit(put("vital/later", round.to_string())).await, Err(too_large()));
            assert_eq!(store.commit(Batch::default()).await, Err(too_large()));
            assert_eq!(store.fault(), Some(too_large()));
            assert_eq!(store.get(format!("torn/{round}").as_bytes()), Ok(Some(noise(round, 100_000))));
            assert_eq!(DiskStore::open(dir).err(), Some(Error::Locked));
            free_space(&store).await;
            store.commit(put(format!("after/{round}"), "flushed")).await.unwrap();
        }
        store
    })
    .await;
    let store = DiskStore::open(dir.path()).unwrap();
    assert_eq!((store.repair_note(), contents(&store).unwrap().len()), (None, 6));
    assert_eq!(store.get(b"torn/1"), Ok(Some(noise(1, 100_000))));
    assert_eq!(store.get(b"vital/later"), Ok(Some("1".into())));
}

#[tokio::test]
async fn a_failure_in_the_background_gives_its_reason_and_passes() {
    let dir = until_killed(async |dir| {
        let store = DiskStore::open(dir).unwrap();
        store.commit(put("first", "flushed")).await.unwrap();
        // A file where the tables belong stops the engine's worker and leaves the journal alone.
        let obstacle = dir.join("fjall/keyspaces/1/tables");
        std::fs::remove_dir(&obstacle).unwrap();
        std::fs::write(&obstacle, "").unwrap();
        store.commit(put("large", noise(0, 17 << 20))).await.unwrap();
        while store.commit(put("small", "kept")).await.is_ok() {}
        let reason = std::io::Error::from(rustix::io::Errno::NOTDIR).to_string();
        assert_eq!(store.fault(), Some(Error::Unwritable(reason)));
        std::fs::remove_file(&obstacle).unwrap();
        free_space(&store).await;
        store.commit(put("after", "flushed")).await.unwrap();
        store
    })
    .await;
    let store = DiskStore::open(dir.path()).unwrap();
    assert_eq!((store.repair_note(), contents(&store).unwrap().len()), (None, 4));
}

#[tokio::test]
async fn a_store_on_a_full_disk_closes_and_opens_and_is_not_taken_for_damaged() {
    until_killed(async |dir| {
        for limit in [0, 1000] {
            limit_files(Some(limit));
            assert_eq!(DiskStore::open(dir).err(), Some(too_large()));
        }
        limit_files(None);
        let mut store = DiskStore::open(dir).unwrap();
        store.commit(put("first", "flushed")).await.unwrap();
        limit_files(Some(0));
        for _ in 0..2 {
            assert_eq!(store.repair_note(), None);
            assert_eq!(store.commit(put("refused", "x")).await, Err(too_large()));
            drop(store);
            store = DiskStore::open(dir).unwrap();
            assert_eq!(store.get(b"first"), Ok(Some("flushed".into())));
        }
        store
    })
    .await;
}

#[tokio::test]
async fn a_repair_that_is_cut_short_is_finished_by_the_next_open() {
    let dir = until_killed(async |dir| {
        let store = DiskStore::open(dir).unwrap();
        store.commit(put("first", "flushed")).await.unwrap();
        std::fs::write(dir.join("fjall/version"), "garbage").unwrap();
        drop(store);
        limit_files(Some(1000));
        assert_eq!(DiskStore::open(dir).err(), Some(too_large()));
        limit_files(None);
        DiskStore::open(&dir.join("unrelated")).unwrap()
    })
    .await;
    let store = DiskStore::open(dir.path()).unwrap();
    assert!(store.repair_note().unwrap().contains("damaged-1-fjall"));
    assert_eq!(store.get(b"first"), Ok(Some("flushed".into())));
}
