//! Completions for shells and man pages, both made from the definition of the commands.

use crate::args::Args;
use crate::failure::Failure;
use crate::streams::write_stdout;
use clap::{Arg, CommandFactory, ValueHint};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use std::io;
use std::path::{Path, PathBuf};
use weir_types::Error;

#[derive(clap::Args)]
pub struct Completion {
    /// The shell to complete commands and flags in
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct ManPages {
    /// The directory for the pages, one for each command
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
}

impl Completion {
    pub fn run(self) -> Result<(), Failure> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut with_arguments(built(Args::command()), hinted), "weir", &mut script);
        Ok(write_stdout(&script).map(drop)?)
    }
}

/// With the arguments of every command. To start sooner, those are otherwise defined only for the one that is typed.
fn built(mut root: clap::Command) -> clap::Command {
    root.build();
    root
}

/// Changes each argument of each command.
fn with_arguments(command: clap::Command, change: fn(Arg) -> Arg) -> clap::Command {
    command.mut_args(change).mut_subcommands(|own| with_arguments(own, change))
}

/// Without a hint, bash offers files for every value, and splits their names at blanks.
fn hinted(argument: Arg) -> Arg {
    let name = argument.get_value_names().and_then(<[_]>::first).map_or("", |name| name.as_str());
    let is_path = ["FILE", "DIR", "PATH", "PREFIX"].iter().any(|part| name.contains(part));
    match argument.get_value_hint() {
        _ if !argument.get_action().takes_values() || !argument.get_possible_values().is_empty() => argument,
        ValueHint::Unknown if !is_path => argument.value_hint(ValueHint::Other),
        _ => argument.value_hint(ValueHint::FilePath),
    }
}

impl ManPages {
    pub fn run(self) -> Result<(), Failure> {
        let root = built(Args::command().disable_help_subcommand(true));
        // The library leaves out the text of a flag that `-h` hides.
        let root = with_arguments(root, |argument| argument.hide_short_help(false));
        let written = std::fs::create_dir_all(&self.output).and_then(|()| write_pages(&root, &self.output));
        Ok(written.map_err(|error| Error::io(format!("cannot write to {}", self.output.display()), error))?)
    }
}

fn write_pages(command: &clap::Command, directory: &Path) -> io::Result<()> {
    let usage = command.clone().render_usage().to_string().replacen("Usage: ", "", 1);
    let man = Man::new(command.clone().after_help(None).override_usage(usage));
    // An empty date would shift the other parts of the title.
    let man = man.date(" ").source(concat!("Weir ", env!("CARGO_PKG_VERSION"))).manual("Weir manual");
    // A flag that is hyphenated cannot be copied or searched for.
    let mut page = b".nr HY 0\n".to_vec();
    man.render(&mut page)?;
    // The library would fill the examples as a paragraph, under the heading EXTRA.
    if let Some(examples) = command.get_after_help() {
        let mut section = Roff::new();
        section.control("SH", ["EXAMPLES"]).control("nf", []);
        for line in examples.to_string().lines().skip(1) {
            section.text([roman(line.strip_prefix("  ").unwrap_or(line))]);
        }
        section.control("fi", []).to_writer(&mut page)?;
    }
    std::fs::write(directory.join(man.get_filename()), page)?;
    command.get_subcommands().filter(|own| !own.is_hide_set()).try_for_each(|own| write_pages(own, directory))
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::error::ErrorKind;

    /// The arguments of each `weir` in a line of shell.
    fn calls(line: &str) -> Vec<Vec<String>> {
        let words = shlex::split(line).unwrap_or_else(|| panic!("{line} has an unclosed quote"));
        let parts = words.split(|word| ["|", ">", ">>", "<", "&&", "&"].contains(&word.as_str()));
        parts.filter(|part| part.first().is_some_and(|first| first == "weir")).map(<[_]>::to_vec).collect()
    }

    /// The names of the subcommands that it runs.
    fn path_of(call: &[String]) -> Result<Vec<String>, clap::Error> {
        let matches = Args::command().try_get_matches_from(call)?;
        let nested = std::iter::successors(matches.subcommand(), |(_, inner)| inner.subcommand());
        Ok(nested.map(|(name, _)| name.into()).collect())
    }

    fn check(command: &clap::Command, path: &[String], faults: &mut Vec<String>) {
        let (name, text) = (path.join(" "), command.get_after_help().map(ToString::to_string).unwrap_or_default());
        let mut is_shown = false;
        for call in text.lines().skip(1).flat_map(calls) {
            match path_of(&call) {
                Ok(found) => is_shown |= found.starts_with(path),
                Err(error) => faults.push(format!("the example of `{name}` does not parse: {error}")),
            }
        }
        let (has_example, needs_one) =
            (is_shown && text.starts_with("Example"), path.is_empty() || !command.has_subcommands());
        faults.extend((needs_one && !has_example).then(|| format!("`{name}` has no example")));
        faults.extend(command.get_about().is_none().then(|| format!("`{name}` does not say what it does")));
        let is_explained = |own: &&Arg| own.is_hide_set() || own.get_help().is_some();
        let bare = command.get_arguments().filter(|own| !is_explained(own));
        faults.extend(bare.map(|own| format!("`{name}` does not say what `{}` is", own.get_id())));
        for own in command.get_subcommands().filter(|own| !own.is_hide_set()) {
            check(own, &[path, &[own.get_name().into()]].concat(), faults);
        }
    }

    #[test]
    fn every_command_has_an_example_that_parses() {
        let mut faults = Vec::new();
        check(&built(Args::command().disable_help_subcommand(true)), &[], &mut faults);
        assert_eq!(faults.join("\n"), "");
    }

    /// The doc comment of a struct of flags would replace it, once the command is built.
    #[test]
    fn a_command_says_what_its_parent_says_of_it() {
        fn compare(listed: &clap::Command, whole: &clap::Command) {
            assert_eq!(listed.get_about(), whole.get_about());
            listed.get_subcommands().for_each(|own| compare(own, whole.find_subcommand(own.get_name()).unwrap()));
        }
        compare(&Args::command(), &built(Args::command()));
    }

    #[test]
    fn misspelt_commands_flags_and_values_get_a_suggestion() {
        for (line, kind, wanted) in [
            ("weir improt", ErrorKind::InvalidSubcommand, "'import'"),
            ("weir import file csv -p t --haeder", ErrorKind::UnknownArgument, "'--header'"),
            ("weir sql -s x --format parqet", ErrorKind::InvalidValue, "similar value exists: 'parquet'"),
        ] {
            let error = path_of(&calls(line)[0]).unwrap_err();
            assert!(error.kind() == kind && error.to_string().contains(wanted), "{error}");
        }
    }
}
