//! The console of `weir ui`, which lets in the data directory's owner and nobody else.
//!
//! A link holds a code in its fragment, which browsers send nowhere. The page trades the code for a token, once, so a
//! link in a browser's history is worth nothing. Neither is known to any other listener, or outlives this console.
//!
//! A browser is started with its link as an argument, which on Linux every user can read. So that link has a code of
//! its own, which counts only on a connection that the same user made.

use crate::socket::Sockets;
use axum::{Extension, Router};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use weir_engine::{Caller, Gate};
use weir_types::{Result, bail, error};

const LINK_LIFETIME: Duration = Duration::from_secs(600);

/// Dropping it closes its sockets.
pub struct OwnersConsole {
    owner: Arc<Owner>,
    sockets: Arc<Sockets>,
    router: Router,
}

#[derive(Serialize, Deserialize)]
pub struct ConsoleLinks {
    pub to_print: String,
    pub to_launch: String,
}

/// The two addresses of a connection.
#[derive(Clone, Copy)]
pub struct Ends {
    pub client: SocketAddr,
    pub server: SocketAddr,
}

struct Owner {
    caller: Caller,
    /// By the clock, which goes on while the machine sleeps.
    links_expire: SystemTime,
    /// Its hashes are keyed, so the time of a look-up says nothing of how close a guess was.
    secrets: Mutex<HashMap<String, Secret>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Secret {
    PrintedCode,
    LaunchedCode,
    Token,
}

/// One connection's way in.
#[derive(Clone)]
pub struct Doorway(Arc<Owner>, Ends);

impl OwnersConsole {
    pub fn open(gate: Arc<Gate>, caller: Caller, address: SocketAddr) -> (Self, ConsoleLinks) {
        let codes = [Secret::PrintedCode, Secret::LaunchedCode].map(|kind| (new_secret(), kind));
        let [to_print, to_launch] = codes.each_ref().map(|(code, _)| format!("http://{address}/#code={code}"));
        let owner =
            Owner { caller, links_expire: SystemTime::now() + LINK_LIFETIME, secrets: Mutex::new(codes.into()) };
        let sockets = Arc::new(Sockets::new(gate, Default::default()));
        let console = Self { owner: owner.into(), router: crate::console(sockets.clone()), sockets };
        (console, ConsoleLinks { to_print, to_launch })
    }

    /// For one connection, on the same terms as [`crate::router`].
    pub fn router(&self, ends: Ends) -> Router {
        self.router.clone().layer(Extension(Doorway(self.owner.clone(), ends)))
    }
}

impl Drop for OwnersConsole {
    fn drop(&mut self) {
        self.owner.secrets.lock().clear();
        self.sockets.closing.cancel();
    }
}

impl Doorway {
    /// Takes a link's code or a token, and gives a token.
    pub fn log_in(&self, given: Option<&str>) -> Result<String> {
        let (Self(owner, ends), given) = (self, given.unwrap_or_default());
        let mut secrets = owner.secrets.lock();
        match secrets.get(given) {
            Some(Secret::Token) => return Ok(given.into()),
            Some(Secret::LaunchedCode) if !ends.is_own_user() => {
                bail!(Unauthenticated, "this browser is not known to be yours; open the link that `weir ui` printed")
            }
            Some(_) if SystemTime::now() < owner.links_expire => {}
            _ => bail!(Unauthenticated, "this link has been used, or is too old; run `weir ui` for a new one"),
        }
        let token = new_secret();
        secrets.remove(given);
        secrets.insert(token.clone(), Secret::Token);
        Ok(token)
    }

    pub fn caller(&self, token: Option<&str>) -> Result<Caller> {
        let is_known = token.is_some_and(|token| self.0.secrets.lock().get(token) == Some(&Secret::Token));
        let refusal = || error!(Unauthenticated, "this console opens only with the link from `weir ui`");
        is_known.then(|| self.0.caller.clone()).ok_or_else(refusal)
    }
}

fn new_secret() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 24]>())
}

impl Ends {
    /// On macOS a link reaches the browser in a message, and not as an argument.
    fn is_own_user(self) -> bool {
        cfg!(target_os = "macos") || self.client_user() == Some(rustix::process::geteuid().as_raw())
    }

    /// From Linux's table of sockets. A socket that its process has closed shows as root's, and has no inode.
    fn client_user(self) -> Option<u32> {
        let spelt = |address| match address {
            SocketAddr::V4(own) => Some(format!("{:08X}:{:04X}", u32::from_ne_bytes(own.ip().octets()), own.port())),
            SocketAddr::V6(_) => None,
        };
        let (client, server) = (spelt(self.client)?, spelt(self.server)?);
        let table = std::fs::read_to_string("/proc/net/tcp").ok()?;
        table.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, near, far, _, _, _, _, user, _, inode, ..] if near == client && far == server && inode != "0" => {
                user.parse().ok()
            }
            _ => None,
        })
    }
}
