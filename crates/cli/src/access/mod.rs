//! The commands about who is calling, and who may do what.

mod permissions;
mod users;

pub use permissions::{Permissions, permissions_of, permissions_text};
pub use users::User;

use crate::database::Database;
use crate::failure::{Failure, unexpected};
use crate::prompt::confirm;
use crate::streams::print;
use clap::Subcommand;
use weir_server::access_protocol::{AccessCommand, AccessOutcome};
use weir_server::client::block_on;
use weir_server::protocol::{Command, Outcome};
use weir_wire::proto::discovery::{ListEndpointsRequest, ListEndpointsResponse, ListEndpointsResult};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Discovery {
    /// Print the user that the server takes you for
    #[command(after_help = "Example:\n  weir -p prod discovery whoami -g")]
    Whoami {
        /// Add the user's groups
        #[arg(short, long)]
        groups: bool,
    },
    /// Print the address that the server gives to SDKs
    #[command(after_help = "Example:\n  weir -p prod discovery list")]
    List,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Auth {
    /// Log in, and print the token
    #[command(after_help = "Example:\n  weir -e grpcs://db.example --user ann auth get-token -f > token")]
    GetToken {
        /// Do not ask before showing it
        #[arg(short, long)]
        force: bool,
    },
}

impl Discovery {
    pub fn run(self, database: &Database) -> Result<(), Failure> {
        let Self::Whoami { groups: with_groups } = self else { return print(&endpoints(database)?) };
        let AccessOutcome::Identity(identity) = ask(database, AccessCommand::WhoAmI)? else { return Err(unexpected()) };
        let user = (!identity.user.is_empty()).then(|| format!("User SID: {}\n", identity.user));
        let groups = (with_groups && !identity.groups.is_empty())
            .then(|| format!("Group SIDs:\n{}\n", identity.groups.join("\n")));
        print(&user.into_iter().chain(groups).collect::<Vec<_>>().join("\n"))
    }
}

fn endpoints(database: &Database) -> Result<String, Failure> {
    let Database::Remote(connector, _) = database else {
        return Err(Failure::Misuse("the local database has no address; `weir serve --grpc PORT` gives it one".into()));
    };
    let request = ListEndpointsRequest { database: weir_types::DATABASE.into(), ..Default::default() };
    let listed: ListEndpointsResult = block_on(async {
        let path = "/Ydb.Discovery.V1.DiscoveryService/ListEndpoints";
        let response: ListEndpointsResponse = connector.connect().await?.unary(path, request).await?;
        weir_wire::unpack(response.operation)
    })?;
    let lines = listed.endpoints.iter().map(|own| {
        let services: String = own.service.iter().map(|name| format!(" #{name}")).collect();
        format!("grpc{}://{}:{} [{}]{services}\n", if own.ssl { "s" } else { "" }, own.address, own.port, own.location)
    });
    Ok(lines.collect())
}

impl Auth {
    pub fn run(self, database: &Database, assume_yes: bool) -> Result<(), Failure> {
        let Self::GetToken { force } = self;
        let missing =
            || Failure::Misuse("there is no login to get a token with; give -e, and --user or --sa-key-file".into());
        let Database::Remote(connector, _) = database else { return Err(missing()) };
        let token = block_on(connector.token())?.ok_or_else(missing)?;
        if force || assume_yes || confirm("Whoever sees the token can act as you. Print it?")? {
            print(&format!("{}\n", token.0))?;
        }
        Ok(())
    }
}

fn ask(database: &Database, command: AccessCommand) -> Result<AccessOutcome, Failure> {
    let Outcome::Access(outcome) = database.run(&Command::Access(command), &mut ())? else { return Err(unexpected()) };
    Ok(outcome)
}
