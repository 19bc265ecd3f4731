//! The one table of functions: each one's names, type rule and line in the manual.
//!
//! A rule turns a call into [`Function`]s, the ids that the executor maps to kernels. Where a signature says all there
//! is to say, it is the rule (see [`signature`]). A function that others can express is a formula in YQL, and needs no
//! kernel. Names that start with `_` are for formulas only.

mod aggregates;
mod basic;
mod containers;
mod datetime;
mod elsewhere;
mod json;
mod json_path;
mod lists;
mod manual;
mod math;
mod pattern;
mod signature;
mod strings;
mod text;

pub use basic::BasicFn;
pub use datetime::{Period, TimeFn, TimePart};
pub(crate) use elsewhere::advice_for;
pub use json::{JsonFn, Outcome, Route, Wrapper};
pub use json_path::{JsonPath, Method, PathExpr};
pub use lists::ListFn;
pub use manual::{FunctionInfo, functions, manual};
pub use math::MathFn;
pub use pattern::{LikePiece, Pattern, compile_pattern, like_pieces, split_field};
pub(crate) use signature::bind;
pub use strings::{StringFn, unescape_c};
pub use text::{DigestFn, RegexFn, UnicodeFn, UrlFn, capture_names};

use crate::Expr;
use crate::check::{Aggregation, Call, Checker, Term};
use crate::syntax::Result;
use serde::{Deserialize, Serialize};
use std::{collections::HashMap, sync::LazyLock};

/// What a call in the plan computes. Unless it says otherwise, a NULL argument gives NULL.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Function {
    /// Three-valued, of any number of arguments.
    And,
    Or,
    Not,
    IsNull,
    /// `result, condition, result, condition, ..., otherwise`. A result is computed only in the rows that choose it.
    If,
    /// An argument is computed only in the rows where all before it are NULL.
    Coalesce,
    /// Of two values of one type.
    Compare(Comparison),
    /// Equal, or both NULL.
    Same,
    /// `value, list`. Unless `standard`, NULL items are skipped and a NULL value gives NULL even for no items.
    In {
        standard: bool,
    },
    /// Of two numbers of the result's type, of two Decimals, or of a time or interval and what goes with it.
    Arithmetic(Arithmetic),
    /// Of two integers of any types; NULL if the result does not fit.
    Checked(Arithmetic),
    Negate,
    Bits(Bits),
    /// To the result's type; NULL for a value that has no counterpart there.
    Cast,
    /// As `Cast`, but such a value fails the query.
    Convert,
    /// From one integer type to another, wrapping.
    BitCast,
    /// The same array as another type of the same layout.
    Retype,
    /// Adds a `?`.
    Just,
    /// Removes a `?`; NULL stays NULL.
    Present,
    /// A struct or tuple of the arguments.
    Build,
    Member(usize),
    Basic(BasicFn),
    String(StringFn),
    Time(TimeFn),
    List(ListFn),
    Math(MathFn),
    Json(JsonFn),
    Unicode(UnicodeFn),
    Regex(RegexFn),
    Url(UrlFn),
    Digest(DigestFn),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Bits {
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    RotateLeft,
    RotateRight,
}

impl Function {
    /// Whether failing the query on some values is part of its meaning.
    pub fn may_fail(self) -> bool {
        match self {
            Self::Json(function) => function.may_fail(),
            other => matches!(other, Self::Convert | Self::Basic(BasicFn::Unwrap | BasicFn::Ensure)),
        }
    }

    /// Whether the same arguments can give another result.
    pub fn is_random(self) -> bool {
        matches!(self, Self::Basic(BasicFn::Random))
    }
}

impl Comparison {
    /// The same test with its sides swapped.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Lt => Self::Gt,
            Self::Le => Self::Ge,
            Self::Gt => Self::Lt,
            Self::Ge => Self::Le,
            symmetric => symmetric,
        }
    }
}

impl Arithmetic {
    pub(crate) fn symbol(self) -> &'static str {
        ["`+`", "`-`", "`*`", "`/`", "`%`"][self as usize]
    }
}

macro_rules! function_from {
    ($($variant:ident($id:ty)),+) => {$(
        impl From<$id> for Function {
            fn from(id: $id) -> Self {
                Self::$variant(id)
            }
        }
    )+};
}

function_from!(
    Basic(BasicFn),
    String(StringFn),
    Time(TimeFn),
    List(ListFn),
    Math(MathFn),
    Json(JsonFn),
    Regex(RegexFn)
);

pub(crate) struct Entry {
    /// With spaces between them; the first is the usual one.
    names: &'static str,
    pub signature: &'static str,
    summary: &'static str,
    pub rule: Rule,
}

#[derive(Clone, Copy)]
pub(crate) enum Rule {
    /// The signature is the rule.
    Kernel(Function),
    /// A lambda in YQL.
    Formula(&'static str),
    Custom(fn(&mut Checker, &Call) -> Result<Expr>),
    /// Gives something other than a value.
    Meta(fn(&mut Checker, &Call) -> Result<Term>),
    /// May also be called over a window.
    Aggregate(fn(&mut Checker, &Aggregation) -> Result<Expr>),
    Window(fn(&mut Checker, &Aggregation) -> Result<Expr>),
}

/// A section of the manual.
struct Group {
    title: &'static str,
    introduction: &'static str,
    entries: &'static [Entry],
}

/// Rows of `"names" "signature" "summary" => rule;`.
macro_rules! entries {
    ($($names:literal $signature:literal $summary:literal => $rule:expr;)+) => {
        &[$($crate::library::Entry { names: $names, signature: $signature, summary: $summary, rule: $rule }),+]
    };
}

use entries;

static GROUPS: &[&Group] = &[
    &basic::BASIC,
    &strings::BUILT_IN,
    &aggregates::AGGREGATES,
    &aggregates::WINDOWS,
    &lists::LISTS,
    &containers::DICTS,
    &containers::STRUCTS,
    &strings::STRING,
    &text::UNICODE,
    &text::RE2,
    &datetime::DATETIME,
    &json::SQL_JSON,
    &json::YSON,
    &text::URL,
    &text::DIGEST,
    &math::MATH,
    &basic::EXPORT,
];

impl Entry {
    pub fn name(&self) -> &'static str {
        self.names.split(' ').next().unwrap_or_default()
    }

    pub fn is_public(&self) -> bool {
        !self.names.starts_with('_')
    }

    /// Whether it is called as `F(a)(b)`.
    pub fn is_curried(&self) -> bool {
        self.signature.contains(")(")
    }
}

fn all_names() -> impl Iterator<Item = (&'static str, &'static Entry)> {
    let entries = GROUPS.iter().flat_map(|group| group.entries);
    entries.flat_map(|entry| entry.names.split(' ').map(move |name| (name, entry)))
}

/// Names match in any case, and with or without their inner underscores.
pub(crate) fn find(name: &str) -> Option<&'static Entry> {
    fn fold(name: &str) -> String {
        name.char_indices()
            .filter(|(at, letter)| *at == 0 || *letter != '_')
            .map(|(_, letter)| letter.to_ascii_lowercase())
            .collect()
    }
    static INDEX: LazyLock<HashMap<String, &Entry>> =
        LazyLock::new(|| all_names().map(|(name, entry)| (fold(name), entry)).collect());
    INDEX.get(&fold(name)).copied()
}

/// Whether YDB has a function of this name that Weir does not.
pub(crate) fn is_left_out(name: &str) -> bool {
    #[rustfmt::skip]
    const PREFIXES: [&str; 23] = [
        "Variant", "AsVariant", "Enum", "AsEnum", "AsTagged", "Untag", "Way", "Visit", "Callable", "Pickle", "Unpickle", "Histogram", "TopFreq", "Mode",
        "Digest::CityHash", "Digest::FarmHash", "Digest::MurMur", "Digest::IntHash", "Pire::", "Hyperscan::", "Ip::", "Yson::Parse", "Yson::Serialize",
    ];
    PREFIXES.iter().any(|prefix| name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix)))
}

pub(crate) fn is_export(name: &str) -> bool {
    basic::EXPORT.entries[0].names.split(' ').any(|known| known.eq_ignore_ascii_case(name))
}

pub(crate) fn public_names() -> impl Iterator<Item = &'static str> {
    all_names().filter(|(_, entry)| entry.is_public()).map(|(name, _)| name)
}

pub(crate) fn is_module(name: &str) -> bool {
    public_names().any(|known| known.split_once("::").is_some_and(|(module, _)| module.eq_ignore_ascii_case(name)))
}
