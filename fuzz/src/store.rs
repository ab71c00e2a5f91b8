//! What a peer reads at its start: the files of a store, one of them damaged, or the values in it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use as_membership::{Admitted, Contact};
use as_node::{Config, Join, Node};
use as_space::{Settings, Spaces};
use as_store::{Batch, DiskStore, Error, Store};
use as_wire::space::Delta;
use as_wire::{Bytes, Wire, Writer, record};
use xxhash_rust::xxh3::xxh3_64;

use crate::golden::{self, GROUP, OTHER, PEER, SPACE};
use crate::peer;

const PAIRS: [(&str, &str); 3] = [("vital/a", "kept twice"), ("b", "kept once"), ("c", "kept once too")];
/// A sound store has no such file, but a repair looks into it.
const TABLE: &str = "fjall/keyspaces/1/tables/9";

record! {
    struct Damage {
        file: String = "file",
        bytes: Bytes = "bytes",
        /// The bytes get a checksum that holds.
        sealed: bool = "sealed",
        /// A read has met damage, so the start repairs.
        marked: bool = "marked",
    }

    struct Pair { key: Bytes = "key", value: Bytes = "value" }
}

/// The files of a sound store. A directory has no bytes.
static FILES: LazyLock<BTreeMap<String, Option<Bytes>>> = LazyLock::new(|| sound_files().expect("a store can be made"));

pub(crate) fn run(input: &[u8]) {
    let input = Bytes::copy_from_slice(input);
    if let Ok(pairs) = Vec::from_bytes(&input) {
        start_from(pairs);
    } else if let Ok(damage) = Damage::from_bytes(&input)
        && (damage.file == TABLE || FILES.get(&damage.file).is_some_and(Option::is_some))
    {
        open_with(damage).expect("the temporary directory is writable");
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let files = || FILES.iter().filter_map(|(file, bytes)| Some((file.as_str(), bytes.clone()?)));
    let table = files().find(|(file, _)| file.contains("/tables/")).map(|(_, bytes)| (TABLE, bytes));
    let damage = |(file, bytes): (&str, Bytes)| {
        let sealed = matches!(file, "vital" | "flushed");
        let bytes = bytes.slice(..bytes.len() - if sealed { 8 } else { 0 });
        [false, true].map(|marked| Damage { file: file.into(), bytes: bytes.clone(), sealed, marked }.to_bytes())
    };
    let pairs = |node: &Node| {
        let store = node.local().store().ok()?;
        let pairs = || store.scan(b"").flatten().map(|(key, value)| Pair { key, value });
        Some([1, i64::MAX].map(|number| Vec::from_iter(pairs().chain(other_pairs(number))).to_bytes()))
    };
    let stored: BTreeSet<_> = peer::scripts().into_iter().filter_map(|it| peer::after(it, pairs)).flatten().collect();
    // The highest count of flushes, and a key of no bytes.
    let absurd = [&[0xff; 8][..], &[0; 24]].map(|bytes| ("vital", [bytes, &[0; 8]].concat().into()));
    files().chain(table).chain(absurd).flat_map(damage).chain(stored).map(Vec::from).collect()
}

/// What a short run does not store, with `number` wherever there is one.
fn other_pairs(number: i64) -> impl Iterator<Item = Pair> {
    let (group, peer) = (&*GROUP, PEER.id());
    let delta = Delta::from_bytes(&golden::bytes("delta_block_cbor")).expect("the vector is sound");
    let cid = delta.state.and_then(|state| state.record.payload_ref.clone()).expect("it names a block");
    let admitted = Admitted { peer: peer.clone(), ticket: [0; 32], earlier: None, at: number, passing: false };
    let seat = Writer::collect(|writer| {
        writer.begin().field("text", &String::new()).field("ticket", &golden::text("ticket").to_owned());
        writer.field("contacts", &Vec::<Contact>::new()).field("order", &number).end();
    });
    [
        ("stamps/reserved".into(), number.to_bytes()),
        (format!("uncopied/{group}"), number.to_bytes()),
        (format!("block/{group}/{cid}"), number.to_bytes()),
        (format!("takers/{group}/{SPACE}"), vec![peer.clone()].to_bytes()),
        (format!("node/admitted/{group}/{peer}"), admitted.to_bytes()),
        ("vital/group/another".into(), seat),
    ]
    .into_iter()
    .map(|(key, value)| Pair { key: key.into(), value })
}

/// A peer starts, or says why it cannot.
fn start_from(pairs: Vec<Pair>) {
    peer::simulate(async |sim| {
        let (env, mut batch) = (sim.env("peer"), Batch::default());
        pairs.into_iter().for_each(|pair| batch.put(pair.key, pair.value));
        env.store.commit(batch).await.ok()?;
        let node = Node::start(OTHER.clone(), env, Config::default()).await.ok()?;
        node.remembered().ok()?;
        node.join(Join::text("a new group")).await.ok()?;
        let group = node.join(Join::text(golden::text("group_text"))).await.ok()?;
        peer::exercise(&Spaces::start(&group, Settings::default()).ok()?).await.ok()
    });
}

/// The store opens unless it claims a newer format, and damage to one file neither loses a vital key nor alters a value.
fn open_with(Damage { file, bytes, sealed, marked }: Damage) -> std::io::Result<()> {
    let dir = tempfile::tempdir()?;
    for (name, bytes) in FILES.iter() {
        let path = dir.path().join(name);
        bytes.as_ref().map_or_else(|| fs::create_dir(&path), |bytes| fs::write(&path, bytes))?;
    }
    let checksum = xxh3_64(&bytes).to_le_bytes();
    fs::write(dir.path().join(&file), [&bytes[..], if sealed { &checksum } else { &[] }].concat())?;
    if marked {
        fs::write(dir.path().join("fjall/DAMAGED"), "")?;
    }
    let store = match DiskStore::open(dir.path()) {
        Err(Error::Format(_)) if file == "FORMAT" => return Ok(()),
        opened => opened.unwrap_or_else(|error| panic!("damage to {file} is not repaired: {error}")),
    };
    for (key, value) in PAIRS.into_iter().filter(|_| !sealed || file != "vital") {
        let found = store.get(key.as_bytes()).expect("an open store can be read");
        assert!(
            found.map_or(!key.starts_with(as_store::VITAL), |found| found == value),
            "{key} after damage to {file}"
        );
    }
    Ok(())
}

fn sound_files() -> Result<BTreeMap<String, Option<Bytes>>, Box<dyn std::error::Error>> {
    let (dir, runtime) = (tempfile::tempdir()?, tokio::runtime::Builder::new_current_thread().build()?);
    for (key, value) in PAIRS {
        let (store, mut batch) = (DiskStore::open(dir.path())?, Batch::default());
        batch.put(key, value);
        runtime.block_on(store.commit(batch))?;
    }
    let mut files = BTreeMap::new();
    collect(dir.path(), "", &mut files)?;
    Ok(files)
}

fn collect(dir: &Path, prefix: &str, files: &mut BTreeMap<String, Option<Bytes>>) -> std::io::Result<()> {
    for entry in dir.read_dir()? {
        let (path, name) = entry.map(|it| (it.path(), format!("{prefix}{}", it.file_name().display())))?;
        if path.is_dir() {
            collect(&path, &format!("{name}/"), files)?;
        }
        files.insert(name, path.is_file().then(|| fs::read(&path).map(Bytes::from)).transpose()?);
    }
    Ok(())
}
