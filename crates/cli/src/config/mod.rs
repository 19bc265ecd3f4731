//! `config profile` and `config info`. A secret is printed only when a flag asks for it.

mod connection;
mod file;
mod login;
mod profile;

pub use connection::{Connection, ConnectionFlags};
pub use file::Location;
pub use login::read_password;

use crate::args::Global;
use crate::failure::Failure;
use crate::prompt;
use crate::streams::{note, print};
use clap::Subcommand;
use profile::Profile;
use std::io::{self, IsTerminal};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Config {
    /// Keep connection settings under names
    #[command(subcommand)]
    Profile(Box<ProfileCommand>),
    /// Print the connection settings that a command would use
    #[command(after_help = "Example:\n  weir -v config info")]
    Info(Secrets),
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum ProfileCommand {
    /// Make a profile from flags, and from what `get` prints if that is piped in
    #[command(after_help = "Example:\n  weir config profile get db1 | weir config profile create db2 --user user1")]
    Create(Definition),
    /// Change some settings of a profile
    #[command(after_help = "Example:\n  weir config profile update prod --user ann")]
    Update {
        #[command(flatten)]
        definition: Definition,
        #[command(flatten)]
        unset: Unset,
    },
    /// Make a profile, whether or not it exists
    #[command(after_help = "Example:\n  weir config profile replace prod -e grpcs://db.example --token-file token")]
    Replace(Definition),
    /// Delete a profile
    #[command(after_help = "Example:\n  weir config profile delete prod")]
    #[command(visible_alias = "remove")]
    Delete {
        /// The profile's name
        name: String,
        /// Do not ask, and accept a name that does not exist
        #[arg(short, long)]
        force: bool,
    },
    /// Use a profile whenever none is named
    #[command(after_help = "Example:\n  weir config profile activate prod")]
    #[command(visible_alias = "set")]
    Activate {
        /// The profile's name
        name: String,
    },
    /// Use no profile unless one is named
    #[command(after_help = "Example:\n  weir config profile deactivate")]
    #[command(visible_alias = "unset")]
    Deactivate,
    /// List the profiles
    #[command(after_help = "Example:\n  weir config profile list --with-content")]
    List {
        /// Print their settings too
        #[arg(long)]
        with_content: bool,
        #[command(flatten)]
        secrets: Secrets,
    },
    /// Print a profile's settings
    #[command(after_help = "Example:\n  weir config profile get prod")]
    Get {
        /// The profile's name
        name: String,
        #[command(flatten)]
        secrets: Secrets,
    },
}

#[derive(clap::Args)]
pub struct Secrets {
    /// Print passwords and tokens
    #[arg(long)]
    show_secrets: bool,
}

#[derive(clap::Args)]
pub struct Definition {
    /// The profile's name
    name: String,
    #[command(flatten)]
    flags: ConnectionFlags,
}

#[derive(clap::Args)]
pub struct Unset {
    /// Remove the endpoint
    #[arg(long, conflicts_with = "endpoint")]
    no_endpoint: bool,
    /// Remove the database
    #[arg(long, conflicts_with = "database")]
    no_database: bool,
    /// Remove the way to log in
    #[arg(long)]
    no_auth: bool,
    /// Remove the IAM endpoint
    #[arg(long, conflicts_with = "iam_endpoint")]
    no_iam_endpoint: bool,
}

impl Config {
    pub fn run(self, global: &Global) -> Result<(), Failure> {
        match self {
            Self::Info(secrets) => print(&global.connection()?.describe(global.verbose > 0, secrets.show_secrets)?),
            Self::Profile(command) => command.run(global),
        }
    }
}

impl ProfileCommand {
    fn run(self, global: &Global) -> Result<(), Failure> {
        let location = Location::new(global.profile_file.as_deref());
        match self {
            Self::Create(definition) => {
                let (name, profile) = (&definition.name, definition.profile(global, true)?);
                location.change(|profiles| match profiles.get(name) {
                    Ok(_) => {
                        Err(Failure::Misuse(format!("Profile \"{name}\" already exists; use `update` or `replace`.")))
                    }
                    Err(_) => profiles.put(name, profile),
                })
            }
            Self::Replace(definition) => {
                let profile = definition.profile(global, true)?;
                location.change(|profiles| profiles.put(&definition.name, profile))
            }
            Self::Update { definition, unset } => {
                let changes = definition.profile(global, false)?;
                location.change(|profiles| {
                    let kept = unset.apply(profiles.get(&definition.name)?.clone());
                    profiles.put(&definition.name, changes.or(kept))
                })
            }
            Self::Delete { name, force } => {
                if !force {
                    location.read()?.get(&name)?;
                    if !global.assume_yes && !prompt::confirm(&format!("Delete profile \"{name}\"?"))? {
                        return Ok(());
                    }
                }
                location.change(|profiles| profiles.delete(&name))
            }
            Self::Activate { name } => print(&location.change(|profiles| {
                profiles.get(&name)?;
                let news = if profiles.active() == Some(&name) { "is already active" } else { "was activated" };
                profiles.set_active(Some(&name));
                Ok(format!("Profile \"{name}\" {news}.\n"))
            })?),
            Self::Deactivate => print(&location.change(|profiles| {
                let news = profiles.active().map(|name| format!("Profile \"{name}\" was deactivated.\n"));
                profiles.set_active(None);
                Ok(news.unwrap_or("No profile is active.\n".into()))
            })?),
            Self::Get { name, secrets } => print(&location.read()?.get(&name)?.describe(secrets.show_secrets)),
            Self::List { with_content, secrets } => {
                let profiles = location.read()?;
                let entry = |(name, profile): (&str, &Profile)| {
                    let mark = if profiles.active() == Some(name) { " (active)" } else { "" };
                    let content = with_content.then(|| format!(":\n{}", profile.describe(secrets.show_secrets)));
                    format!("{name}{mark}{}", content.unwrap_or("\n".into()))
                };
                print(&profiles.all().into_iter().map(entry).collect::<String>())
            }
        }
    }
}

impl Definition {
    /// The flags on both sides of the command, over whatever is piped in. On a terminal, a new profile with no flags is asked for.
    fn profile(&self, global: &Global, is_new: bool) -> Result<Profile, Failure> {
        let mut given = self.flags.to_profile()?.or(global.connection()?.command_line().clone());
        if io::stdin().is_terminal() {
            if is_new && given == Profile::default() {
                for (setting, question) in
                    [("endpoint", "Endpoint (none for the local database):"), ("database", "Database:")]
                {
                    Some(prompt::ask(question)?)
                        .iter()
                        .filter(|answer| !answer.is_empty())
                        .try_for_each(|answer| given.set(setting, answer))?;
                }
            }
            return Ok(given);
        }
        let text =
            io::read_to_string(io::stdin()).map_err(|error| Failure::Misuse(format!("cannot read stdin: {error}")))?;
        let (piped, masked) = Profile::parse(&text)?;
        if let Some(secret) = masked {
            note(&format!(
                "The {secret} was masked in the input, so it is left out. `get --show-secrets` passes it on."
            ));
        }
        Ok(given.or(piped))
    }
}

impl Unset {
    fn apply(&self, mut profile: Profile) -> Profile {
        let settings =
            [("endpoint", self.no_endpoint), ("database", self.no_database), ("iam-endpoint", self.no_iam_endpoint)];
        profile.settings.retain(|name, _| !settings.contains(&(name, true)));
        profile.authentication.take_if(|_| self.no_auth);
        profile
    }
}
