//! Who is asking: a user with a password, or the holder of a token that such a user was given.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use parking_lot::Mutex;

use super::Peer;
use crate::core::{Client, Door, Error, ErrorKind, FIRST_USER, Result, Server};

/// A working day and then some.
const IDLE: Duration = Duration::from_secs(12 * 3600);
/// Few clients log out. Past this many, a user's token that has been idle longest goes.
const TOKENS_PER_USER: usize = 1024;

pub struct Logins {
    server: Server,
    door: Door,
    /// With when each was last used.
    tokens: Mutex<HashMap<String, (Client, Instant)>>,
}

enum Credentials {
    Basic { user: String, password: String },
    Bearer(String),
}

impl Logins {
    pub fn new(server: Server, door: Door) -> Self {
        Self { server, door, tokens: Mutex::default() }
    }

    /// All requests with one token get the same client, and so share its settings.
    pub async fn client(&self, headers: &HeaderMap, peer: &Peer) -> Result<Client> {
        peer.refusal.clone().map_or(Ok(()), Err)?;
        let login = async |user: &str, password: &str| self.server.login(user, password, self.door, peer.address).await;
        let client = match (self.holder(headers), Credentials::of(headers)) {
            // The user may be gone since, or have a new password.
            (Some(client), _) => client.session().map(|_| client)?,
            (None, Some(Credentials::Basic { user, password })) => login(&user, &password).await?,
            (None, Some(Credentials::Bearer(password))) => login(FIRST_USER, &password).await?,
            (None, None) => {
                let wanted = "a user and a password are needed, or a bearer token";
                return Err(Error::new(ErrorKind::Unauthenticated, wanted));
            }
        };
        peer.has_logged_in.store(true, Relaxed);
        Ok(client)
    }

    pub fn has_token(&self, headers: &HeaderMap) -> bool {
        self.holder(headers).is_some()
    }

    /// Gives a new token.
    pub fn open(&self, client: Client) -> String {
        let token = URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>());
        let mut tokens = self.tokens.lock();
        tokens.retain(|_, (_, used)| used.elapsed() < IDLE);
        let own = tokens.iter().filter(|(_, (holder, _))| holder.user() == client.user());
        if own.clone().count() >= TOKENS_PER_USER
            && let Some(idlest) = own.min_by_key(|(_, (_, used))| used).map(|(token, _)| token.clone())
        {
            tokens.remove(&idlest);
        }
        tokens.insert(token.clone(), (client, Instant::now()));
        token
    }

    /// Ends the request's token, if it has one.
    pub fn close(&self, headers: &HeaderMap) {
        if let Some(Credentials::Bearer(token)) = Credentials::of(headers) {
            self.tokens.lock().remove(&token);
        }
    }

    fn holder(&self, headers: &HeaderMap) -> Option<Client> {
        let Credentials::Bearer(token) = Credentials::of(headers)? else { return None };
        let mut tokens = self.tokens.lock();
        let (client, used) = tokens.get_mut(&token).filter(|(_, used)| used.elapsed() < IDLE)?;
        *used = Instant::now();
        Some(client.clone())
    }
}

impl Credentials {
    fn of(headers: &HeaderMap) -> Option<Self> {
        // A client that has logged in may put its token after the password that it began with.
        let header = headers.get_all(AUTHORIZATION).iter().next_back()?;
        let (scheme, rest) = str::from_utf8(header.as_bytes()).ok()?.split_once(' ')?;
        match scheme.to_ascii_lowercase().as_str() {
            "bearer" => Some(Self::Bearer(rest.trim_start().into())),
            "basic" => {
                // Go's Flight client leaves the padding out.
                let pair = String::from_utf8(STANDARD_NO_PAD.decode(rest.trim().trim_end_matches('=')).ok()?).ok()?;
                pair.split_once(':')
                    .map(|(user, password)| Self::Basic { user: user.into(), password: password.into() })
            }
            _ => None,
        }
    }
}
