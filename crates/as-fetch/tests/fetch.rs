//! The client, against a server on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use as_fetch::{Error, Fetcher};

/// The address of a server that gives one answer.
fn serve(status: &'static str, body: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        write!(&stream, "HTTP/1.1 {status}\r\nLocation: /moved\r\nContent-Length: {}\r\n\r\n{body}", body.len())
    });
    url
}

#[tokio::test]
async fn answers_are_bounded_and_redirects_are_not_followed() {
    let fetcher = Fetcher::new(&[]).unwrap();
    assert_eq!(fetcher.get(&serve("200 OK", "four"), 4).await.unwrap(), "four");
    assert!(matches!(fetcher.get(&serve("200 OK", "four"), 3).await, Err(Error::TooLarge(_, 3))));
    assert!(fetcher.get(&serve("302 Found", ""), 4).await.unwrap_err().to_string().contains("302"));
}

#[tokio::test]
async fn only_web_addresses_are_asked() {
    for address in ["file:///tmp/keys", "keys.json", "ftp://127.0.0.1/"] {
        assert_eq!(Fetcher::new(&[]).unwrap().get(address, 4).await, Err(Error::Address(address.into())));
    }
}
