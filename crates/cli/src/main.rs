//! The `weir` command, which also answers to `ydb`. It is always a client of a server.
//!
//! Results go to standard output and everything else to standard error. Every failure exits 1.

mod access;
mod allocator;
mod args;
mod check;
mod cluster;
mod config;
mod database;
mod dump;
mod export;
mod failure;
mod import;
mod inputs;
mod logging;
mod manual;
mod parameter_flags;
mod pretty;
mod prompt;
mod query;
mod read_flags;
mod report;
mod running;
mod scheme;
mod search;
mod serve;
mod shell;
mod status;
mod streams;
mod table_read;
mod topic;
mod ui;
mod workload;

use args::{Args, Command, Scripting, Table, TableQuery, Tools};
use database::{Database, Local};
use failure::Failure;
use std::io::Write;
use std::process::ExitCode;
use streams::{note, print};
use weir_server::protocol;

fn main() {
    let code = serve::parse_with_config().and_then(run).map_or_else(Failure::report, |()| ExitCode::SUCCESS);
    let _ = std::io::stdout().flush();
    // The allocator would give its pages back one by one, which is a twentieth of a small query's time.
    signal_hook::low_level::exit((code != ExitCode::SUCCESS).into())
}

fn run(args: Args) -> Result<(), Failure> {
    let database = || Database::chosen_by(&args.global);
    let Some(command) = args.command else { return shell::run(&args.global) };
    if !matches!(command, Command::Serve(_)) {
        streams::exit_on_interrupt()?;
    }
    match command {
        Command::Sql(script) => script.run(&database()?, false),
        Command::Yql(script) | Command::Scripting(Scripting::Yql(script)) => script.run(&database()?, true),
        Command::Table(Table::Query(query)) => match *query {
            TableQuery::Execute(query) => query.run(&database()?, protocol::Mode::Run),
            TableQuery::Explain(query) => query.run(&database()?),
        },
        Command::Table(Table::Read(read)) => read.run(&database()?),
        Command::Config(config) => config.run(&args.global),
        Command::Table(Table::Drop { path }) => {
            database()?.run(&protocol::Command::DropTable { path }, &mut ()).map(drop)
        }
        Command::Scheme(scheme) => scheme.run(&database()?, args.global.assume_yes),
        Command::Search(search) => search.run(&database()?),
        Command::Tools(Tools::Generate(generate)) => generate.run(&database()?),
        Command::Tools(Tools::Compact) => database()?.run(&protocol::Command::Compact, &mut ()).map(drop),
        Command::Topic(topic) => topic.run(&database()?, &args.global),
        Command::Transfer(transfer) => transfer.run(&database()?),
        Command::Workload(workload) => workload.run(&database()?),
        Command::Import(import) => import.run(&database()?),
        Command::Export(export) => export.run(&database()?),
        Command::Tools(Tools::Dump(dump)) => dump.run(&database()?),
        Command::Tools(Tools::Restore(restore)) => restore.run(&database()?),
        Command::Tools(Tools::Infer(infer)) => infer.run(&database()?),
        Command::User(user) => user.run(&database()?),
        Command::Auth(auth) => auth.run(&database()?, args.global.assume_yes),
        Command::Discovery(discovery) => discovery.run(&database()?),
        Command::Status(status) => status.run(&database()?),
        Command::Check(check) => check.run(&database()?),
        Command::Query(running) => running.run(&database()?),
        Command::Ui(ui) => ui.run(&database()?),
        Command::Cluster(cluster) => cluster.run(&database()?),
        Command::Completion(completion) => completion.run(),
        Command::Man(pages) => pages.run(),
        Command::Serve(_) | Command::Stop if args.global.names_endpoint() => {
            Err(Failure::Misuse("`serve` and `stop` act on a local directory, and take no --endpoint".into()))
        }
        Command::Serve(serve) => serve.run(&Local::chosen_by(&args.global)?),
        Command::Stop => Local::chosen_by(&args.global)?.stop(),
        Command::Version { semantic, check, .. } => {
            if check {
                note("Weir never goes online to look for a newer version.");
            }
            print(&format!("{}{}\n", if semantic { "" } else { "Weir " }, env!("CARGO_PKG_VERSION")))
        }
    }
}
