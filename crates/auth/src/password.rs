//! Passwords are kept as Argon2id hashes. Each call takes some 20 ms and 19 MiB.

use argon2::{Argon2, PasswordHash, PasswordHasher, PasswordVerifier};
use weir_types::access::Secret;
use weir_types::{Error, Result, bail};

const MAX_BYTES: usize = 1024;

pub fn hash(password: &Secret) -> Result<Secret> {
    if password.0.len() > MAX_BYTES {
        bail!(BadRequest, "a password may have at most {MAX_BYTES} bytes");
    }
    let hash: PasswordHash = Argon2::default().hash_password(password.0.as_bytes()).map_err(Error::internal)?;
    Ok(Secret(hash.to_string()))
}

/// With no hash it takes just as long, so that the time does not tell which users exist.
pub fn matches(password: &Secret, stored: Option<&Secret>) -> bool {
    match stored {
        Some(stored) => Argon2::default().verify_password(password.0.as_bytes(), stored.0.as_str()).is_ok(),
        None => hash(password).is_ok_and(|_| false),
    }
}
