//! From a new connection to a client: TLS, the startup packet, and SCRAM-SHA-256 (RFC 5802 and 7677).

use std::io;
use std::net::SocketAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::BufMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Shared;
use super::catalog::DATABASE;
use super::failure::{Failure, NOT_SUPPORTED, Result};
use super::message::{Body, malformed, unexpected, utf8};
use super::settings::Settings;
use super::wire::{Wire, put_text};
use crate::core::{Account, Door, Incoming, Io, Server};

/// What stands in the place of a version in the packets that start no session.
const CANCEL: i32 = 80_877_102;
const SSL: i32 = 80_877_103;
const GSS: i32 = 80_877_104;
const VERSION: i32 = 3 << 16;

/// The most that is read at once from someone who has not logged in. It is PostgreSQL's limit too.
const PACKET_BYTES: usize = 10_000;
const MECHANISM: &str = "SCRAM-SHA-256";
const INVALID_AUTHORIZATION: &str = "28000";

/// `None` if the connection is over: it was a cancel, or it has been told what is wrong.
pub async fn log_in(shared: &Shared, Incoming { mut stream, peer, refusal }: Incoming) -> Option<(Wire, Settings)> {
    let server = &shared.server;
    // Packets are read exactly, so nothing that was sent in the clear can pass for a part of the TLS session.
    let mut first = packet(&mut stream).await.ok()?;
    while first.0 == GSS || first.0 == SSL && !server.has_tls() {
        stream.write_all(b"N").await.ok()?;
        first = packet(&mut stream).await.ok()?;
    }
    let is_secure = first.0 == SSL;
    let (mut wire, (version, mut body)) = if is_secure {
        stream.write_all(b"S").await.ok()?;
        let mut stream = server.secure(stream, &[b"postgresql"]).await.ok()?;
        let first = packet(&mut stream).await.ok()?;
        (Wire::new(stream), first)
    } else {
        (Wire::new(Box::new(stream)), first)
    };
    let outcome = match refusal {
        _ if version == CANCEL => {
            shared.keys.cancel(body.int().ok()?, body.int().ok()?);
            return None;
        }
        Some(refusal) => Err(Failure::new("53300", refusal)),
        None if server.has_tls() && !is_secure => Err(Failure::new(INVALID_AUTHORIZATION, "this server requires TLS")),
        None => start(server, &mut wire, peer, version, body).await,
    };
    match outcome {
        Ok(settings) => Some((wire, settings)),
        Err(failure) => {
            wire.close(failure).await;
            None
        }
    }
}

async fn packet(stream: &mut impl Io) -> io::Result<(i32, Body)> {
    let length = stream.read_u32().await? as usize;
    if !(8..=PACKET_BYTES).contains(&length) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let (version, mut body) = (stream.read_i32().await?, vec![0; length - 8]);
    stream.read_exact(&mut body).await?;
    Ok((version, Body(body.into())))
}

async fn start(server: &Server, wire: &mut Wire, peer: SocketAddr, version: i32, mut body: Body) -> Result<Settings> {
    if version >> 16 != VERSION >> 16 {
        return Err(Failure::new(NOT_SUPPORTED, "this server speaks version 3 of the protocol"));
    }
    let (mut user, mut database, mut options, mut extensions) = (None, None, vec![], vec![]);
    while let Some(key) = Some(body.text()?).filter(|key| !key.is_empty()) {
        let value = body.text()?;
        match key.as_str() {
            "user" => user = Some(value),
            "database" => database = Some(value),
            "options" => options.extend(assignments(&value)?),
            _ if key.starts_with("_pq_.") => extensions.push(key),
            _ => options.push((key, value)),
        }
    }
    if version != VERSION || !extensions.is_empty() {
        wire.send(b'v', |body| {
            body.put_i32(VERSION);
            body.put_i32(extensions.len() as i32);
            extensions.iter().for_each(|extension| put_text(body, extension));
        });
    }
    let account = server.account(&user.ok_or_else(|| Failure::new(INVALID_AUTHORIZATION, "no user was named"))?);
    let client = server.admit(&account, prove(wire, &account).await?, Door::Pg, peer)?;
    request(wire, 0, "");
    // A client that is told no database asks for the one that has its user's name.
    if let Some(other) = database.filter(|name| !["", DATABASE, client.user()].contains(&name.as_str())) {
        return Err(Failure::new("3D000", format!("there is no database `{other}`; the only one is `{DATABASE}`")));
    }
    Settings::new(client, options)
}

/// Those in `-c key=value --key=value`, where a backslash escapes a space.
fn assignments(options: &str) -> Result<Vec<(String, String)>> {
    let options = options.replace("\\ ", "\0");
    let assignment = |word: &str| {
        let word = word.replace('\0', " ");
        let pair = word.trim_start_matches("--").trim_start_matches("-c").split_once('=');
        let (key, value) = pair.ok_or_else(|| Failure::new("42601", "write each option as -c KEY=VALUE"))?;
        Ok((key.replace('-', "_"), value.into()))
    };
    options.split_whitespace().filter(|word| *word != "-c").map(assignment).collect()
}

/// Whether the client knows the account's password.
async fn prove(wire: &mut Wire, account: &Account) -> Result<bool> {
    request(wire, 10, &format!("{MECHANISM}\0\0"));
    let mut initial = reply(wire).await?;
    if initial.text()? != MECHANISM {
        return Err(Failure::new(INVALID_AUTHORIZATION, format!("the only mechanism is {MECHANISM}")));
    }
    let first = initial.value()?.ok_or_else(malformed)?;
    let (header, first) = utf8(&first)?.split_at_checked(3).ok_or_else(malformed)?;
    let nonce = first.split(',').find_map(|part| part.strip_prefix("r=")).filter(|_| ["n,,", "y,,"].contains(&header));
    let nonce = nonce.ok_or_else(malformed)?.to_owned() + &STANDARD.encode(rand::random::<[u8; 18]>());

    let verifier = &account.verifier;
    let challenge = format!("r={nonce},s={},i={}", STANDARD.encode(&verifier.salt), verifier.iterations);
    request(wire, 11, &challenge);
    let last = reply(wire).await?;
    let (last, proof) = utf8(&last.0)?.rsplit_once(",p=").ok_or_else(malformed)?;
    if !last.split(',').take(2).eq([format!("c={}", STANDARD.encode(header)), format!("r={nonce}")]) {
        return Err(malformed());
    }
    let proof = STANDARD.decode(proof).map_err(|_| malformed())?;
    let signature = verifier.countersign(&format!("{first},{challenge},{last}"), &proof);
    Ok(signature.map(|signature| request(wire, 12, &format!("v={}", STANDARD.encode(signature)))).is_some())
}

/// A step of authentication, by its number in the protocol.
fn request(wire: &mut Wire, step: i32, data: &str) {
    wire.send(b'R', |body| {
        body.put_i32(step);
        body.put_slice(data.as_bytes());
    });
}

async fn reply(wire: &mut Wire) -> Result<Body> {
    wire.flush().await?;
    match wire.receive(PACKET_BYTES).await? {
        (b'p', body) => body,
        (tag, _) => Err(unexpected(tag)),
    }
}
