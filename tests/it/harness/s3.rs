//! An S3 server: moto, with buckets in memory.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Project;
use super::daemon::{Daemon, program};

static SERVER: LazyLock<Daemon> = LazyLock::new(|| {
    let daemon = Daemon::as_caller("s3");
    let up = || TcpStream::connect(("127.0.0.1", daemon.port)).is_ok();
    daemon.start(&program("moto_server"), &["--host", "127.0.0.1", "--port", &daemon.port.to_string()], "KILL", up);
    daemon
});

pub struct Bucket {
    pub name: String,
    pub endpoint: String,
}

impl Bucket {
    pub fn create() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("bucket-{}", COUNT.fetch_add(1, Relaxed));
        let bucket = Self { name, endpoint: format!("http://127.0.0.1:{}", SERVER.port) };
        bucket.send("", "private", &[]);
        bucket
    }

    /// An object that only signed requests can read. `key` is percent-encoded.
    pub fn put(&self, key: &str, contents: &[u8]) {
        self.send(key, "private", contents);
    }

    pub fn publish(&self, key: &str, contents: &[u8]) {
        self.send(key, "public-read", contents);
    }

    /// A project whose environment leads to this server, with keys.
    pub fn project(&self) -> Project {
        let project = Project::new().env("AWS_ENDPOINT_URL", &self.endpoint);
        project
            .env("AWS_ACCESS_KEY_ID", "key")
            .env("AWS_SECRET_ACCESS_KEY", "canary7")
            .env("AWS_SESSION_TOKEN", "canary7")
    }

    fn send(&self, key: &str, access: &str, body: &[u8]) {
        let (mut server, mut reply) = (TcpStream::connect(("127.0.0.1", SERVER.port)).unwrap(), String::new());
        let head = format!(
            "PUT /{}/{key} HTTP/1.0\r\nHost: 127.0.0.1\r\nAuthorization: AWS4-HMAC-SHA256 \
             Credential=key/20250101/us-east-1/s3/aws4_request\r\nx-amz-acl: {access}\r\nContent-Length: {}\r\n\r\n",
            self.name,
            body.len()
        );
        server.write_all(&[head.as_bytes(), body].concat()).unwrap();
        server.read_to_string(&mut reply).unwrap();
        assert!(reply.split(' ').nth(1) == Some("200"), "{reply}");
    }
}
