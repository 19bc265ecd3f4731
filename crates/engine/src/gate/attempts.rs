//! Slows the guessing of passwords. Failures count by address, so nobody can lock a user out from elsewhere.

use super::Peer;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};
use weir_types::{Result, bail};

const WINDOW: Duration = Duration::from_secs(60);
/// An address may use up the attempts of so many users.
const USERS_PER_ADDRESS: u32 = 20;

/// An address, with the hash of a user's name or, for all users, none.
type Source = (IpAddr, Option<u64>);

pub struct Attempts {
    limit: u32,
    hasher: RandomState,
    /// When the first failure came, and how many there have been.
    failures: Mutex<HashMap<Source, (Instant, u32)>>,
}

/// It counts as a failure from the start, so that leaving early or running side by side gains nothing.
pub struct Attempt<'a>(&'a Attempts, Vec<Source>);

impl Attempts {
    pub fn new(limit: u32) -> Self {
        Self { limit, hasher: RandomState::new(), failures: Mutex::default() }
    }

    pub fn check(&self, peer: &Peer, user: &str) -> Result<()> {
        self.begin(peer, user).map(Attempt::succeed)
    }

    pub fn begin(&self, peer: &Peer, user: &str) -> Result<Attempt<'_>> {
        let Peer::Network { address, .. } = peer else { return Ok(Attempt(self, Vec::new())) };
        let address = match address.to_canonical() {
            // One machine usually has a whole /64.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let sources = [(address, Some(self.hasher.hash_one(user))), (address, None)];
        let mut failures = self.failures.lock();
        failures.retain(|_, (first, count)| *count > 0 && first.elapsed() < WINDOW);
        for (source, limit) in sources.iter().zip([self.limit, self.limit.saturating_mul(USERS_PER_ADDRESS)]) {
            if let Some((first, _)) = failures.get(source).filter(|(_, count)| *count >= limit) {
                let seconds = WINDOW.saturating_sub(first.elapsed()).as_secs() + 1;
                bail!(Overloaded, "too many failed logins; try again in {seconds} s");
            }
        }
        sources.iter().for_each(|&source| failures.entry(source).or_insert((Instant::now(), 0)).1 += 1);
        Ok(Attempt(self, sources.into()))
    }
}

impl Attempt<'_> {
    pub fn succeed(self) {
        let mut failures = self.0.failures.lock();
        for source in self.1 {
            failures.entry(source).and_modify(|(_, count)| *count = count.saturating_sub(1));
        }
    }
}
