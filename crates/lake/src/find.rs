//! From a path or URL to files: one file, all below a directory, or those that a pattern matches, in name order.

use crate::open::{Found, Place, local_error};
use crate::visit::Visit;
use globset::{GlobBuilder, GlobMatcher};
use std::path::{Path, PathBuf};
use weir_buckets::{Address, Bucket, Version, is_data_name, is_url};
use weir_types::{Error, Result, bail, error};

const MAX_PATTERN_BYTES: usize = 1024;
const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];
/// What lies beside Parquet files and is plainly something else. A file of any other name must be Parquet.
const OTHER_EXTENSIONS: [&str; 11] = ["crc", "csv", "html", "json", "jsonl", "log", "md", "tsv", "txt", "xml", "yaml"];
/// The files of such a table include those that it has since replaced.
const TABLE_LOGS: [&str; 2] = ["_delta_log", ".hoodie"];

pub fn is_pattern(text: &str) -> bool {
    text.contains(WILDCARDS)
}

/// Which of the files below a directory are wanted.
struct Choice<'a> {
    /// Empty, or ending in `/`.
    directory: &'a str,
    /// With none, all that hold data.
    pattern: Option<Pattern<'a>>,
    takes_any_format: bool,
}

struct Pattern<'a> {
    /// What follows the directory.
    text: &'a str,
    /// Its start, up to the first wildcard.
    plain: &'a str,
    whole: GlobMatcher,
    /// For the directories of each level, as far down as the pattern keeps levels apart.
    levels: Vec<GlobMatcher>,
}

fn matcher(glob: &str) -> Result<GlobMatcher> {
    let glob =
        GlobBuilder::new(glob).literal_separator(true).backslash_escape(false).allow_unclosed_class(true).build();
    Ok(glob.map_err(|cause| error!(BadRequest, "it is not a pattern: {}", cause.kind()))?.compile_matcher())
}

impl<'a> Choice<'a> {
    /// `None` if there is no wildcard past the first `literal` bytes.
    fn of_pattern(text: &'a str, literal: usize) -> Result<Option<Self>> {
        let Some(wildcard) = text[literal..].find(WILDCARDS).map(|at| literal + at) else { return Ok(None) };
        let (directory, text) = text.split_at(text[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
        if directory.ends_with("://") {
            bail!(BadRequest, "the name of a bucket cannot be a pattern");
        } else if text.len() > MAX_PATTERN_BYTES {
            bail!(BadRequest, "a pattern may have at most {MAX_PATTERN_BYTES} bytes");
        }
        let (plain, wild) = text.split_at(wildcard - directory.len());
        let glob = globset::escape(plain) + wild + if wild.ends_with('/') { "**" } else { "" };
        let levels = glob.rsplit_once('/').into_iter().flat_map(|(directories, _)| directories.split('/'));
        let levels = levels.map_while(|level| matcher(level).ok().filter(|_| !level.contains("**"))).collect();
        let pattern = Pattern { text, plain, whole: matcher(&glob)?, levels };
        Ok(Some(Self { directory, pattern: Some(pattern), takes_any_format: false }))
    }

    /// A name that writers hide is taken only if the pattern has a part that starts as it does.
    fn admits(&self, name: &str) -> bool {
        let asks = |pattern: &Pattern| pattern.text.split('/').any(|part| part.get(..1) == name.get(..1));
        is_data_name(name) || self.pattern.as_ref().is_some_and(asks)
    }

    /// `path` is from the directory.
    fn takes(&self, path: &str) -> bool {
        path.split('/').all(|name| self.admits(name))
            && match &self.pattern {
                Some(pattern) => pattern.whole.is_match(path),
                None if self.takes_any_format => true,
                None => !path
                    .rsplit_once('.')
                    .is_some_and(|(_, ending)| OTHER_EXTENSIONS.contains(&&*ending.to_lowercase())),
            }
    }

    /// Whether files are wanted from directories of this level, of which the first is 0.
    fn goes_to(&self, level: usize) -> bool {
        let is_open = |text: &str| text.contains("**") || text.ends_with('/');
        self.pattern.as_ref().is_none_or(|own| is_open(own.text) || level < own.text.matches('/').count())
    }

    fn enters(&self, level: usize, name: &str) -> bool {
        let own = self.pattern.as_ref().and_then(|pattern| pattern.levels.get(level));
        self.goes_to(level) && self.admits(name) && own.is_none_or(|own| own.is_match(name))
    }

    /// `path` is from the directory.
    fn check_path(&self, path: &str) -> Result<()> {
        let is_iceberg = |name: &&str| *name == "metadata" && path.ends_with(".metadata.json");
        if self.pattern.is_none()
            && let Some(name) = path.split('/').find(|name| TABLE_LOGS.contains(name) || is_iceberg(name))
        {
            bail!(Unsupported, "it has a table's `{name}`, and Iceberg, Delta and Hudi tables are not supported");
        }
        Ok(())
    }
}

/// The files that `text` names, of which there is at least one. Its first `literal` bytes hold no wildcards.
///
/// An object is taken to be there, so that it costs no request of its own.
pub(crate) async fn find(visit: &Visit, text: &str, literal: usize) -> Result<Vec<Found>> {
    let found = async {
        let files = match Choice::of_pattern(text, literal)? {
            _ if text.is_empty() => bail!(BadRequest, "a path cannot be empty"),
            Some(choice) if is_url(text) => list(visit, &choice).await?,
            None if is_url(text) => match Address::parse(text)? {
                address if address.is_directory() => below(visit, text).await?,
                address => {
                    let place =
                        Place::Object { bucket: visit.reading.bucket(&address)?, key: address.key, listed: None };
                    vec![Found { name: text.into(), place, partition: Vec::new() }]
                }
            },
            choice => match (visit.reading.reach.locate(text.as_ref()), choice) {
                (Ok(path), None) if path.is_dir() => below(visit, text).await?,
                (Ok(path), choice) if choice.is_none() || path.is_file() => vec![local(text, path)],
                (_, Some(choice)) => walk(visit, &choice)?,
                (located, None) => return located.map(|_| Vec::new()),
            },
        };
        match files.is_empty() {
            true if is_pattern(&text[literal..]) => {
                bail!(Scheme, "{}; a pattern matches no directories", nothing_found())
            }
            true => Err(nothing_found()),
            false => Ok(files),
        }
    };
    found.await.map_err(|error| naming(text, error))
}

/// Makes sure that the error says what it is about.
pub(crate) fn naming(text: &str, error: Error) -> Error {
    if error.message.contains(text) { error } else { error.context(text) }
}

/// The Parquet files below a directory, if any.
pub(crate) async fn below(visit: &Visit, directory: &str) -> Result<Vec<Found>> {
    let directory = &format!("{}/", directory.strip_suffix('/').unwrap_or(directory));
    let choice = Choice { directory, pattern: None, takes_any_format: false };
    if is_url(directory) { list(visit, &choice).await } else { walk(visit, &choice) }
}

/// The names of the files that a pattern matches.
pub async fn matching_keys(visit: &Visit, pattern: &str) -> Result<Vec<crate::Key>> {
    Ok(find(visit, pattern, 0).await?.into_iter().map(|file| crate::Key::of_file(file, None)).collect())
}

/// One version of an object of any format.
pub struct Object {
    pub name: String,
    pub bucket: Bucket,
    pub key: String,
    pub version: Version,
}

/// The object at a URL, or those below it or matching it, of which there is at least one.
pub async fn find_objects(visit: &Visit, url: &str) -> Result<Vec<Object>> {
    let found = async {
        let (address, pattern) = (Address::parse(url)?, Choice::of_pattern(url, 0)?);
        if pattern.is_none() && !address.is_directory() {
            let bucket = visit.reading.bucket(&address)?;
            if let Some(version) = bucket.find(&address.key).await? {
                return Ok(vec![Object { name: url.into(), bucket, key: address.key, version }]);
            }
        }
        let directory = &address.as_directory().to_string();
        let files =
            list(visit, &pattern.unwrap_or(Choice { directory, pattern: None, takes_any_format: true })).await?;
        let object = |Found { name, place, .. }| match place {
            Place::Object { bucket, key, listed } => {
                Some(Object { name: name.to_string(), bucket, key, version: listed? })
            }
            Place::Local(_) => None,
        };
        if files.is_empty() { Err(nothing_found()) } else { Ok(files.into_iter().filter_map(object).collect()) }
    };
    found.await.map_err(|error| naming(url, error))
}

fn nothing_found() -> Error {
    error!(Scheme, "no files were found there")
}

fn local(name: &str, path: PathBuf) -> Found {
    Found { name: name.into(), place: Place::Local(path.into()), partition: Vec::new() }
}

async fn list(visit: &Visit, choice: &Choice<'_>) -> Result<Vec<Found>> {
    let (reading, directory) = (&visit.reading, Address::parse(choice.directory)?);
    let (rest, plain) = choice.pattern.as_ref().map_or(("", ""), |pattern| (pattern.text, pattern.plain));
    let prefix = directory.with_key(directory.key.clone() + plain);
    let bucket = reading.bucket(&prefix)?;
    let listing = bucket.list_published(&prefix.key, choice.goes_to(0), &|url| reading.may_read(url)).await?;
    visit.usage.lock().requests += listing.requests;
    // A name that looks like a pattern means itself, if there is such an object.
    let is_literal = listing.objects.iter().any(|object| object.key[directory.key.len()..] == *rest);
    let mut files = Vec::new();
    for object in listing.objects {
        let path = &object.key[directory.key.len()..];
        choice.check_path(path)?;
        // Some writers mark a folder with an empty object of its name.
        let is_marker = choice.pattern.is_none() && object.version.bytes == 0 && !path.ends_with(".parquet");
        if if is_literal { path == rest } else { choice.takes(path) && !is_marker } {
            reading.reach.check_bucket(&bucket.url(&object.key))?;
            let name = format!("{}{path}", choice.directory).into();
            let place = Place::Object { bucket: bucket.clone(), key: object.key, listed: Some(object.version) };
            files.push(Found { name, place, partition: Vec::new() });
        }
    }
    Ok(files)
}

fn walk(visit: &Visit, choice: &Choice) -> Result<Vec<Found>> {
    let top = visit.reading.reach.locate(if choice.directory.is_empty() { "." } else { choice.directory }.as_ref())?;
    let top = top.canonicalize().map_err(local_error)?;
    let is_partition =
        |directory: &&Path| directory.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'='));
    let above = top.ancestors().take_while(is_partition).filter_map(Path::parent);
    above.filter(|own| visit.reading.reach.locate(own).is_ok()).try_for_each(weir_export::check_whole)?;
    let mut files = Vec::new();
    descend(visit, choice, "", &mut vec![top], &mut files)?;
    files.sort_by(|left: &Found, right| left.name.cmp(&right.name));
    Ok(files)
}

/// `trail` has the real paths from the top down to the directory, whose path from the top is `above`.
fn descend(
    visit: &Visit,
    choice: &Choice,
    above: &str,
    trail: &mut Vec<PathBuf>,
    files: &mut Vec<Found>,
) -> Result<()> {
    let directory = &trail[trail.len() - 1];
    weir_export::check_whole(directory)?;
    let entries: Vec<_> = directory.read_dir().and_then(Iterator::collect).map_err(local_error)?;
    for entry in entries {
        let name = entry.file_name().to_string_lossy().into_owned();
        let (path, kind) = (format!("{above}{name}"), entry.file_type()?);
        choice.check_path(&path)?;
        let is_directory = kind.is_dir() || kind.is_symlink() && entry.path().is_dir();
        if if is_directory { choice.enters(trail.len() - 1, &name) } else { choice.takes(&path) } {
            let shown = format!("{}{path}", choice.directory);
            // A plain file is within reach if its directory is, and following every path anew would take longer than a warm key.
            let real = if kind.is_file() { entry.path() } else { visit.reading.reach.locate(&entry.path())? };
            if !is_directory {
                files.push(local(&shown, real));
                continue;
            }
            let real = real.canonicalize().map_err(local_error)?;
            if trail.contains(&real) {
                bail!(BadRequest, "{shown} is a link to a directory above it");
            }
            trail.push(real);
            descend(visit, choice, &(path + "/"), trail, files)?;
            trail.pop();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use itertools::Itertools;

    fn joined(parts: &[&str]) -> Vec<String> {
        let of_depth = |depth| std::iter::repeat_n(parts, depth).multi_cartesian_product();
        (1..=3).flat_map(of_depth).map(|parts| parts.into_iter().join("/")).collect()
    }

    #[test]
    fn a_walk_enters_every_directory_above_a_file_that_its_pattern_takes() {
        let (paths, mut taken) = (joined(&["a", "b", "ab", "_a"]), 0);
        for pattern in joined(&["a", "*", "**", "?b", "[!b]", "{a,b/a}", "_*"]) {
            let Some(choice) = Choice::of_pattern(&pattern, 0).unwrap() else { continue };
            for path in paths.iter().filter(|path| choice.takes(path)) {
                let mut directories = path.split('/').dropping_back(1).enumerate();
                assert!(directories.all(|(level, name)| choice.enters(level, name)), "{pattern} misses {path}");
                taken += 1;
            }
        }
        assert!(taken > 1000);
    }

    #[test]
    fn the_literal_start_of_a_pattern_means_itself() {
        let choice = Choice::of_pattern("d/[a]*", "d/[a]".len()).unwrap().unwrap();
        assert_eq!((choice.directory, choice.takes("[a]1"), choice.takes("a1")), ("d/", true, false));
    }
}
