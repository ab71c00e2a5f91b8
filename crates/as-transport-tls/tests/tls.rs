//! The TLS transport on real sockets.

use as_identity::Identity;
use as_identity::channel::ChannelCertificate;
use as_transport::{Link, Transport};
use as_transport_tls::Tls;

fn certificate(identity: &Identity) -> ChannelCertificate {
    ChannelCertificate::issue(identity, 1_798_761_600_000, &mut rand::rng()).unwrap()
}

async fn connect(client: ChannelCertificate, server: ChannelCertificate) -> (Link, Link) {
    let (client, mut listener) =
        (Tls::new(client).unwrap(), Tls::new(server).unwrap().listen("127.0.0.1:0").await.unwrap());
    let address = listener.address();
    tokio::try_join!(client.dial(&address), async { listener.accept().await?.await }).unwrap()
}

#[tokio::test]
async fn each_end_is_attested() {
    let (a, b) = (Identity::from_seed(&[1; 32]), Identity::from_seed(&[2; 32]));
    let (mut near, mut far) = connect(certificate(&a), certificate(&b)).await;
    assert_eq!((near.attested.as_ref(), far.attested.as_ref()), (Some(b.id()), Some(a.id())));
    near.writer.write(&["hello".into()]).await.unwrap();
    assert_eq!(far.reader.read().await.unwrap(), ["hello"]);
}

#[tokio::test]
async fn a_forged_certificate_leaves_the_link_open_and_unattested() {
    let identity = Identity::from_seed(&[1; 32]);
    let mut forged = certificate(&identity);
    let in_signature = forged.certificate.len() - 10;
    forged.certificate[in_signature] ^= 1;
    let (near, far) = connect(forged, certificate(&identity)).await;
    assert_eq!((near.attested.as_ref(), far.attested), (Some(identity.id()), None));
}
