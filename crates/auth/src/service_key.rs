//! A service account's key file, in the layout that YDB's tools read, and the JWT that is signed with it.
//!
//! The private half is made by the client, and never reaches the server.

use crate::seconds_of;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use rsa::pkcs8::{EncodePrivateKey, EncodePublicKey, LineEnding};
use serde::{Deserialize, Serialize};
use std::time::SystemTime;
use weir_types::access::Secret;
use weir_types::{Result, bail, error};

/// YDB's tools sign for this audience wherever they send the result. It is only a name here.
const AUDIENCE: &str = "https://iam.api.cloud.yandex.net/iam/v1/tokens";
const KEY_BITS: usize = 2048;
const LIFETIME_SECONDS: u64 = 300;
/// YDB's tools sign for an hour. The rest allows for clocks that differ.
const MAX_LIFETIME_SECONDS: u64 = 3600 + 300;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KeyFile {
    pub id: String,
    #[serde(alias = "user_account_id")]
    pub service_account_id: String,
    #[serde(default)]
    created_at: String,
    #[serde(default)]
    key_algorithm: String,
    #[serde(default)]
    pub public_key: String,
    private_key: Secret,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    iss: String,
    exp: u64,
}

impl KeyFile {
    pub fn generate(user: &str) -> Result<Self> {
        let failed = |cause: &dyn std::fmt::Display| error!(Internal, "cannot make a key: {cause}");
        let key = rsa::PrivateKey::new(&mut rand::rng(), KEY_BITS).map_err(|cause| failed(&cause))?;
        Ok(Self {
            id: format!("{:020x}", rand::random::<u128>() >> 48),
            service_account_id: user.into(),
            created_at: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            key_algorithm: format!("RSA_{KEY_BITS}"),
            public_key: key.to_public_key().to_public_key_pem(LineEnding::LF).map_err(|cause| failed(&cause))?,
            private_key: Secret(key.to_pkcs8_pem(LineEnding::LF).map_err(|cause| failed(&cause))?.to_string()),
        })
    }

    /// A short-lived proof of holding the key.
    pub fn sign(&self) -> Result<String> {
        let (now, mut header) = (seconds_of(SystemTime::now()), Header::new(Algorithm::PS256));
        header.kid = Some(self.id.clone());
        let claims = serde_json::json!({
            "iss": self.service_account_id, "aud": AUDIENCE, "iat": now, "exp": now + LIFETIME_SECONDS,
        });
        let key = EncodingKey::from_rsa_pem(self.private_key.0.as_bytes());
        key.and_then(|key| jsonwebtoken::encode(&header, &claims, &key))
            .map_err(|cause| error!(BadRequest, "the key file has no usable `private_key`: {cause}"))
    }
}

pub fn check_public_key(pem: &str) -> Result<()> {
    DecodingKey::from_rsa_pem(pem.as_bytes()).map(drop).map_err(|_| error!(BadRequest, "that is not an RSA key in PEM"))
}

/// The user and the id of the key that a JWT claims to come from.
pub fn claimed_signer(jwt: &str) -> Option<(String, String)> {
    let claimed = jsonwebtoken::dangerous::insecure_decode::<Claims>(jwt).ok()?;
    Some((claimed.claims.iss, claimed.header.kid?))
}

pub fn verify(jwt: &str, public_key: &str) -> Result<()> {
    let mut rules = Validation::new(Algorithm::PS256);
    rules.set_audience(&[AUDIENCE]);
    rules.set_required_spec_claims(&["exp", "aud"]);
    let key = DecodingKey::from_rsa_pem(public_key.as_bytes());
    let verified = key.and_then(|key| jsonwebtoken::decode::<Claims>(jwt, &key, &rules));
    let claims = verified.map_err(|cause| error!(Unauthenticated, "the key's JWT is refused: {cause}"))?.claims;
    if claims.exp > seconds_of(SystemTime::now()) + MAX_LIFETIME_SECONDS {
        bail!(Unauthenticated, "the key's JWT must expire within an hour; check the client's clock");
    }
    Ok(())
}
