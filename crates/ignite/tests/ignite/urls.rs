//! URLs as people type them.

use tfarrow_ignite::{ErrorKind, is_url};

use crate::support::server::Server;
use crate::support::{assert_says, open};

#[test]
fn only_the_scheme_makes_a_url() {
    assert!(["ignite://host/cache", "IGNITE://host", " ignite://"].into_iter().all(is_url));
    assert!(!["ignite", "ignite/cache", "s3://ignite/cache", "ignite:/é", ""].into_iter().any(is_url));
}

#[test]
fn other_spellings_name_the_same_cache() {
    let server = Server::new("default");
    let url = server.url("plain-ü");
    for spelling in [
        server.url("plain-%C3%BC"),
        format!("{url}/"),
        format!("{url}?"),
        format!(" {url}\r\n"),
        url.replace("ignite", "Ignite"),
        format!("{url}?Page-Size=5&&part=-1&local=FALSE&timeout=20s&tls=0&"),
    ] {
        let cache = open(&spelling).unwrap();
        assert_eq!((cache.name(), cache.sampled()), (url.as_str(), 2), "{spelling}");
    }
}

#[test]
fn parameters_reach_the_server() {
    let server = Server::new("default");
    for (parameters, scan) in [
        ("page_size=7&part=2", (7, 2, false)),
        ("local", (100, -1, true)),
        ("local=yes&part=0", (100, 0, true)),
        ("local=false", (100, -1, false)),
    ] {
        open(&server.url(&format!("samples?{parameters}"))).unwrap();
        assert_eq!(server.take_scans(), [scan]);
    }
}

#[test]
fn a_wrong_url_is_refused_before_connecting_and_no_password_is_repeated() {
    let server = Server::new("default");
    let with_user = |user: &str| server.url("samples").replace("://", &format!("://{user}@"));
    for (url, words) in [
        (server.url(""), "must name a cache"),
        (server.url("samples").replace("ignite", "http"), "must start with"),
        ("ignite://127.0.0.1:port/samples".to_owned(), "invalid port"),
        (server.url("a#b"), "%23"),
        (server.url("%ff"), "UTF-8"),
        (server.url("samples?page_size=0"), "page_size must be"),
        (server.url("samples?page_size=1,000"), "page_size must be"),
        (server.url("samples?part=-2"), "part must be"),
        (server.url("samples?part=1&part=2"), "part twice"),
        (server.url("samples?local="), "true or false"),
        (server.url("samples?timeout=nan"), "timeout must be"),
        (server.url("samples?timeout=inf"), "timeout must be"),
        (server.url("samples?byte_arrays=text"), "list or binary"),
        (server.url("samples?keyfile=key"), "no certfile"),
        (server.url("samples?tls=false&cafile=file"), "turns TLS off"),
        (server.url("samples?pass=hunter2"), "there are page_size"),
        (server.url("samples?password=hunter2"), "IGNITE_PASSWORD"),
        (server.url("samples?cert_password=hunter2"), "openssl pkey"),
        (with_user("me:hunter2"), "IGNITE_PASSWORD"),
        (with_user("127.0.0.1:1/hunter2"), "IGNITE_PASSWORD"),
    ] {
        let error = open(&url).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Usage, "{url}");
        assert_says(&error, words);
        assert!(!format!("{error:?}").contains("hunter2"));
    }
    assert!(server.state().hellos.is_empty());
}
