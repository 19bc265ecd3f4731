//! `weir user`: what SQL can do to users too, but with no password on a command line, and keys and tokens besides.

use super::ask;
use crate::config::read_password;
use crate::database::Database;
use crate::failure::{Failure, unexpected};
use crate::pretty::boxed;
use crate::prompt;
use crate::scheme::Format;
use crate::streams::{note, print};
use clap::Subcommand;
use humantime::format_rfc3339_seconds;
use serde_json::json;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;
use weir_auth::service_key::KeyFile;
use weir_server::access_protocol::{AccessCommand, AccessOutcome, UserDescription};
use weir_types::Error;
use weir_types::access::{ADMINS, RoleAction, RoleChange, RoleKind, Secret};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum User {
    /// Create a user, asking for its password
    #[command(after_help = "Example:\n  weir user create ann --admin")]
    Create {
        /// The user's name
        name: String,
        /// Add it to ADMINS, whose members may do everything
        #[arg(long)]
        admin: bool,
        #[command(flatten)]
        password: NewPassword,
    },
    /// Change a user's password, which ends its tokens
    #[command(after_help = "Example:\n  weir user password ann")]
    Password {
        /// The user's name
        name: String,
        #[command(flatten)]
        password: NewPassword,
    },
    /// Drop a user, which ends its tokens and whatever it is running
    #[command(after_help = "Example:\n  weir user drop ann")]
    Drop {
        /// The user's name
        name: String,
    },
    /// List users, with their groups and keys
    #[command(after_help = "Example:\n  weir user list --format json")]
    List {
        /// How to print the list
        #[arg(long, default_value = "pretty")]
        format: Format,
    },
    /// Write a new service-account key, for --sa-key-file
    #[command(after_help = "Example:\n  weir user create-key loader -o loader.json")]
    CreateKey {
        /// The user's name
        name: String,
        /// A new file, which only you can read
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
    /// Drop a key, which ends the user's tokens
    #[command(after_help = "Example:\n  weir user drop-key loader \"$(jq -r .id loader.json)\"")]
    DropKey {
        /// The user's name
        name: String,
        /// The key's id, which `user list` shows
        id: String,
    },
    /// Write a token, for --token-file
    #[command(after_help = "Example:\n  weir user create-token loader --lifetime 30days -o loader.token")]
    CreateToken {
        /// The user's name
        name: String,
        /// How long the token lasts
        #[arg(long, value_name = "TIME", default_value = "12h", value_parser = crate::serve::time)]
        lifetime: Duration,
        /// A new file, which only you can read
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct NewPassword {
    /// Take the password from this file, instead of asking
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Give it none, so that it logs in only by key, token or certificate
    #[arg(long)]
    no_password: bool,
}

impl User {
    pub fn run(self, database: &Database) -> Result<(), Failure> {
        let about = |name: &str, action| RoleChange { kind: RoleKind::User, name: name.into(), action };
        let change = |changes| ask(database, AccessCommand::ChangeRoles(changes)).map(drop);
        match self {
            Self::Create { name, admin, password } => {
                let joining =
                    RoleChange { kind: RoleKind::Group, ..about(ADMINS, RoleAction::AddMember(name.clone())) };
                let own = [RoleAction::Create, RoleAction::SetPassword(password.read(&name)?)];
                change(own.into_iter().map(|action| about(&name, action)).chain(admin.then_some(joining)).collect())
            }
            Self::Password { name, password } => {
                change(vec![about(&name, RoleAction::SetPassword(password.read(&name)?))])
            }
            Self::Drop { name } => change(vec![about(&name, RoleAction::Drop { if_exists: false })]),
            Self::DropKey { name, id } => change(vec![about(&name, RoleAction::DropKey(id))]),
            Self::List { format } => match ask(database, AccessCommand::ListUsers)? {
                AccessOutcome::Users(users) => print(&(users_text(&users, format) + "\n")),
                _ => Err(unexpected()),
            },
            Self::CreateKey { name, output } => write_secret(&output, || {
                let key = KeyFile::generate(&name)?;
                change(vec![about(
                    &name,
                    RoleAction::AddKey { id: key.id.clone(), public_key: key.public_key.clone() },
                )])?;
                Ok((format!("{:#}", json!(key)), format!("key {}", key.id)))
            }),
            Self::CreateToken { name, lifetime, output } => write_secret(&output, || {
                let issued = ask(database, AccessCommand::IssueToken { user: name, lifetime })?;
                let AccessOutcome::Token(token) = issued else { return Err(unexpected()) };
                Ok((token.text.0, format!("a token that lasts until {}", format_rfc3339_seconds(token.expires))))
            }),
        }
    }
}

impl NewPassword {
    fn read(&self, user: &str) -> Result<Option<Secret>, Failure> {
        let ask = |question: &str| prompt::secret(question, "--password-file or --no-password");
        let password = match &self.password_file {
            None if self.no_password => return Ok(None),
            Some(path) => read_password(path)?,
            None => ask(&format!("New password for {user}:"))?,
        };
        if password.0.is_empty() {
            Err(Failure::Misuse("the password is empty; --no-password makes a user who cannot log in by one".into()))
        } else if self.password_file.is_none() && ask("Once more:")? != password {
            Err(Failure::Misuse("the two passwords differ".into()))
        } else {
            Ok(Some(password))
        }
    }
}

/// `make` gives the secret, and words for it. It runs only once there is a place for it.
fn write_secret(path: &Path, make: impl FnOnce() -> Result<(String, String), Failure>) -> Result<(), Failure> {
    let unwritable = |cause| Error::io(format_args!("cannot write {}", path.display()), cause);
    if path.symlink_metadata().is_ok() {
        return Err(Failure::Misuse(format!("{} already exists; name a new file", path.display())));
    }
    let mut file = tempfile::NamedTempFile::new_in(path.with_file_name(".")).map_err(unwritable)?;
    let (secret, words) = make()?;
    writeln!(file, "{secret}").and_then(|()| file.as_file().sync_all()).map_err(unwritable)?;
    file.persist_noclobber(path).map_err(|failure| unwritable(failure.error))?;
    note(&format!("Wrote {words} to {}.", path.display()));
    Ok(())
}

fn users_text(users: &[UserDescription], format: Format) -> String {
    if format == Format::Json {
        let fields = users.iter().map(|UserDescription { name, may_log_in, has_password, groups, keys }| {
            let keys: Vec<_> = keys
                .iter()
                .map(|(id, made)| json!({"id": id, "created": format_rfc3339_seconds(*made).to_string()}))
                .collect();
            json!({"name": name, "login": may_log_in, "password": has_password, "groups": groups, "keys": keys})
        });
        return serde_json::Value::from_iter(fields).to_string();
    }
    let rows = users.iter().map(|user| {
        let [login, password] =
            [user.may_log_in, user.has_password].map(|is_so| if is_so { "yes" } else { "no" }.into());
        let keys: Vec<_> = user.keys.iter().map(|(id, _)| crate::pretty::printable(id)).collect();
        [user.name.clone(), login, password, user.groups.join(", "), keys.join(", ")]
    });
    boxed(["Name", "Login", "Password", "Groups", "Keys"], rows)
}
