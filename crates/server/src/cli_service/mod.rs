//! The server's end of `weir.Cli/Run`: a thin adapter from commands to a [`Session`].

mod access;
mod console;
mod export;
mod hits;
mod inputs;
mod link;
mod operations;
mod results;
mod shell;
mod topics;
mod work;

pub(crate) use link::Link;

use crate::codec::{self, Receiving};
use crate::export_protocol::{ExportCommand, ExportSource};
use crate::lent_files::BorrowedTree;
use crate::lifecycle::{Admission, Lifecycle};
use crate::login_service::refusal;
use crate::operations::OperationCommand;
use crate::protocol::*;
use crate::shell_protocol::ShellCommand;
use futures::FutureExt;
use hyper::body::Incoming;
use results::Printer;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::sync::mpsc;
use tonic::body::Body;
use weir_auth::TICKET_HEADER;
use weir_engine::{Caller, ClientFiles, Gate, Peer, Session};
use weir_types::{Error, Result, bail, error};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct CliService {
    gate: Arc<Gate>,
    lifecycle: Arc<Lifecycle>,
    transactions: Arc<shell::Transactions>,
}

impl CliService {
    pub fn new(gate: Arc<Gate>, lifecycle: Arc<Lifecycle>) -> Self {
        Self { gate, lifecycle, transactions: Arc::default() }
    }

    /// Nothing is read from a caller who has not been admitted.
    pub fn call(&self, request: http::Request<Incoming>, peer: &Peer) -> http::Response<Body> {
        let token = request.headers().get(TICKET_HEADER).map(|token| String::from_utf8_lossy(token.as_bytes()));
        let (remote, message_bytes) = match peer {
            Peer::Local => (None, MAX_MESSAGE_BYTES),
            Peer::Network { .. } => match self.gate.admit(token.as_deref(), peer) {
                Ok(caller) => (Some(caller), self.gate.limits.message_bytes),
                Err(error) => return refusal(error).into_http(),
            },
        };
        let (uploads, (replies, queued)) = (Receiving::new(request.into_body(), message_bytes), mpsc::channel(4));
        let answer = self.clone().answer(uploads, replies.clone(), remote);
        // The client may have left.
        tokio::spawn(async move { replies.send(answer.await.unwrap_or_else(Reply::Failed)).await.is_ok() });
        let mut response = http::Response::new(codec::sending(queued));
        response.headers_mut().insert(http::header::CONTENT_TYPE, codec::CONTENT_TYPE);
        response
    }

    /// Runs a call, and gives its last reply.
    async fn answer(
        self,
        mut uploads: Receiving<Upload>,
        replies: mpsc::Sender<Reply>,
        remote: Option<Caller>,
    ) -> Result<Reply> {
        let _counted = remote.as_ref().map(|_| self.gate.enter()).transpose()?;
        let Some(Upload::Request(request)) = uploads.message().await? else {
            bail!(BadRequest, "the call does not begin with a request");
        };
        match (serde_json::from_str(request.command.get()), remote) {
            (Ok(Command::Stop), None) => self.lifecycle.stop(),
            (Ok(Command::MakeWay), None) => self.lifecycle.make_way().await?,
            (Ok(Command::Stop | Command::MakeWay), _) => bail!(Unauthorized, "a server is stopped on its own machine"),
            (command, remote) => {
                self.gate.engine.require_primary()?;
                let running = match self.lifecycle.admit(&request.build, request.settings).await? {
                    Admission::Run(running) => running,
                    Admission::Restart(_) if remote.is_some() => bail!(Unavailable, "the server is stopping"),
                    Admission::Restart(settings) => return Ok(Reply::Restart(settings)),
                };
                let command = command.map_err(|cause| match remote {
                    None => error!(
                        Unsupported,
                        "another version of Weir is serving this directory ({cause}); try `weir stop`"
                    ),
                    Some(_) => error!(
                        Unsupported,
                        "the server is Weir {}, which does not know this command ({cause})",
                        env!("CARGO_PKG_VERSION")
                    ),
                })?;
                let link = Arc::new(Link::new(uploads, replies, remote.is_none()));
                let lends_files = remote.is_some() && matches!(&command, Command::Export(own) if own.loan().is_some());
                let tree = || Arc::new(BorrowedTree::new(link.clone()));
                let files = lends_files.then(|| ClientFiles { tree: tree(), context: request.caller.clone() });
                let caller = remote.unwrap_or_else(|| Caller::local(request.caller));
                if let Command::Operation(OperationCommand::Console(options)) = command {
                    return console::serve(options, &caller, &self.lifecycle, &link).await.map(Reply::Done);
                } else if matches!(&command, Command::Shell(own) if matches!(**own, ShellCommand::Begin)) {
                    return self
                        .transactions
                        .hold(&self.gate, &caller, &link)
                        .await
                        .map(Outcome::Shell)
                        .map(Reply::Done);
                }
                let then_exit = matches!(command, Command::Operation(OperationCommand::Status { then_exit: true }))
                    && caller.is_local();
                let outcome = self.supervise(command, caller, files, link).await;
                drop(running);
                if then_exit {
                    self.lifecycle.close_if_unused();
                }
                return outcome.map(Reply::Done);
            }
        }
        Ok(Reply::Done(Outcome::Finished))
    }

    /// Runs a command on its own thread, reports its progress, and cancels it when there is cause.
    async fn supervise(
        &self,
        mut command: Command,
        caller: Caller,
        files: Option<ClientFiles>,
        link: Arc<Link>,
    ) -> Result<Outcome> {
        let reports_progress = matches!(command, Command::Import { .. } | Command::Export(_) | Command::Generate(_));
        // It could wait for ever, and has committed all that it has written out.
        let ends_on_drain = matches!(command, Command::Topic(TopicCommand::Read { .. }));
        let is_interruptible = matches!(command, Command::Shell(_));
        let ending = if ends_on_drain { &self.gate.draining } else { &self.gate.stopping };
        let time_limit = (!caller.is_local()).then(|| limit_time(&mut command, self.gate.limits.query_time)).flatten();
        let mut overtime = pin!(tokio::time::sleep(time_limit.unwrap_or(Duration::MAX)));
        let mut work = tokio::task::spawn_blocking({
            let (service, link) = (self.clone(), link.clone());
            move || {
                let mut session = service.gate.engine.session(link.cancel.clone(), caller);
                session.client_files = files;
                if let Some(work) = work::of(&command, &link.progress) {
                    session.announce(work);
                }
                session.conclude(run(&session, command, &link, &service))
            }
        })
        .map(|joined| joined.map_err(Error::internal)?);
        let cause = loop {
            tokio::select! {
                biased;
                outcome = &mut work => return outcome,
                () = link.client_left() => break error!(Cancelled, "the client left"),
                () = link.interrupted(), if is_interruptible => break Error::cancelled(),
                () = ending.cancelled() => break error!(Cancelled, "the server was stopped"),
                () = &mut overtime, if time_limit.is_some() => break error!(Timeout, "the query ran past the server's time limit"),
                () = tokio::time::sleep(PROGRESS_INTERVAL), if reports_progress => {
                    let (rows, bytes) = (link.progress.rows.load(Relaxed), link.progress.bytes.load(Relaxed));
                    link.send_if_room(Reply::Progress(Progress { rows, bytes }));
                }
            }
        };
        link.cancel.cancel(cause);
        // The work may have committed just before; then its outcome stands.
        work.await
    }
}

/// Gives the time that the whole command may take, if it is a query. A stream's executions are each timed by themselves.
fn limit_time(command: &mut Command, limit: Duration) -> Option<Duration> {
    match command {
        Command::Query(query) => {
            query.options.timeout = Some(query.options.timeout.map_or(limit, |own| own.min(limit)));
            None
        }
        Command::Export(export) => {
            matches!(&**export, ExportCommand::File { export, .. } if matches!(export.source, ExportSource::Query { .. })).then_some(limit)
        }
        Command::Search { .. } | Command::Shell(_) => Some(limit),
        _ => None,
    }
}

fn run(session: &Session<'_>, command: Command, link: &Arc<Link>, service: &CliService) -> Result<Outcome> {
    Ok(match command {
        Command::Query(query) if !query.keys.is_empty() => {
            let Query { text, keys, options, parameters, output, .. } = *query;
            Outcome::Executed(session.execute_for_keys(
                (&text, &keys),
                options,
                &parameters,
                &mut Printer::new(output, link),
            )?)
        }
        Command::Query(query) => {
            let Query { text, options, parameters, input, output, .. } = *query;
            let input = inputs::open(input.into_iter().collect(), link).next().transpose()?;
            Outcome::Executed(session.execute(&text, options, &parameters, input, &mut Printer::new(output, link))?)
        }
        Command::ReadTable { range, columns, ordered, output } => {
            session.read_table(&range, &columns, ordered, &mut Printer::new(output, link))?;
            Outcome::Finished
        }
        Command::CountRows { range } => Outcome::Counted(session.count_rows(&range)?),
        Command::Import { options, inputs } => {
            Outcome::Imported(session.import(&options, inputs::open_with_buckets(session, inputs, link)?, &**link)?)
        }
        Command::Infer { options, inputs } => {
            Outcome::Inferred(session.infer(&options, inputs::open_with_buckets(session, inputs, link)?)?)
        }
        Command::List { path, recursive } => Outcome::Listed(session.list(&path, recursive)?),
        Command::Describe { path } => Outcome::Described(session.describe(&path)?.into()),
        Command::DropTable { path } => {
            session.drop_table(&path)?;
            Outcome::Finished
        }
        Command::DropView { path } => session.drop_view(&path).map(|()| Outcome::Finished)?,
        Command::MakeDirectory { path } => match session.make_directory(&path)? {
            true => Outcome::Finished,
            false => Outcome::Unchanged,
        },
        Command::RemoveDirectory { path, recursive } => {
            session.remove_directory(&path, recursive).map(|()| Outcome::Finished)?
        }
        Command::Search { search, limit, layout, output } => {
            match layout {
                HitLayout::Rows => session.search(&search, limit, &mut Printer::new(output, link))?,
                HitLayout::Excerpts { is_coloured } => session.search(
                    &search,
                    limit,
                    &mut hits::Excerpts::new(search.needle()?, is_coloured, output, link),
                )?,
            }
            Outcome::Finished
        }
        Command::Generate(options) => session.generate(&options, &link.progress).map(|()| Outcome::Finished)?,
        Command::Compact => session.compact().map(|()| Outcome::Finished)?,
        Command::Topic(command) => topics::run(session, command, link)?,
        Command::Export(command) => Outcome::Export(export::run(session, *command, link)?),
        Command::Access(command) => Outcome::Access(access::run(session, command)?),
        Command::Operation(command) => Outcome::Operation(operations::run(session, command, &service.lifecycle)?),
        Command::Shell(command) => Outcome::Shell(service.transactions.run(session, *command, link)?),
        Command::Stop | Command::MakeWay => unreachable!("these concern the server, and never reach a session"),
    })
}
