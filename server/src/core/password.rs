//! Passwords as SCRAM-SHA-256 keeps them (RFC 5802), written as PostgreSQL writes them. What is kept can check a login,
//! and cannot make one.

use std::fmt::{self, Display, Formatter};
use std::num::NonZeroU32;
use std::str::FromStr;

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use subtle::ConstantTimeEq;

#[derive(Clone, PartialEq)]
pub struct Verifier {
    pub iterations: NonZeroU32,
    pub salt: Vec<u8>,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
}

const SALT_BYTES: usize = 16;
/// PostgreSQL's default.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();

impl Verifier {
    pub fn new(password: &str) -> Self {
        Self::salted(password, rand::random::<[u8; SALT_BYTES]>().into(), ITERATIONS)
    }

    /// No password matches it, and its salt is the same whenever this user is asked for.
    pub(super) fn decoy(secret: &[u8], user: &str) -> Self {
        let key = || rand::random::<[u8; digest::SHA256_OUTPUT_LEN]>().into();
        let salt = sign(secret, user.as_bytes())[..SALT_BYTES].into();
        Self { iterations: ITERATIONS, salt, stored_key: key(), server_key: key() }
    }

    fn salted(password: &str, salt: Vec<u8>, iterations: NonZeroU32) -> Self {
        // Like PostgreSQL's clients, it takes a password that cannot be normalized as it is.
        let password = stringprep::saslprep(password).unwrap_or(password.into());
        let mut salted = [0; digest::SHA256_OUTPUT_LEN];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, iterations, &salt, password.as_bytes(), &mut salted);
        let (stored_key, server_key) = (hash(&sign(&salted, b"Client Key")), sign(&salted, b"Server Key"));
        Self { iterations, salt, stored_key, server_key }
    }

    /// Slow on purpose.
    pub(super) fn matches(&self, password: &str) -> bool {
        Self::salted(password, self.salt.clone(), self.iterations).stored_key.ct_eq(&self.stored_key).into()
    }

    /// The server's own signature of an exchange, if `proof` shows that the client knows the password.
    pub fn countersign(&self, exchange: &str, proof: &[u8]) -> Option<Vec<u8>> {
        let signature = sign(&self.stored_key, exchange.as_bytes());
        let client_key: Vec<_> = proof.iter().zip(&signature).map(|(a, b)| a ^ b).collect();
        let is_proved = proof.len() == signature.len() && bool::from(hash(&client_key).ct_eq(&self.stored_key));
        is_proved.then(|| sign(&self.server_key, exchange.as_bytes()))
    }
}

pub(super) fn sign(key: &[u8], message: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message).as_ref().into()
}

fn hash(bytes: &[u8]) -> Vec<u8> {
    digest::digest(&digest::SHA256, bytes).as_ref().into()
}

impl Display for Verifier {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let [salt, stored, server] = [&self.salt, &self.stored_key, &self.server_key].map(|key| STANDARD.encode(key));
        write!(f, "SCRAM-SHA-256${}:{salt}${stored}:{server}", self.iterations)
    }
}

impl FromStr for Verifier {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = || {
            let (iterations, rest) = text.strip_prefix("SCRAM-SHA-256$")?.split_once(':')?;
            let (salt, keys) = rest.split_once('$')?;
            let (stored, server) = keys.split_once(':')?;
            let key = |text| STANDARD.decode(text).ok().filter(|key| key.len() == digest::SHA256_OUTPUT_LEN);
            Some(Self {
                iterations: iterations.parse().ok().filter(|count: &NonZeroU32| count.get() <= 10_000_000)?,
                salt: STANDARD.decode(salt).ok()?,
                stored_key: key(stored)?,
                server_key: key(server)?,
            })
        };
        read().ok_or("is not a SCRAM-SHA-256 hash; `tukwila users password` sets one")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_survives_its_text_and_matches_only_its_password() {
        let verifier: Verifier = Verifier::new("pässword").to_string().parse().unwrap();
        assert!(verifier.matches("pässword") && !verifier.matches("password") && !verifier.matches(""));
        assert!("pässword".parse::<Verifier>().is_err());
    }
}
