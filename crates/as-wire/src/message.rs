//! The twenty kinds of message and their bodies.

use bytes::Bytes;

use crate::ad::{SignedGroupAd, StoredAd};
use crate::{Error, PeerId, PublicKey, TextMap, Wire, record, text_enum};

macro_rules! messages {
    ($($(#[$meta:meta])* $variant:ident($body:ty) = $text:literal,)*) => {
        text_enum! {
            /// What an envelope's body holds.
            pub enum Kind { $($variant = $text,)* GroupAdWant = "GROUP_AD_WANT" }
        }

        /// A decoded body.
        #[derive(Debug, Clone, PartialEq)]
        pub enum Message {
            $($(#[$meta])* $variant($body),)*
            /// Asks for a group's founding. Its body is empty.
            GroupAdWant,
        }

        impl Message {
            /// The envelope's `kind` for this body.
            pub fn kind(&self) -> Kind {
                match self { $(Self::$variant(_) => Kind::$variant,)* Self::GroupAdWant => Kind::GroupAdWant }
            }

            /// The envelope's `body`.
            pub fn to_bytes(&self) -> Bytes {
                match self { $(Self::$variant(body) => body.to_bytes(),)* Self::GroupAdWant => Bytes::new() }
            }

            /// Reads a body of the given kind.
            pub fn from_bytes(kind: Kind, body: &Bytes) -> Result<Self, Error> {
                match kind {
                    $(Kind::$variant => Wire::from_bytes(body).map(Self::$variant),)*
                    Kind::GroupAdWant => Ok(Self::GroupAdWant),
                }
            }
        }
    };
}

messages! {
    /// Asks for an ACK.
    Ping(Ping) = "PING",
    /// Asks a member to ping another.
    PingReq(PingReq) = "PING_REQ",
    /// Answers a ping.
    Ack(Ack) = "ACK",
    /// Spreads one item.
    Rumor(Rumor) = "RUMOR",
    /// Opens a round of anti-entropy.
    Digest(Digest) = "DIGEST",
    /// Answers a digest.
    PullResp(PullResp) = "PULL_RESP",
    /// Looks for advertisements.
    Query(Query) = "QUERY",
    /// Answers a query.
    QueryHit(QueryHit) = "QUERY_HIT",
    /// Asks for a large payload.
    BlockWant(BlockWant) = "BLOCK_WANT",
    /// Carries a large payload.
    Block(Block) = "BLOCK",
    /// A capability's datagram.
    PipeData(PipeData) = "PIPE_DATA",
    /// Several envelopes under one proof.
    Batch(Batch) = "BATCH",
    /// Announces rumors without sending them.
    Have(Have) = "HAVE",
    /// Asks for an announced rumor, and for those to come.
    Graft(Graft) = "GRAFT",
    /// Asks for announcements in place of rumors.
    Prune(Item) = "PRUNE",
    /// A frame for a third peer.
    RelayFrame(RelayFrame) = "RELAY_FRAME",
    /// Allows bare frames on an attested link.
    ChannelHello(ChannelHello) = "CHANNEL_HELLO",
    /// Agrees a session key on an unattested link.
    SessionHello(SessionHello) = "SESSION_HELLO",
    /// A group's signed founding.
    GroupAd(Box<SignedGroupAd>) = "GROUP_AD",
}

record! {
    /// The body of PING.
    pub struct Ping {
        nonce: i64 = "nonce",
        root: Option<Bytes> = "root" optional,
        hashes: Option<TextMap<Bytes>> = "hashes" optional,
        have: Option<Vec<Item>> = "have" optional,
    }

    /// The body of PING_REQ.
    pub struct PingReq { target: PeerId = "target", nonce: i64 = "nonce" }

    /// The body of ACK.
    pub struct Ack {
        nonce: i64 = "nonce",
        /// The target, when an intermediary answers.
        on_behalf: Option<PeerId> = "onBehalf",
        root: Option<Bytes> = "root" optional,
        hashes: Option<TextMap<Bytes>> = "hashes" optional,
        have: Option<Vec<Item>> = "have" optional,
    }

    /// The body of RUMOR.
    pub struct Rumor {
        stream: String = "streamId",
        /// A label for logs. Duplicates are told by the payload's hash.
        item: String = "itemId",
        hops: i32 = "hopsRemaining",
        payload: Bytes = "payload",
    }

    /// The body of DIGEST. Exactly one field is set.
    pub struct Digest {
        digests: Option<TextMap<Bytes>> = "digests",
        hashes: Option<TextMap<Bytes>> = "hashes" optional,
        want: Option<Vec<String>> = "want" optional,
    }

    /// The body of PULL_RESP: what the asker lacks, by stream.
    pub struct PullResp { deltas: TextMap<Bytes> = "deltas" }

    /// The body of QUERY.
    pub struct Query {
        id: String = "queryId",
        asker: PeerId = "asker",
        ad_type: String = "adType",
        field_equals: TextMap = "fieldEquals",
    }

    /// The body of QUERY_HIT.
    pub struct QueryHit { id: String = "queryId", hits: Vec<StoredAd> = "hits" }

    /// The body of BLOCK_WANT.
    pub struct BlockWant { cid: String = "cid" }

    /// The body of BLOCK.
    pub struct Block { cid: String = "cid", bytes: Bytes = "bytes" }

    /// The body of PIPE_DATA.
    pub struct PipeData { capability: String = "capability", payload: Bytes = "payload" }

    /// The body of BATCH: encoded envelopes, with no frames around them.
    pub struct Batch { frames: Vec<Bytes> = "frames" }

    /// A rumor, named by its stream and the SHA-256 of its payload. Also the body of PRUNE.
    pub struct Item { stream: String = "streamId", hash: Bytes = "hash" }

    /// The body of HAVE.
    pub struct Have { items: Vec<Item> = "items" }

    /// The body of GRAFT. With neither field it only restores the edge.
    pub struct Graft { stream: Option<String> = "streamId", hash: Option<Bytes> = "hash" }

    /// The body of RELAY_FRAME.
    pub struct RelayFrame { target: PeerId = "target", frame: Bytes = "frame" }

    /// The body of CHANNEL_HELLO.
    pub struct ChannelHello { accepts_bare: bool = "acceptsBare", attested_remote: PeerId = "attestedRemote" }

    /// The body of SESSION_HELLO.
    pub struct SessionHello {
        ephemeral_key: PublicKey = "ephemeralKey",
        nonce: Bytes = "nonce",
        remote: PeerId = "remote",
        echo: Option<Bytes> = "echo",
    }
}

impl Ping {
    /// A ping with no extras.
    pub fn new(nonce: i64) -> Self {
        Self { nonce, root: None, hashes: None, have: None }
    }
}

impl Ack {
    /// An answer with no extras.
    pub fn new(nonce: i64, on_behalf: Option<PeerId>) -> Self {
        Self { nonce, on_behalf, root: None, hashes: None, have: None }
    }
}

impl Message {
    /// A datagram on a capability's pipe.
    pub fn pipe(capability: &str, payload: &impl Wire) -> Self {
        Self::PipeData(PipeData { capability: capability.into(), payload: payload.to_bytes() })
    }

    /// The plain form of DIGEST.
    pub fn digests(digests: TextMap<Bytes>) -> Self {
        Self::Digest(Digest { digests: Some(digests), hashes: None, want: None })
    }
}
