//! A fault that never struck would let the tests that rely on it pass for nothing.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use super::daemon::stdout;
use super::postgres::{PASSWORD, binary};
use super::{Database, FileServer, Proxy};

/// What arrives before the connection ends or falls silent.
fn get(address: SocketAddr, headers: &str) -> String {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
    let mut reply = String::new();
    let request = format!("GET /f HTTP/1.1\r\nhost: test\r\nconnection: close\r\n{headers}\r\n");
    socket.write_all(request.as_bytes()).and_then(|()| socket.read_to_string(&mut reply)).ok();
    reply
}

#[test]
fn the_file_server_honours_ranges_of_the_current_version() {
    let server = FileServer::start();
    server.put("f", "0123456789");
    assert!(get(server.address(), "range: bytes=-3\r\n").ends_with("\r\n789"));
    assert!(get(server.address(), "range: bytes=2-3\r\nif-range: \"old\"\r\n").ends_with("\r\n0123456789"));
    assert_eq!(server.requests().iter().map(|request| request.status).collect::<Vec<_>>(), [206, 200]);
}

#[test]
fn the_proxy_breaks_at_the_given_byte() {
    let server = FileServer::start();
    server.put("f", "x".repeat(100_000));
    let proxy = Proxy::to(server.address());
    let (length, whole) = (|| get(proxy.address, "").len(), get(server.address(), "").len());
    proxy.cut_after(20_000);
    assert_eq!([length(), length()], [20_000, whole]);
    proxy.die_after(500);
    assert_eq!([length(), length()], [500, 0]);
    proxy.heal();
    proxy.hang_after(700);
    assert_eq!(length(), 700);
}

#[test]
fn postgres_offers_verified_tls_and_passwords() {
    let database = Database::with("create table t as select 7 as n");
    let root = database.server.root_certificate();
    let url = format!("{}?sslmode=verify-full&sslrootcert={}", database.url_as("tls", PASSWORD), root.display());
    assert_eq!(stdout(std::process::Command::new(binary("psql")).args(["-XAt", &url]), "table t"), "7\n");
}
