//! The files that a command reads: in command-line order, a directory in name order, or standard input.
//! The server reads those in buckets itself.

use crate::failure::Failure;
use crate::streams::note;
use clap::{Arg, ArgAction, ArgMatches, FromArgMatches, value_parser};
use std::fs::{File, Metadata};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use walkdir::{DirEntry, WalkDir};
use weir_server::client::OpenInput;
use weir_server::local::Handle;
use weir_server::protocol::{InputName, is_url};
use weir_types::error;

/// What Hadoop and Spark leave beside their output. Any other name with an underscore first may be a user's file.
const WRITERS_NAMES: [&str; 4] = ["_SUCCESS", "_metadata", "_common_metadata", "_temporary"];
const HIDDEN_STARTS: [&str; 3] = [".", "_started_", "_committed_"];

/// The values of `-i` and the bare arguments. Their order decides which duplicate key wins, and
/// clap's derive would keep the two apart.
pub struct Paths(Vec<PathBuf>);

impl clap::Args for Paths {
    fn augment_args(command: clap::Command) -> clap::Command {
        let paths = |id| Arg::new(id).value_name("FILE").value_parser(value_parser!(PathBuf)).action(ArgAction::Append);
        command
            .arg(paths("files").help("Files, directories or s3:// URLs; plain, gzip or zstd [default: standard input]"))
            .arg(paths("input-file").short('i').long("input-file").help("The same as naming a FILE"))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Paths {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let placed = |id| matches.indices_of(id).into_iter().flatten().zip(matches.get_many(id).into_iter().flatten());
        let mut paths: Vec<(usize, &PathBuf)> = placed("files").chain(placed("input-file")).collect();
        paths.sort();
        Ok(Self(paths.into_iter().map(|(_, path)| path.clone()).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|paths| *self = paths)
    }
}

impl FromIterator<PathBuf> for Paths {
    fn from_iter<T: IntoIterator<Item = PathBuf>>(paths: T) -> Self {
        Self(paths.into_iter().collect())
    }
}

#[derive(Default)]
pub struct Inputs(Vec<Input>);

struct Input {
    /// `None` is standard input.
    path: Option<PathBuf>,
    /// A URL has none.
    metadata: Option<Metadata>,
}

impl Paths {
    /// For a command that reads only local files.
    pub fn resolve(&self) -> Result<Inputs, Failure> {
        match self.0.iter().find(|path| is_url(&path.to_string_lossy())) {
            Some(url) => Err(Failure::Misuse(format!("cannot read {}: this command takes no URL", url.display()))),
            None => self.resolve_with_urls(),
        }
    }

    /// Fails on a missing file before anything is read.
    pub fn resolve_with_urls(&self) -> Result<Inputs, Failure> {
        let stdin = [PathBuf::from("-")];
        let mut inputs = Vec::new();
        for path in if self.0.is_empty() { &stdin[..] } else { &self.0 } {
            let found = add(path, &mut inputs);
            found.map_err(|error| Failure::Misuse(format!("cannot read {}: {error}", path.display())))?;
        }
        Ok(Inputs(inputs))
    }
}

fn add(path: &Path, inputs: &mut Vec<Input>) -> io::Result<()> {
    if path == "-" || path == "/dev/stdin" {
        if io::stdin().is_terminal() {
            note("Reading from the terminal; Ctrl+D ends the input.");
        }
        let metadata = File::from(io::stdin().as_fd().try_clone_to_owned()?).metadata()?;
        inputs.push(Input { path: None, metadata: Some(metadata) });
        return Ok(());
    } else if is_url(&path.to_string_lossy()) {
        inputs.push(Input { path: Some(path.into()), metadata: None });
        return Ok(());
    }
    path.metadata()?;
    let before = inputs.len();
    for entry in WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_data) {
        let entry = entry?;
        if entry.file_type().is_dir() {
            weir_export::check_whole(entry.path())?;
        } else {
            inputs.push(Input { metadata: Some(entry.path().metadata()?), path: Some(entry.into_path()) });
        }
    }
    if inputs.len() == before { Err(io::Error::other("the directory has no files")) } else { Ok(()) }
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

fn is_data(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    entry.depth() == 0
        || !(HIDDEN_STARTS.iter().any(|start| name.starts_with(start)) || WRITERS_NAMES.contains(&&*name))
}

impl Inputs {
    pub fn names(&self) -> Vec<InputName> {
        let name = |input: &Input| match &input.path {
            Some(path) => InputName {
                name: path.display().to_string(),
                handle: input.metadata.as_ref().and_then(|own| Handle::of_path(path, own)),
            },
            None => InputName { name: "stdin".into(), handle: Handle::of_descriptor(io::stdin().as_fd()) },
        };
        self.0.iter().map(name).collect()
    }

    /// `None` if any input is a stream or a URL.
    pub fn total_bytes(&self) -> Option<u64> {
        self.0.iter().map(|input| input.metadata.as_ref().filter(|own| own.is_file()).map(Metadata::len)).sum()
    }

    pub fn include(&self, path: &Path) -> bool {
        let is_input =
            |file: Metadata| self.0.iter().any(|input| input.metadata.as_ref().map(identity) == Some(identity(&file)));
        path.metadata().is_ok_and(|file| file.is_file() && is_input(file))
    }

    pub fn opener(&self, index: usize) -> weir_types::Result<OpenInput> {
        let input =
            self.0.get(index).ok_or_else(|| error!(Internal, "the server asked for an input that was not named"))?;
        let (path, listed) = (input.path.clone(), input.metadata.as_ref().filter(|own| own.is_file()).map(identity));
        Ok(Box::new(move || match path {
            Some(path) => {
                let file = File::open(path)?;
                // Its neighbours may have been replaced too, and some read before that.
                if listed.is_some() && listed != Some(identity(&file.metadata()?)) {
                    return Err(io::Error::other("it was replaced while the command ran; run it again"));
                }
                Ok(Box::new(file))
            }
            None => Ok(Box::new(io::stdin())),
        }))
    }
}
