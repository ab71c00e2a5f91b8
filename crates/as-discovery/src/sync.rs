//! Anti-entropy for the stream `ads`: the digest, and the delta that answers one.

use std::collections::BTreeSet;

use as_wire::ad::StoredAd;
use as_wire::{Bytes, Millis, Symbol, Wire, record, sha256};

use crate::AdType;
use crate::cache::Cache;
use crate::check::{Checked, Header};
use crate::limits::DELTA_BYTES;

const HASH_BYTES: usize = 32;
/// Twice what a rendezvous caches.
const MAX_LINES: usize = 65_536;
const MAX_DECLINED: usize = 2048;
/// After this long a partner may offer its declined ads again, since there may be room by then.
const DECLINED_FOR: Millis = 300_000;

record! {
    pub(crate) struct Delta { ads: Vec<StoredAd> = "ads" }
}

/// Ads that one partner offered and this peer did not take. Digests for that partner list them, so that it does not
/// send them every round. No other partner is told, so nobody can use this to hide an ad that others hold.
#[derive(Debug, Default)]
pub(crate) struct Declined {
    /// Id, date, and when to forget it.
    lines: Vec<(Symbol, Millis, Millis)>,
}

impl Declined {
    pub(crate) fn note(&mut self, ad: &StoredAd, now: Millis) {
        let header = Header::from_bytes(&ad.ad).ok().filter(|it| it.is_listable() && self.lines.len() < MAX_DECLINED);
        self.lines.extend(header.map(|it| (it.id.clone(), it.issued.millis(), it.expires().min(now + DECLINED_FOR))));
    }

    pub(crate) fn sweep(&mut self, now: Millis) {
        self.lines.retain(|(.., until)| *until > now);
    }
}

pub(crate) fn digest(cache: &Cache, declined: &Declined) -> Bytes {
    let held = cache.ads().map(|ad| (&ad.header().id, ad.header().issued.millis()));
    let lines: BTreeSet<_> = held.chain(declined.lines.iter().map(|(id, issued, _)| (id, *issued))).collect();
    let text: String = lines.into_iter().map(|(id, issued)| format!("{id}={issued}\n")).collect();
    [&sha256(text.as_bytes()), text.as_bytes()].concat().into()
}

/// The first of the ads that `digest` lacks, if it lacks any. An asker that is not `extended` keeps one ad for each
/// id, so it is not sent one that it would turn down for a later one.
pub(crate) fn delta(cache: &Cache, digest: &[u8], extended: bool) -> Option<Bytes> {
    let text = String::from_utf8_lossy(digest.get(HASH_BYTES..).unwrap_or_default());
    let pairs = text.lines().take(MAX_LINES).filter_map(|line| line.rsplit_once('='));
    let theirs: BTreeSet<(&str, Millis)> = pairs.filter_map(|(id, issued)| Some((id, issued.parse().ok()?))).collect();
    let lacks = |ad: &&Checked| {
        let (id, issued) = (ad.header().id.as_str(), ad.header().issued.millis());
        let latest = if extended && ad.ad_type() != AdType::Space { issued } else { Millis::MAX };
        theirs.range((id, issued)..=(id, latest)).next().is_none()
    };
    let ads = page(cache.ads().filter(lacks), DELTA_BYTES);
    (!ads.is_empty()).then(|| Delta { ads }.to_bytes())
}

/// As many of the first ads as fit in `room` bytes, wrappers included.
pub(crate) fn page<'a>(ads: impl Iterator<Item = &'a Checked>, mut room: usize) -> Vec<StoredAd> {
    let fit = |ad: &Checked| {
        room = room.checked_sub(ad.stored().to_bytes().len())?;
        Some(ad.stored().clone())
    };
    ads.map_while(fit).collect()
}
