//! A literal to look for, and the ways in which it can be spelt.

use itertools::Itertools;
use memchr::memmem::Finder;
use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use weir_types::{Result, YqlType, error};

/// Only so many letters, and so many stretches of them, are used to narrow a search.
const MAX_LETTERS: usize = 96;
const MAX_STRETCHES: usize = 8;
const MAX_SPELLINGS: usize = 16;
/// Stretches share this many letters, so that the grams across their ends count too.
const SHARED_LETTERS: usize = 3;

/// Cheap to clone. The empty needle is in every value but NULL.
#[derive(Clone)]
pub struct Needle(Arc<Compiled>);

struct Compiled {
    text: Vec<u8>,
    ignore_case: bool,
    searcher: Searcher,
    stretches: Vec<Spellings>,
}

enum Searcher {
    Exact(Box<Finder<'static>>),
    AnyCase(Regex),
}

/// A match holds one of these, once its ASCII letters are in lower case.
pub(crate) type Spellings = Vec<Vec<u8>>;

impl Needle {
    /// `ignore_case` is Unicode's simple case folding. Bytes that are not UTF-8 match only themselves.
    pub fn new(text: &[u8], ignore_case: bool) -> Result<Self> {
        let has_case = |letter| ignore_case && cases(letter).len() > 1;
        let searcher = match text.utf8_chunks().any(|chunk| chunk.valid().chars().any(has_case)) {
            true => Searcher::AnyCase(any_case(text)?),
            false => Searcher::Exact(Box::new(Finder::new(text).into_owned())),
        };
        let letters = text.utf8_chunks().flat_map(|chunk| {
            let valid = chunk.valid().chars().map(move |letter| {
                let cases = if ignore_case { cases(letter) } else { vec![letter] };
                cases.iter().map(|case| case.to_ascii_lowercase().to_string().into_bytes()).unique().collect()
            });
            valid.chain(chunk.invalid().iter().map(|&byte| vec![vec![byte]]))
        });
        let stretches = stretches(&letters.take(MAX_LETTERS).collect_vec());
        Ok(Self(Arc::new(Compiled { text: text.into(), ignore_case, searcher, stretches })))
    }

    pub fn text(&self) -> &[u8] {
        &self.0.text
    }

    pub fn ignores_case(&self) -> bool {
        self.0.ignore_case
    }

    /// The first match.
    #[inline]
    pub fn find(&self, haystack: &[u8]) -> Option<Range<usize>> {
        match &self.0.searcher {
            Searcher::Exact(finder) => finder.find(haystack).map(|start| start..start + self.0.text.len()),
            Searcher::AnyCase(regex) => regex.find(haystack).map(|found| found.range()),
        }
    }

    /// False if no value of the type has a text that holds the needle.
    pub fn may_be_in(&self, ty: &YqlType) -> bool {
        use YqlType::*;
        let alphabet: &[u8] = match ty.required() {
            Bool => b"truefals",
            Uint8 | Uint16 | Uint32 | Uint64 => b"0123456789",
            Int8 | Int16 | Int32 | Int64 | Date | Date32 => b"0123456789-",
            Float | Double | Decimal { .. } => b"0123456789-.e+naif",
            Datetime | Datetime64 | Timestamp | Timestamp64 => b"0123456789-t:.z",
            Interval | Interval64 => b"0123456789-pdthms.",
            Uuid => b"0123456789-abcdef",
            _ => return true,
        };
        let fits = |spelling: &Vec<u8>| spelling.iter().all(|byte| alphabet.contains(byte));
        self.stretches().iter().all(|spellings| spellings.iter().any(fits))
    }

    /// Parts of the needle, all of which a match holds.
    pub(crate) fn stretches(&self) -> &[Spellings] {
        &self.0.stretches
    }
}

/// The letter, and those that fold to the same.
fn cases(letter: char) -> Vec<char> {
    let mut class = ClassUnicode::new([ClassUnicodeRange::new(letter, letter)]);
    class.case_fold_simple();
    class.iter().flat_map(|range| range.start()..=range.end()).collect()
}

fn any_case(text: &[u8]) -> Result<Regex> {
    let parts = text.utf8_chunks().flat_map(|chunk| {
        let invalid = chunk.invalid().iter().map(|byte| format!(r"(?-u:\x{byte:02X})"));
        [regex::escape(chunk.valid())].into_iter().chain(invalid)
    });
    let built = RegexBuilder::new(&parts.collect::<String>()).case_insensitive(true).build();
    built.map_err(|_| error!(BadRequest, "a text of {} bytes is too long to look for in any case", text.len()))
}

/// Cuts the letters wherever their spellings would multiply too far.
fn stretches(letters: &[Spellings]) -> Vec<Spellings> {
    let (mut stretches, mut start) = (Vec::new(), 0);
    while start < letters.len() && stretches.len() < MAX_STRETCHES {
        let (mut spellings, mut end) = (letters[start].clone(), start + 1);
        while let Some(next) = letters.get(end).filter(|next| next.len() * spellings.len() <= MAX_SPELLINGS) {
            spellings =
                spellings.iter().cartesian_product(next).map(|(head, tail)| [&head[..], tail].concat()).collect();
            end += 1;
        }
        stretches.push(spellings);
        start = if end == letters.len() { end } else { end.saturating_sub(SHARED_LETTERS).max(start + 1) };
    }
    stretches
}

impl fmt::Debug for Needle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}{}", String::from_utf8_lossy(self.text()), if self.ignores_case() { " in any case" } else { "" })
    }
}

impl Serialize for Needle {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.text(), self.ignores_case()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Needle {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (text, ignore_case) = <(Vec<u8>, bool)>::deserialize(deserializer)?;
        Self::new(&text, ignore_case).map_err(serde::de::Error::custom)
    }
}
