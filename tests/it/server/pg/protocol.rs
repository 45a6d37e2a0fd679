//! What no driver sends.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use super::assert_has;
use crate::harness::{PATIENCE, Project, Served};

/// All that the server answers, until it hangs up.
fn answer(mut stream: TcpStream, bytes: &[u8]) -> String {
    let mut answer = vec![];
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes).and_then(|()| stream.shutdown(Shutdown::Write)).ok();
    stream.read_to_end(&mut answer).ok();
    String::from_utf8_lossy(&answer).into()
}

fn framed(tag: &[u8], body: &[u8]) -> Vec<u8> {
    [tag, &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

/// A connection that psql has logged in on, through a relay that then keeps it.
fn logged_in(served: &Served) -> TcpStream {
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let psql = served.psql("tukwila").env("PGPORT", relay.local_addr().unwrap().port().to_string());
    let psql = psql.env("PGSSLMODE", "disable").env("PGGSSENCMODE", "disable");
    let psql = std::thread::spawn(|| psql.attempt(""));
    let (mut client, mut server) = (relay.accept().unwrap().0, TcpStream::connect(served.pg).unwrap());
    let pass = |from: &mut TcpStream, to: &mut TcpStream| {
        let mut bytes = [0; 4096];
        let length = from.read(&mut bytes).unwrap();
        to.write_all(&bytes[..length]).unwrap();
    };
    for _ in 0..3 {
        pass(&mut client, &mut server);
        pass(&mut server, &mut client);
    }
    drop(client);
    psql.join().unwrap();
    server
}

#[test]
fn nothing_runs_before_a_login() {
    let served = Served::start(&Project::new(), &[]);
    let answer = |bytes: &[u8]| answer(TcpStream::connect(served.pg).unwrap(), bytes);
    let startup = framed(b"", b"\0\x03\0\0user\0tukwila\0\0");
    assert_has(&answer(&[startup.clone(), framed(b"Q", b"select 1\0")].concat()), "was not expected");
    assert_has(&answer(&[&startup[..], b"p\x7f\xff\xff\xff"].concat()), "the limit is 10000");
    assert_has(&answer(&[startup, framed(b"p", b"SCRAM-SHA-256\0\0\0\0\x02n,")].concat()), "malformed");
    assert_has(&answer(&framed(b"", b"\0\x02\0\0")), "version 3");
    assert_has(&answer(&framed(b"", b"\0\x03\0\0user")), "malformed");
    assert_eq!(answer(b"GET / HTTP/1.1\r\n\r\n"), "");
    assert_eq!(served.psql("tukwila").run("select 1"), "1");
}

#[test]
fn a_bad_message_is_an_error_and_the_connection_goes_on() {
    let served = Served::start(&Project::new(), &[]);
    let parse = framed(b"P", b"\0select $1::int\0\0\x01\0\0\0\x17");
    let bind = b"\0\0\0\x01\0\x01\0\x01\0\0\0\x04\0\0\0\x07\0\0";
    let mut cases: Vec<_> = (0..bind.len()).map(|length| (framed(b"B", &bind[..length]), "08P01")).collect();
    cases.extend([
        (framed(b"B", b"\0\0\0\x01\0\x01\0\x01\0\0\0\x03abc\0\0"), "22P03"),
        (framed(b"B", b"\0\0\0\0\0\0\0\0"), "takes 1 parameters"),
        (framed(b"B", b"\0other\0\0\0\0\0\0\0"), "26000"),
        (framed(b"P", b"\0select '\xff'\0\0\0"), "22021"),
        (framed(b"P", b"\0select 1; select 2\0\0\0"), "42601"),
        (framed(b"E", b"other\0\0\0\0\0"), "34000"),
        (framed(b"D", b"X\0"), "08P01"),
    ]);
    for (message, error) in cases {
        let messages =
            [parse.clone(), message, framed(b"E", b"\0\0\0\0\0"), framed(b"S", b""), framed(b"Q", b"show jit\0")];
        let mut stream = logged_in(&served);
        stream.write_all(&messages.concat()).unwrap();
        let (mut answer, mut bytes) = (String::new(), [0; 4096]);
        while !answer.contains("SELECT 1") {
            let length = stream.read(&mut bytes).unwrap();
            assert!(length > 0, "{answer}");
            answer += &String::from_utf8_lossy(&bytes[..length]);
        }
        assert_has(&answer, error);
        assert_eq!(answer.matches("SERROR").count(), 1, "{answer}");
    }
    assert!(!served.log().contains("panicked"));
}
