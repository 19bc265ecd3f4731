//! `weir ui`: a listener on loopback that serves the console to the directory's owner, for as long as the command runs.

use super::Link;
use crate::connections::ACCEPT_PAUSE;
use crate::lifecycle::Lifecycle;
use crate::network::{Allowances, Network};
use crate::operations::ConsoleOptions;
use crate::protocol::{Outcome, Reply};
use crate::site::Site;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use std::net::Ipv4Addr;
use std::pin::pin;
use tokio::net::{TcpListener, TcpStream};
use weir_engine::{Caller, CallerContext, Peer};
use weir_types::{Error, Result, bail};
use weir_web::{Ends, OwnersConsole};

/// Those that have become WebSockets do not count.
const MAX_CONNECTIONS: usize = 64;

pub async fn serve(options: ConsoleOptions, caller: &Caller, lifecycle: &Lifecycle, link: &Link) -> Result<Outcome> {
    if !caller.is_local() {
        bail!(Unauthorized, "`weir ui` is for a local database; a server's console is at its --http address");
    }
    let (gate, mut making_way) = (&lifecycle.gate, pin!(lifecycle.making_way.notified()));
    let owner = gate.owner(CallerContext::clone(&caller.context), Allowances::new(&options.allowed_paths, false)?);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, options.port)).await;
    let listener =
        listener.map_err(|cause| Error::io(format_args!("cannot listen on port {}", options.port), cause))?;
    let (site, server) = (Site::of(&Network::default())?, listener.local_addr()?);
    let (console, links) = OwnersConsole::open(gate.clone(), owner, server);
    // It is the first reply, so there is room.
    link.send_if_room(Reply::Output(serde_json::to_vec(&links).map_err(Error::internal)?.into()));

    let answer = async |stream: TcpStream, client: std::net::SocketAddr| {
        let peer = Peer::Network { address: client.ip(), is_secure: false, certificate_name: None };
        _ = stream.set_nodelay(true);
        site.serve(stream, peer, &console.router(Ends { client, server }), &gate.draining).await;
    };
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, client)) => connections.push(answer(stream, client)),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            },
            Some(()) = connections.next() => {}
            () = link.client_left() => return Ok(Outcome::Finished),
            () = gate.draining.cancelled() => bail!(Cancelled, "the server was stopped"),
            () = &mut making_way => bail!(Cancelled, "`weir serve` has taken over the database; run `weir ui` again"),
        }
    }
}
