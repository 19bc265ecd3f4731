//! How two nodes show each other that they have the cluster's key, before any HTTP/2.
//!
//! Each sends a random number, and then its version with an HMAC of both numbers, that version and the connection's
//! binding. The binding differs between any two connections that someone in the middle could join, so a proof cannot
//! be passed on. The caller proves itself first, so a stranger who connects gets nothing to guess the key from.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use weir_auth::Stream;
use weir_types::{Error, Result, bail, error};

const GREETING: &[u8; 8] = b"WEIRNODE";
/// No client of HTTP/2 starts with it.
pub const FIRST_BYTE: u8 = GREETING[0];
const MIN_KEY_BYTES: usize = 16;
const MAX_KEY_BYTES: u64 = 64 << 10;
const ACCEPTED: u8 = 1;
const REFUSED: u8 = 0;

type Nonce = [u8; 32];

/// What all the nodes of a cluster have in common.
#[derive(Clone)]
pub struct Credentials {
    key: Hmac<Sha256>,
    pub version: String,
}

/// One greeting, as both ends see it.
struct Exchange<'a> {
    credentials: &'a Credentials,
    nonces: [Nonce; 2],
    binding: &'a [u8],
}

#[derive(Clone, Copy)]
enum Side {
    Caller,
    Called,
}

impl Credentials {
    /// Space around the key does not count, since editors add and drop line ends.
    pub fn read(key_file: &Path, version: &str) -> Result<Self> {
        let shown = key_file.display();
        let advice = format!("`(umask 077; openssl rand -hex 32 > {shown})` makes one, to be copied to every node");
        let unreadable = |cause| error!(BadRequest, "cannot read the cluster's key from {shown}: {cause}; {advice}");
        let (file, mut key) = (std::fs::File::open(key_file).map_err(unreadable)?, Vec::new());
        std::io::Read::read_to_end(&mut std::io::Read::take(&file, MAX_KEY_BYTES + 1), &mut key).map_err(unreadable)?;
        if key.trim_ascii().len() < MIN_KEY_BYTES || key.len() as u64 > MAX_KEY_BYTES {
            bail!(BadRequest, "the key in {shown} must have from {MIN_KEY_BYTES} to {MAX_KEY_BYTES} bytes; {advice}");
        }
        if file.metadata()?.permissions().mode() & 0o004 != 0 {
            tracing::warn!("every user of this machine can read {shown}, and with it all data; try `chmod 600`");
        }
        Ok(Self { key: Hmac::new_from_slice(key.trim_ascii()).expect("HMAC takes any key"), version: version.into() })
    }

    pub(crate) async fn call(&self, stream: &mut impl Stream, binding: &[u8]) -> Result<()> {
        let own = send_nonce(stream).await?;
        let exchange = Exchange { credentials: self, nonces: [own, receive_nonce(stream).await?], binding };
        exchange.prove(stream, Side::Caller).await?;
        if stream.read_u8().await? != ACCEPTED {
            return Err(other_key());
        }
        self.check_version(&exchange.check(stream, Side::Called).await?)
    }

    pub(crate) async fn answer(&self, stream: &mut impl Stream, binding: &[u8]) -> Result<()> {
        let nonces = [receive_nonce(stream).await?, send_nonce(stream).await?];
        let exchange = Exchange { credentials: self, nonces, binding };
        let version = exchange.check(stream, Side::Caller).await;
        stream.write_u8(if version.is_ok() { ACCEPTED } else { REFUSED }).await?;
        stream.flush().await?;
        let version = version?;
        exchange.prove(stream, Side::Called).await?;
        self.check_version(&version)
    }

    fn check_version(&self, other: &str) -> Result<()> {
        if other != self.version {
            bail!(BadRequest, "it is Weir {other}, and this is Weir {}; all nodes need one version", self.version);
        }
        Ok(())
    }
}

impl Exchange<'_> {
    fn mac(&self, side: Side, version: &[u8]) -> Hmac<Sha256> {
        let head = self.credentials.key.clone().chain_update([side as u8, version.len() as u8]);
        head.chain_update(version).chain_update(self.nonces.as_flattened()).chain_update(self.binding)
    }

    async fn prove(&self, stream: &mut impl Stream, side: Side) -> Result<()> {
        let version = self.credentials.version.as_bytes();
        let proof = self.mac(side, version).finalize().into_bytes();
        stream.write_all(&[&[version.len() as u8], version, &proof].concat()).await?;
        Ok(stream.flush().await?)
    }

    /// Gives the other side's version.
    async fn check(&self, stream: &mut impl Stream, side: Side) -> Result<String> {
        let (mut version, mut proof) = (vec![0; stream.read_u8().await?.into()], [0; 32]);
        stream.read_exact(&mut version).await?;
        stream.read_exact(&mut proof).await?;
        self.mac(side, &version).verify_slice(&proof).map_err(|_| other_key())?;
        Ok(String::from_utf8_lossy(&version).into())
    }
}

async fn send_nonce(stream: &mut impl Stream) -> Result<Nonce> {
    let nonce: Nonce = rand::random();
    stream.write_all(&[&GREETING[..], &nonce].concat()).await?;
    stream.flush().await?;
    Ok(nonce)
}

async fn receive_nonce(stream: &mut impl Stream) -> Result<Nonce> {
    for expected in GREETING {
        if stream.read_u8().await? != *expected {
            return Err(not_a_node());
        }
    }
    let mut nonce = Nonce::default();
    stream.read_exact(&mut nonce).await?;
    Ok(nonce)
}

fn other_key() -> Error {
    error!(Unauthenticated, "it has another cluster key; every node needs the same --cluster-key-file")
}

pub(crate) fn not_a_node() -> Error {
    error!(
        BadRequest,
        "it does not answer as a node. A primary needs --cluster-key-file, and is at grpcs:// if it has TLS, \
         or else at grpc://"
    )
}
