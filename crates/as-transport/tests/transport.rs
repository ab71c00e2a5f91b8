//! Stream framing and the in-memory transport.

use std::io::ErrorKind;

use as_transport::{Bytes, Link, MemoryNetwork, Transport};
use as_wire::MAX_FRAME_BYTES;
use tokio::io::AsyncWriteExt;

#[tokio::test]
async fn frames_keep_their_bounds_up_to_the_limit() {
    let network = MemoryNetwork::default();
    let mut listener = network.listen("a").await.unwrap();
    let (mut near, mut far) = (network.dial("a").await.unwrap(), listener.accept().await.unwrap().await.unwrap());
    let frames: Vec<Bytes> = [1, 0, 5000, MAX_FRAME_BYTES, 2].map(|len| vec![len as u8; len].into()).into();
    let sent = frames.clone();
    tokio::spawn(async move { near.writer.write(&sent).await.map(|()| drop(near)) });
    let mut received = Vec::new();
    while let Some(batch) = far.reader.read().await.ok().filter(|batch| !batch.is_empty()) {
        received.extend(batch);
    }
    assert!(received == frames);
}

#[tokio::test]
async fn an_oversized_length_ends_the_link_after_the_frames_before_it() {
    let (mut raw, stream) = tokio::io::duplex(64);
    let mut link = Link::over(stream, String::new(), None);
    raw.write_all(b"\0\0\0\x01a\0\0\0\x01b\x00\x80\x00\x01").await.unwrap();
    assert_eq!(link.reader.read().await.unwrap(), ["a", "b"]);
    assert_eq!(link.reader.read().await.unwrap_err().kind(), ErrorKind::FileTooLarge);
}

#[tokio::test]
async fn an_address_belongs_to_its_listener_while_that_lives() {
    let network = MemoryNetwork::default();
    let listener = network.listen("a").await.unwrap();
    assert_eq!(network.listen("a").await.err().map(|it| it.kind()), Some(ErrorKind::AddrInUse));
    drop(listener);
    assert_eq!(network.dial("a").await.err().map(|it| it.kind()), Some(ErrorKind::ConnectionRefused));
}
