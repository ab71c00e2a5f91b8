//! Strangers at a peer's listener.

use std::io::{ErrorKind, Read};

use agentspaces::{Invitation, Join, Peer, Template};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{PATIENCE, note};

#[tokio::test]
async fn hundreds_of_strangers_are_held_to_a_bound_and_keep_no_newcomer_out() {
    for url in ["tls://127.0.0.1:0", "tcp://127.0.0.1:0"] {
        let peer = Peer::builder().listen(url).start().await.unwrap();
        let (address, mut idle) = (&peer.listening()[0].address, Vec::new());
        for _ in 0..300 {
            idle.push(TcpStream::connect(address).await.unwrap().into_std().unwrap());
            // Once the peer has hung up on this one, it has taken every call before it.
            let mut noisy = TcpStream::connect(address).await.unwrap();
            noisy.write_all(&[0xff; 64]).await.unwrap();
            _ = tokio::time::timeout(PATIENCE, noisy.read_to_end(&mut Vec::new())).await.unwrap();
        }
        idle.retain_mut(|socket| socket.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock));
        assert!((1..=256).contains(&idle.len()), "{url} holds {} idle strangers", idle.len());

        let join = Join::ticket(peer.invite(Invitation::default()).await.unwrap());
        let newcomer = Peer::builder().dial_only().join(join).start().await.unwrap();
        newcomer.space("s").unwrap().write_draft(note("in")).await.unwrap();
        assert!(peer.space("s").unwrap().wait_for(&Template::named("Note"), 1, PATIENCE).await.unwrap());
    }
}
