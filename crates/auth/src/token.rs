//! A token is a JWT, signed with a key of its user's own. YDB's SDKs read its `exp` to know when to log in again.

use crate::seconds_of;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};
use std::time::{Duration, SystemTime};
use weir_types::access::Secret;
use weir_types::{Error, Result, error};

const KEY_PREFIX: &str = "weir-";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Token {
    pub text: Secret,
    pub expires: SystemTime,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    sub: String,
    iat: u64,
    exp: u64,
}

pub fn issue(user_id: u64, name: &str, key: &Secret, lifetime: Duration) -> Result<Token> {
    let now = seconds_of(SystemTime::now());
    let claims = Claims { sub: name.into(), iat: now, exp: now + lifetime.as_secs() };
    let mut header = Header::new(Algorithm::HS256);
    header.kid = Some(format!("{KEY_PREFIX}{user_id:x}"));
    let text = EncodingKey::from_secret(key.0.as_bytes()).and_then(|key| jsonwebtoken::encode(&header, &claims, &key));
    let text = text.map_err(|cause| error!(Internal, "cannot sign a token: {cause}"))?;
    Ok(Token { text: Secret(text), expires: SystemTime::UNIX_EPOCH + Duration::from_secs(claims.exp) })
}

/// Whose key it claims to be signed with. `None` if it does not look like a token of Weir's.
pub fn claimed_user(text: &str) -> Option<u64> {
    u64::from_str_radix(jsonwebtoken::decode_header(text).ok()?.kid?.strip_prefix(KEY_PREFIX)?, 16).ok()
}

/// When it expires.
pub fn verify(text: &str, key: &Secret) -> Result<SystemTime> {
    let mut rules = Validation::new(Algorithm::HS256);
    rules.leeway = 0;
    let key = DecodingKey::from_secret(key.0.as_bytes());
    match key.and_then(|key| jsonwebtoken::decode::<Claims>(text, &key, &rules)) {
        Ok(token) => Ok(SystemTime::UNIX_EPOCH + Duration::from_secs(token.claims.exp)),
        Err(cause) if *cause.kind() == ErrorKind::ExpiredSignature => {
            Err(error!(Unauthenticated, "the token has expired; log in again"))
        }
        Err(_) => Err(refusal()),
    }
}

/// It does not tell a bad signature from a user who does not exist.
pub fn refusal() -> Error {
    error!(Unauthenticated, "the token is not valid, or was ended; log in again")
}
