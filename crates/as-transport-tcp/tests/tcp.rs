//! The TCP transport on real sockets.

use as_transport::Transport;
use as_transport_tcp::Tcp;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

#[tokio::test]
async fn a_frame_is_a_big_endian_length_and_its_bytes() {
    let mut listener = Tcp.listen("127.0.0.1:0").await.unwrap();
    assert_eq!(listener.reachable_at().unwrap(), [listener.address()]);
    let mut raw = tokio::net::TcpStream::connect(listener.address()).await.unwrap();
    let mut link = listener.accept().await.unwrap().await.unwrap();
    raw.write_all(b"\0\0\0\x02hi").await.unwrap();
    assert_eq!(link.reader.read().await.unwrap(), ["hi"]);

    link.writer.write(&["a".into(), "bc".into()]).await.unwrap();
    drop(link);
    let mut bytes = Vec::new();
    raw.read_to_end(&mut bytes).await.unwrap();
    assert_eq!(bytes, b"\0\0\0\x01a\0\0\0\x02bc");
}

#[tokio::test]
async fn a_wildcard_is_advertised_as_real_addresses() {
    let addresses = Tcp.listen("0.0.0.0:0").await.unwrap().reachable_at().unwrap();
    assert!(addresses.last().unwrap().starts_with("127."), "loopback comes last: {addresses:?}");
    assert!(addresses.iter().all(|address| !address.starts_with("0.") && !address.ends_with(":0")));
}
