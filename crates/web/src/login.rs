//! Who is at the other end of a socket.
//!
//! A browser can set no header, so a password comes in a message, and never in a URL.

use crate::owner::Doorway;
use crate::request::Login;
use axum::http::{HeaderMap, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use std::time::SystemTime;
use weir_engine::{Caller, Gate, Peer, Principal};
use weir_types::{Error, Result, bail, error};

/// The token is checked again for each query, so a socket outlives neither it nor its user.
pub struct Visitor {
    pub peer: Peer,
    /// On the listener of `weir ui`, where nothing else logs anyone in.
    doorway: Option<Doorway>,
    token: Option<String>,
}

pub enum Welcome {
    /// The token that a password or a link was traded for, and its expiry.
    Token(String, Option<SystemTime>),
    AsAsked,
    /// The login failed for this reason, on a server that needs none.
    Anonymous(Error),
}

impl Visitor {
    pub fn new(peer: Peer, doorway: Option<Doorway>) -> Self {
        Self { peer, doorway, token: None }
    }

    pub fn caller(&self, gate: &Gate) -> Result<Caller> {
        match &self.doorway {
            Some(doorway) => doorway.caller(self.token.as_deref()),
            None => gate.admit(self.token.as_deref(), &self.peer),
        }
    }

    pub async fn log_in(&mut self, gate: &Gate, login: Login) -> Result<Welcome> {
        if let Some(doorway) = &self.doorway {
            let token = doorway.log_in(login.token.as_deref())?;
            return Ok(Welcome::Token(self.token.insert(token).clone(), None));
        }
        let (token, welcome) = match login {
            Login { username: None, password: None, token: Some(token) } => (Some(token), Welcome::AsAsked),
            Login { username: None, password: None, token: None } => (None, Welcome::AsAsked),
            Login { username: Some(user), password, token: None } => {
                match gate.login(&user, &password.unwrap_or_default(), &self.peer).await {
                    Ok(token) => (Some(token.text.0.clone()), Welcome::Token(token.text.0, Some(token.expires))),
                    Err(refusal) if self.may_be_anonymous(gate) => (None, Welcome::Anonymous(refusal)),
                    Err(refusal) => return Err(refusal),
                }
            }
            _ => bail!(BadRequest, "log in with `username` and `password`, or else with `token`"),
        };
        gate.admit(token.as_deref(), &self.peer)?;
        self.token = token;
        Ok(welcome)
    }

    fn may_be_anonymous(&self, gate: &Gate) -> bool {
        gate.admit(None, &self.peer).is_ok_and(|caller| caller.principal == Principal::Anonymous)
    }
}

/// What the request that opens a socket offers, if anything.
pub fn offered(headers: &HeaderMap, token_in_url: Option<String>) -> Result<Option<Login>> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let with_token = |token: &str| Login { token: Some(token.into()), ..Login::default() };
    let Some(authorization) = text(header::AUTHORIZATION.as_str()) else {
        return Ok(text("x-ydb-auth-ticket").or(token_in_url.as_deref()).map(with_token));
    };
    let login = authorization.split_once(' ').and_then(|(scheme, rest)| match &*scheme.to_ascii_lowercase() {
        "bearer" => Some(with_token(rest.trim())),
        "basic" => {
            let pair = String::from_utf8(BASE64_STANDARD.decode(rest.trim()).ok()?).ok()?;
            let (user, password) = pair.split_once(':')?;
            Some(Login { username: Some(user.into()), password: Some(password.into()), token: None })
        }
        _ => None,
    });
    login.map(Some).ok_or_else(|| error!(Unauthenticated, "Authorization must be `Bearer` and a token, or `Basic`"))
}
