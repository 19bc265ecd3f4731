//! What every protocol does before it has a session: find out who is calling, and whether there is room.

mod attempts;
mod login;

use crate::caller::Ticket;
use crate::reach::Allowances;
use crate::{Caller, CallerContext, Cancel, Engine, Session};
use attempts::Attempts;
use quick_cache::sync::Cache;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use weir_auth::token;
use weir_store::{Principal, RoleId};
use weir_types::access::Rights;
use weir_types::{Error, Result, bail, error};

const REMEMBERED_TOKENS: usize = 4096;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// YDB's sessions, topic streams and WebSockets, each.
    pub sessions: usize,
    /// Running at once, over all protocols. A stream counts for as long as it works.
    pub requests: usize,
    pub connections: usize,
    pub message_bytes: usize,
    pub query_time: Duration,
    /// For one query's sorts, joins and groups. `None` lets it use whatever is free.
    pub query_memory_bytes: Option<usize>,
    pub idle_transaction: Duration,
    pub idle_session: Duration,
    /// Failed logins a minute, for one user from one address.
    pub login_attempts: u32,
    pub token_lifetime: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            sessions: 1000,
            requests: 1000,
            connections: 4000,
            message_bytes: 64 << 20,
            query_time: Duration::from_secs(2 * 3600),
            query_memory_bytes: None,
            idle_transaction: Duration::from_secs(300),
            idle_session: Duration::from_secs(600),
            login_attempts: 5,
            token_lifetime: Duration::from_secs(12 * 3600),
        }
    }
}

/// How a server treats callers from the network.
#[derive(Default)]
pub struct Policy {
    pub allows_anonymous: bool,
    pub allowances: Allowances,
    pub limits: Limits,
    /// The server's own directory, umask and environment.
    pub context: CallerContext,
}

/// The other end of a connection.
#[derive(Debug, Clone)]
pub enum Peer {
    /// On the socket that only the data directory's owner can reach.
    Local,
    Network {
        address: IpAddr,
        is_secure: bool,
        /// From a client certificate that was verified.
        certificate_name: Option<Arc<str>>,
    },
}

pub struct Gate {
    pub engine: Arc<Engine>,
    pub limits: Limits,
    /// No request starts once this is cancelled, and streams that are only waiting should end.
    pub draining: CancellationToken,
    /// Running requests must end too.
    pub stopping: CancellationToken,
    pub started: SystemTime,
    pub refusals: Refusals,
    allows_anonymous: bool,
    allowances: Arc<Allowances>,
    context: Arc<CallerContext>,
    room: Arc<Semaphore>,
    /// In bytes.
    intake: Arc<Semaphore>,
    verified: Cache<String, Arc<Ticket>>,
    attempts: Attempts,
    /// Checking a password takes a core for a while.
    hashing: Arc<Semaphore>,
}

/// A request counts as running until this is dropped.
pub struct Running {
    _permit: OwnedSemaphorePermit,
}

/// What the gate has turned away since the server started.
#[derive(Default)]
pub struct Refusals {
    /// For lack of room.
    pub requests: AtomicU64,
    pub logins: AtomicU64,
}

impl Peer {
    pub fn address(&self) -> Option<IpAddr> {
        if let Self::Network { address, .. } = self { Some(address.to_canonical()) } else { None }
    }

    pub fn is_secure(&self) -> bool {
        matches!(self, Self::Network { is_secure: true, .. })
    }
}

impl Gate {
    pub fn new(engine: Arc<Engine>, policy: Policy) -> Arc<Self> {
        let Policy { allows_anonymous, allowances, limits, context } = policy;
        Arc::new(Self {
            intake: Semaphore::new(engine.memory.intake_bytes().max(limits.message_bytes)).into(),
            hashing: Semaphore::new(engine.cores.div_ceil(2)).into(),
            engine,
            limits,
            draining: CancellationToken::new(),
            stopping: CancellationToken::new(),
            started: SystemTime::now(),
            refusals: Refusals::default(),
            allows_anonymous,
            allowances: allowances.into(),
            context: context.into(),
            room: Semaphore::new(limits.requests).into(),
            verified: Cache::new(REMEMBERED_TOKENS),
            attempts: Attempts::new(limits.login_attempts),
        })
    }

    /// A token counts before a certificate. It never blocks.
    pub fn admit(&self, token: Option<&str>, peer: &Peer) -> Result<Caller> {
        let (token, accounts) = (token.filter(|token| !token.is_empty()), self.engine.store.accounts());
        let is_open = self.allows_anonymous || matches!(peer, Peer::Local);
        // As YDB does, a server that needs no login passes over a token that is meant for some other service.
        let token = token
            .filter(|token| !is_open || self.verified.contains_key(*token) || token::claimed_user(token).is_some());
        let ticket = token.map(|token| self.ticket(token)).transpose()?;
        let principal = match (&ticket, peer) {
            (Some(ticket), _) => Principal::Role(ticket.user),
            (None, Peer::Local) => return Ok(Caller::local(self.context.clone())),
            (None, Peer::Network { certificate_name: Some(name), .. }) => {
                let unknown = || error!(Unauthenticated, "the client certificate names `{name}`, who is not a user");
                Principal::Role(accounts.role_named(name).filter(|role| role.login.is_some()).ok_or_else(unknown)?.id)
            }
            (None, _) if self.allows_anonymous => Principal::Anonymous,
            (None, _) => bail!(Unauthenticated, "this server needs a login: give a user, a token or a key"),
        };
        accounts.check(principal, "", Rights::CONNECT)?;
        let mut caller =
            Caller::remote(principal, self.context.clone(), self.allowances.clone(), self.limits.query_memory_bytes);
        (caller.ticket, caller.address) = (ticket, peer.address());
        Ok(caller)
    }

    /// The data directory's owner, who has proved that to a listener. Its files and commands are a network caller's.
    pub fn owner(&self, context: CallerContext, allowances: Allowances) -> Caller {
        Caller::remote(Principal::Administrator, context.into(), allowances.into(), self.limits.query_memory_bytes)
    }

    /// Whether someone who was admitted has been neither dropped nor barred since.
    pub fn still_admits(&self, principal: Principal) -> bool {
        self.engine.store.accounts().check(principal, "", Rights::CONNECT).is_ok()
    }

    fn ticket(&self, text: &str) -> Result<Arc<Ticket>> {
        let accounts = self.engine.store.accounts();
        if let Some(known) = self.verified.get(text).filter(|own| !own.was_ended(&accounts) && !own.has_expired()) {
            return Ok(known);
        }
        let signer = token::claimed_user(text).map(RoleId).and_then(|id| Some((id, Ticket::key_of(&accounts, id)?)));
        let (user, key) = signer.ok_or_else(token::refusal)?;
        let ticket = Arc::new(Ticket { user, key: key.clone(), expires: token::verify(text, key)? });
        self.verified.insert(text.into(), ticket.clone());
        Ok(ticket)
    }

    pub fn enter(&self) -> Result<Running> {
        if self.draining.is_cancelled() {
            bail!(Unavailable, "the server is stopping");
        }
        let full = |_| self.refuse(format_args!("is running its limit of {} requests", self.limits.requests));
        Ok(Running { _permit: self.room.clone().try_acquire_owned().map_err(full)? })
    }

    /// Room for a large message. The largest that is allowed always fits alone.
    pub fn take_in(&self, bytes: usize) -> Result<Running> {
        let full = |_| self.refuse("has no memory for another large request now");
        let bytes = bytes.min(self.limits.message_bytes) as u32;
        Ok(Running { _permit: self.intake.clone().try_acquire_many_owned(bytes).map_err(full)? })
    }

    fn refuse(&self, why: impl std::fmt::Display) -> Error {
        self.refusals.requests.fetch_add(1, Relaxed);
        error!(Overloaded, "the server {why}; retry")
    }

    pub fn admits_anyone(&self) -> bool {
        self.allows_anonymous || self.engine.store.accounts().roles().any(|role| role.login.is_some())
    }

    pub fn is_idle(&self) -> bool {
        self.running_requests() == 0
    }

    /// Those that count towards the limit.
    pub fn running_requests(&self) -> usize {
        self.limits.requests - self.room.available_permits()
    }

    /// Runs blocking work on a thread of its own. It is cancelled if the future is dropped, or the server stops.
    /// `ending` cancels it too. It then fails with that cause only if it has really stopped short.
    pub async fn run_until<T: Send + 'static>(
        &self,
        caller: Caller,
        ending: impl Future<Output = Error>,
        work: impl FnOnce(&Session<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (running, engine, cancel) = (self.enter()?, self.engine.clone(), Cancel::default());
        let abandoned = scopeguard::guard(cancel.clone(), |cancel| cancel.cancel(error!(Cancelled, "the client left")));
        let mut work = tokio::task::spawn_blocking(move || {
            let _running = running;
            let session = engine.session(cancel, caller);
            session.conclude(session.check_caller().and_then(|()| work(&session)))
        });
        let joined = tokio::select! {
            biased;
            joined = &mut work => joined,
            cause = self.stopping.run_until_cancelled(ending) => {
                abandoned.cancel(cause.unwrap_or_else(|| error!(Unavailable, "the server is stopping")));
                // The work may have committed just before; then its outcome stands.
                work.await
            }
        };
        joined.map_err(|panic| Error::new(weir_types::ErrorKind::Internal, panic.to_string()))?
    }
}
