//! The client, against a server on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use as_fetch::{Error, Fetcher, Targets};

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
async fn an_error_leaves_out_what_may_be_secret_in_an_address() {
    let url = serve("403 Forbidden", "");
    let with_secrets = url.replace("//", "//user:secret@") + "data?key=secret";
    let error = Fetcher::new(&[]).unwrap().get(&with_secrets, 4).await.unwrap_err();
    assert_eq!(error.to_string(), format!("cannot fetch {url}data: it answers 403"));
    for mistyped in ["https://user:secret@example.test:port/?key=secret", "user:secret@example.test/?key=secret"] {
        let error = Fetcher::new(&[]).unwrap().get(mistyped, 4).await.unwrap_err().to_string();
        assert!(error.contains("example.test") && !error.contains("secret"), "{error}");
    }
}

#[tokio::test]
async fn only_web_addresses_are_asked() {
    for address in ["file:///tmp/keys", "keys.json", "ftp://127.0.0.1/"] {
        assert_eq!(Fetcher::new(&[]).unwrap().get(address, 4).await, Err(Error::Address(address.into())));
    }
}

#[tokio::test]
async fn a_guarded_client_judges_a_name_each_time_that_it_connects() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("https://localhost:{}/", listener.local_addr().unwrap().port());
    let error = Fetcher::guarded(&[], &["localhost:1".into()]).unwrap().get(&url, 4).await.unwrap_err();
    assert!(error.to_string().contains("private address") && listener.accept().is_err(), "{error}");
    let listed = Fetcher::guarded(&[], &["127.0.0.0/8".into()]).unwrap();
    assert_eq!(listed.get(&serve("200 OK", "four"), 4).await.unwrap(), "four");
}

#[test]
fn only_public_addresses_and_listed_ranges_are_allowed() {
    let targets = Targets::new(&["10.1.0.0/16".into()]).unwrap();
    let allows = |address: &str| targets.allows(address.parse().unwrap());
    let private = "0.0.0.0 10.2.0.1 100.64.0.1 127.0.0.1 169.254.0.1 172.31.0.1 192.168.0.1 255.255.255.255 \
                   :: ::1 ::ffff:127.0.0.1 64:ff9b::a00:1 2002:a00:1:: fd00::1 fe80::1";
    assert_eq!(private.split(' ').find(|it| allows(it)), None);
    assert!(["1.2.3.4", "10.1.0.1", "::ffff:1.2.3.4", "2a00::1"].into_iter().all(allows));
    assert!(Targets::new(&["https://host/".into()]).is_err());
}
