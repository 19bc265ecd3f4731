//! Trading a password, or the proof of a key, for a token.

use super::{Gate, Peer};
use crate::accounts::token_for;
use std::sync::atomic::Ordering::Relaxed;
use weir_auth::token::Token;
use weir_auth::{password, service_key};
use weir_types::access::Secret;
use weir_types::{Result, error};

impl Gate {
    pub async fn login(&self, user: &str, given: &str, peer: &Peer) -> Result<Token> {
        let _running = self.enter()?;
        self.attempts.check(peer, user)?;
        let turn = self.hashing.clone().acquire_owned().await;
        // Those ahead in the queue may have used the attempts up.
        let attempt = self.attempts.begin(peer, user)?;
        let role = self.engine.store.accounts().role_named(user).cloned();
        let (given, stored) = (Secret(given.into()), role.as_ref().and_then(|role| role.login.clone()?.password_hash));
        let check = tokio::task::spawn_blocking(move || (password::matches(&given, stored.as_ref()), turn));
        match role.zip(check.await.ok().filter(|(is_right, _)| *is_right)) {
            Some((role, _)) => {
                attempt.succeed();
                token_for(&role, self.limits.token_lifetime)
            }
            None => {
                self.refusals.logins.fetch_add(1, Relaxed);
                // The name is left out, since it may be a password that was typed in the wrong place.
                tracing::warn!(client = peer.address().map(tracing::field::display), "a login failed");
                Err(error!(Unauthenticated, "the user or the password is wrong"))
            }
        }
    }

    /// `jwt` is signed with a key of a service account.
    pub fn exchange(&self, jwt: &str, peer: &Peer) -> Result<Token> {
        let _running = self.enter()?;
        let (user, key) = service_key::claimed_signer(jwt).unwrap_or_default();
        let (attempt, accounts) = (self.attempts.begin(peer, &user)?, self.engine.store.accounts());
        let found = accounts.role_named(&user).and_then(|role| Some((role, role.login.as_ref()?.keys.get(&key)?)));
        let (role, key) = found.ok_or_else(|| error!(Unauthenticated, "the key is not known here, or was dropped"))?;
        service_key::verify(jwt, &key.pem)?;
        attempt.succeed();
        token_for(role, self.limits.token_lifetime)
    }
}
