//! The server's end of `weir.Cli/Run`: a thin adapter from commands to a [`Session`].

mod export;
mod hits;
mod inputs;
mod link;
mod results;
mod topics;

use crate::codec::Tagged;
use crate::lifecycle::{Admission, Lifecycle};
use crate::protocol::{Command, HitLayout, MAX_MESSAGE_BYTES, Outcome, Progress, Query, RUN_PATH, Reply, Upload};
use futures::FutureExt;
use futures::future::BoxFuture;
use hyper::body::Incoming;
use link::Link;
use results::Printer;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{Status, Streaming};
use weir_engine::{CallerContext, Engine, Session};
use weir_types::{Result, bail, error};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct CliService {
    engine: Arc<Engine>,
    lifecycle: Arc<Lifecycle>,
}

impl hyper::service::Service<http::Request<Incoming>> for CliService {
    type Response = http::Response<tonic::body::Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn call(&self, request: http::Request<Incoming>) -> Self::Future {
        if request.uri().path() != RUN_PATH {
            return std::future::ready(Ok(Status::unimplemented(request.uri().path()).into_http())).boxed();
        }
        let service = self.clone();
        let run = tower::service_fn(move |uploads: tonic::Request<Streaming<Upload>>| {
            let (replies, queued) = mpsc::channel(4);
            let service = service.clone();
            tokio::spawn(async move {
                let last = service.answer(uploads.into_inner(), replies.clone()).await.unwrap_or_else(Reply::Failed);
                // The client may have left.
                let _ = replies.send(last).await;
            });
            std::future::ready(Ok(tonic::Response::new(ReceiverStream::new(queued).map(Ok))))
        });
        let mut grpc =
            tonic::server::Grpc::new(Tagged::<Reply, Upload>::default()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        async move { Ok(grpc.streaming(run, request).await) }.boxed()
    }
}

impl CliService {
    pub fn new(engine: Arc<Engine>, lifecycle: Arc<Lifecycle>) -> Self {
        Self { engine, lifecycle }
    }

    /// Runs a call, and gives its last reply.
    async fn answer(self, mut uploads: Streaming<Upload>, replies: mpsc::Sender<Reply>) -> Result<Reply> {
        let Ok(Some(Upload::Request(request))) = uploads.message().await else {
            bail!(BadRequest, "the call does not begin with a request");
        };
        let command = serde_json::from_str(request.command.get());
        match command {
            Ok(Command::Stop) => self.lifecycle.stop(),
            Ok(Command::MakeWay) => self.lifecycle.make_way().await?,
            command => {
                let _running = match self.lifecycle.admit(&request.build, request.settings).await? {
                    Admission::Run(running) => running,
                    Admission::Restart(settings) => return Ok(Reply::Restart(settings)),
                };
                let command = command.map_err(|cause| {
                    error!(Unsupported, "another version of Weir is serving this directory ({cause}); try `weir stop`")
                })?;
                let link = Arc::new(Link::new(uploads, replies));
                return self.supervise(command, request.caller, link).await.map(Reply::Done);
            }
        }
        Ok(Reply::Done(Outcome::Finished))
    }

    /// Runs a command on its own thread, reports its progress, and cancels it when there is cause.
    async fn supervise(&self, command: Command, caller: CallerContext, link: Arc<Link>) -> Result<Outcome> {
        let reports_progress = matches!(command, Command::Import { .. } | Command::Export(_) | Command::Generate(_));
        let mut work = tokio::task::spawn_blocking({
            let (engine, link) = (self.engine.clone(), link.clone());
            move || {
                run(&engine.session(link.cancel.clone(), caller), command, &link)
                    .map_err(|error| link.cancel.explain(error))
            }
        })
        .map(|joined| joined.map_err(|panic| error!(Internal, "{panic}"))?);
        let cause = loop {
            tokio::select! {
                biased;
                outcome = &mut work => return outcome,
                () = link.client_left() => break error!(Cancelled, "the client left"),
                () = self.lifecycle.stopping.cancelled() => break error!(Cancelled, "the server was stopped"),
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

fn run(session: &Session<'_>, command: Command, link: &Arc<Link>) -> Result<Outcome> {
    Ok(match command {
        Command::Query(query) => {
            let Query { text, options, parameters, input, output } = *query;
            let input = inputs::open(input.into_iter().collect(), link).next().transpose()?;
            Outcome::Executed(session.execute(&text, options, &parameters, input, &mut Printer::new(output, link))?)
        }
        Command::ReadTable { range, columns, ordered, output } => {
            session.read_table(&range, &columns, ordered, &mut Printer::new(output, link))?;
            Outcome::Finished
        }
        Command::CountRows { range } => Outcome::Counted(session.count_rows(&range)?),
        Command::Import { options, inputs } => {
            Outcome::Imported(session.import(&options, inputs::open(inputs, link), &**link)?)
        }
        Command::Infer { options, inputs } => Outcome::Inferred(session.infer(&options, inputs::open(inputs, link))?),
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
        Command::Stop | Command::MakeWay => unreachable!("these concern the server, and never reach a session"),
    })
}
