//! Functions on characters, regular expressions and URLs, and digests.

use super::{Function, Group, Pattern, Rule, Rule::*, StringFn, bind, compile_pattern, entries};
use crate::check::{Call, Checker, Term};
use crate::syntax::{Result, fail};
use crate::{Expr, Value};
use itertools::Itertools;
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};
use weir_types::{Column, YqlType};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum UnicodeFn {
    IsValid,
    Length,
    Substring,
    Find { last: bool },
    Title,
    Normalize { composed: bool, compatible: bool },
    Reverse,
    RemoveAll,
    Strip,
    Split,
}

/// The last two arguments of each are the pattern and whether case matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RegexFn {
    Test(Pattern),
    Count,
    FindAll,
    Replace,
    Capture,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[rustfmt::skip]
pub enum UrlFn {
    Scheme, Host, HostPort, SchemeHost, SchemeHostPort, Port, Path, Tail, Fragment, CutScheme, CutWww, CutQuery, Domain,
    Parameter, Encode, Normalize, Parse, QueryToList,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[rustfmt::skip]
pub enum DigestFn { Md5, Sha1, Sha256, Sha512, Crc32c, Crc64, Fnv32, Fnv64, Xxh3, Numeric }

const fn bytes(id: StringFn) -> Rule {
    Kernel(Function::String(id))
}

const fn unicode(id: UnicodeFn) -> Rule {
    Kernel(Function::Unicode(id))
}

const fn url(id: UrlFn) -> Rule {
    Kernel(Function::Url(id))
}

const fn digest(id: DigestFn) -> Rule {
    Kernel(Function::Digest(id))
}

#[rustfmt::skip]
pub(super) static UNICODE: Group = Group {
    title: "Unicode",
    introduction: "Lengths and positions are in code points, from 0.",
    entries: entries! {
        "Unicode::IsUtf" "(String) -> Bool" "Whether the bytes are valid UTF-8" => unicode(UnicodeFn::IsValid);
        "Unicode::GetLength" "(Utf8) -> Uint64" "The number of code points" => unicode(UnicodeFn::Length);
        "Unicode::Substring" "(Utf8, from: Uint64?, length: Uint64? = NULL) -> Utf8" "A part" => unicode(UnicodeFn::Substring);
        "Unicode::Find" "(Utf8, Utf8, from: Uint64? = NULL) -> Uint64?" "The first position of the second string" => unicode(UnicodeFn::Find { last: false });
        "Unicode::RFind" "(Utf8, Utf8, from: Uint64? = NULL) -> Uint64?" "The last position, at or before `from`" => unicode(UnicodeFn::Find { last: true });
        "Unicode::ToLower" "(Utf8) -> Utf8" "In lower case" => bytes(StringFn::Lower);
        "Unicode::ToUpper" "(Utf8) -> Utf8" "In upper case" => bytes(StringFn::Upper);
        "Unicode::ToTitle" "(Utf8) -> Utf8" "With the first character in upper case and the rest in lower" => unicode(UnicodeFn::Title);
        "Unicode::Normalize Unicode::NormalizeNFC" "(Utf8) -> Utf8" "In the form NFC" => unicode(UnicodeFn::Normalize { composed: true, compatible: false });
        "Unicode::NormalizeNFD" "(Utf8) -> Utf8" "In the form NFD" => unicode(UnicodeFn::Normalize { composed: false, compatible: false });
        "Unicode::NormalizeNFKC" "(Utf8) -> Utf8" "In the form NFKC" => unicode(UnicodeFn::Normalize { composed: true, compatible: true });
        "Unicode::NormalizeNFKD" "(Utf8) -> Utf8" "In the form NFKD" => unicode(UnicodeFn::Normalize { composed: false, compatible: true });
        "Unicode::Reverse" "(Utf8) -> Utf8" "In reverse order" => unicode(UnicodeFn::Reverse);
        "Unicode::Strip" "(Utf8) -> Utf8" "Without white space at either end" => unicode(UnicodeFn::Strip);
        "Unicode::ReplaceAll" "(Utf8, Utf8, Utf8) -> Utf8" "With every occurrence of the second string replaced by the third" => bytes(StringFn::ReplaceAll);
        "Unicode::ReplaceFirst" "(Utf8, Utf8, Utf8) -> Utf8" "With the first occurrence replaced" => bytes(StringFn::ReplaceFirst);
        "Unicode::ReplaceLast" "(Utf8, Utf8, Utf8) -> Utf8" "With the last occurrence replaced" => bytes(StringFn::ReplaceLast);
        "Unicode::RemoveAll" "(Utf8, Utf8) -> Utf8" "Without any character of the second string" => unicode(UnicodeFn::RemoveAll);
        "Unicode::SplitToList" "(Utf8?, Utf8, DelimeterString: Bool = true, SkipEmpty: Bool = false, Limit: Uint64? = NULL) -> List<Utf8>" "As String::SplitToList" => unicode(UnicodeFn::Split);
        "Unicode::JoinFromList" "(List<Utf8>, Utf8) -> Utf8" "The items with a separator between them" => bytes(StringFn::Join);
    },
};

#[rustfmt::skip]
pub(super) static RE2: Group = Group {
    title: "Re2",
    introduction: "The first call takes the pattern, in RE2's syntax, as in `Re2::Grep(\"[0-9]+\")(text)`.",
    entries: entries! {
        "Re2::Match" "(String, CaseSensitive: Bool = true)(String?) -> Bool" "Whether the pattern covers the whole text" => Custom(|_, call| regex(call, RegexFn::Test(Pattern::Whole)));
        "Re2::Grep" "(String, CaseSensitive: Bool = true)(String?) -> Bool" "Whether it is found in the text" => Custom(|_, call| regex(call, RegexFn::Test(Pattern::Search)));
        "Re2::Count" "(String, CaseSensitive: Bool = true)(String?) -> Uint32" "The number of matches" => Custom(|_, call| regex(call, RegexFn::Count));
        "Re2::FindAndConsume" "(String, CaseSensitive: Bool = true)(String?) -> List<String>" "The groups of every match" => Custom(|_, call| regex(call, RegexFn::FindAll));
        "Re2::Replace" "(String, CaseSensitive: Bool = true)(String?, String) -> String?" "With every match replaced; `\\1` stands for a group" => Custom(|_, call| regex(call, RegexFn::Replace));
        "Re2::Capture" "(String, CaseSensitive: Bool = true)(String?) -> Struct<>" "The first match as `_0`, each named group, and the others from `_1`, all `String?`" => Custom(capture);
        "Re2::Options" "(false AS CaseSensitive) -> options" "May follow the pattern" => Meta(options);
    },
};

#[rustfmt::skip]
pub(super) static URL: Group = Group {
    title: "Url",
    introduction: "A URL may lack its scheme. Only Normalize and Parse check it.",
    entries: entries! {
        "Url::GetScheme" "(String) -> String" "The scheme with its `://`, or an empty string" => url(UrlFn::Scheme);
        "Url::GetHost" "(String?) -> String?" "The host" => url(UrlFn::Host);
        "Url::GetHostPort" "(String?) -> String?" "The host, with the port if there is one" => url(UrlFn::HostPort);
        "Url::GetSchemeHost" "(String?) -> String?" "The scheme and the host" => url(UrlFn::SchemeHost);
        "Url::GetSchemeHostPort" "(String?) -> String?" "The same, with the port" => url(UrlFn::SchemeHostPort);
        "Url::GetPort" "(String?) -> Uint64?" "The port, or that of HTTP or HTTPS" => url(UrlFn::Port);
        "Url::GetPath" "(String?) -> String?" "The path, at least `/`" => url(UrlFn::Path);
        "Url::GetTail" "(String?) -> String?" "The path, query and fragment" => url(UrlFn::Tail);
        "Url::GetFragment" "(String?) -> String?" "What follows `#`" => url(UrlFn::Fragment);
        "Url::GetDomain" "(String?, Uint8) -> String?" "So many labels from the end of the host" => url(UrlFn::Domain);
        "Url::GetTLD" "(String) -> String" "The last label" => Formula("($url) -> (SUBSTRING($url, 0, 0) || (Url::GetDomain($url, 1) ?? ''))");
        "Url::GetCGIParam" "(String?, String) -> String?" "A parameter of the query, decoded" => url(UrlFn::Parameter);
        "Url::CutScheme" "(String?) -> String?" "Without the scheme" => url(UrlFn::CutScheme);
        "Url::CutWWW" "(String?) -> String?" "Without a leading `www.`" => url(UrlFn::CutWww);
        "Url::CutQueryStringAndFragment" "(String) -> String" "Up to the first `?` or `#`" => url(UrlFn::CutQuery);
        "Url::Encode" "(String?) -> String?" "With `%` escapes for what a URL cannot hold" => url(UrlFn::Encode);
        "Url::Decode" "(String?) -> String?" "The reverse" => bytes(StringFn::CgiUnescape);
        "Url::Normalize" "(String?) -> String?" "In canonical form; NULL if it is not a URL" => url(UrlFn::Normalize);
        "Url::Parse" "(String) -> Struct<Scheme:String?,User:String?,Pass:String?,Host:String?,Port:String?,Path:String?,Query:String?,Frag:String?,ParseError:String?>" "The parts, or why there are none" => url(UrlFn::Parse);
        "Url::QueryStringToList" "(String, Separator: String = '&', KeepBlankValues: Bool = false) -> List<Tuple<String,String>>" "The names and values, decoded" => url(UrlFn::QueryToList);
        "Url::QueryStringToDict" "(String) -> Dict<String,List<String>>" "The values of each name" => Formula("($query) -> (ToMultiDict(Url::QueryStringToList($query)))");
    },
};

#[rustfmt::skip]
pub(super) static DIGEST: Group = Group {
    title: "Digest",
    introduction: "To print raw bytes, use String::HexEncode. CityHash, FarmHash, MurMurHash and IntHash64 are not supported.",
    entries: entries! {
        "Digest::Md5Hex" "(String) -> String" "MD5 in lower-case hexadecimal" => Formula("($bytes) -> (String::AsciiToLower(String::HexEncode(Digest::Md5Raw($bytes))))");
        "Digest::Md5Raw" "(String) -> String" "MD5 as raw bytes" => digest(DigestFn::Md5);
        "Digest::Sha1" "(String) -> String" "SHA-1 as raw bytes" => digest(DigestFn::Sha1);
        "Digest::Sha256" "(String) -> String" "SHA-256 as raw bytes" => digest(DigestFn::Sha256);
        "Digest::Sha512" "(String) -> String" "SHA-512 as raw bytes" => digest(DigestFn::Sha512);
        "Digest::Crc32c" "(String) -> Uint32" "The Castagnoli CRC" => digest(DigestFn::Crc32c);
        "Digest::Crc64" "(String) -> Uint64" "The CRC of the polynomial 0xE543279765927881, starting from all ones" => digest(DigestFn::Crc64);
        "Digest::Fnv32" "(String) -> Uint32" "FNV-1" => digest(DigestFn::Fnv32);
        "Digest::Fnv64" "(String) -> Uint64" "FNV-1" => digest(DigestFn::Fnv64);
        "Digest::XXH3" "(String) -> Uint64" "XXH3" => digest(DigestFn::Xxh3);
        "Digest::NumericHash" "(Uint64) -> Uint64" "Thomas Wang's mix of 64 bits" => digest(DigestFn::Numeric);
    },
};

/// Holds named arguments for the function that takes them.
pub(super) fn options(_: &mut Checker, call: &Call) -> Result<Term> {
    if let Some(arg) = call.args.iter().find(|arg| arg.name.is_none()) {
        fail!(arg.span, "an option needs a name: add AS");
    }
    Ok(Term::Options(call.args.clone().into()))
}

/// For each group of a pattern, the member of Re2::Capture that holds it.
pub fn capture_names(regex: &Regex) -> Vec<String> {
    let mut numbers = 0..;
    regex
        .capture_names()
        .map(|name| name.map_or_else(|| format!("_{}", numbers.next().unwrap_or(0)), str::to_owned))
        .collect()
}

fn capture(checker: &mut Checker, call: &Call) -> Result<Expr> {
    regex(&Call { args: call.args.iter().map(|arg| checker.constant(arg)).collect(), ..call.clone() }, RegexFn::Capture)
}

fn regex(call: &Call, function: RegexFn) -> Result<Expr> {
    let (args, mut ty) = bind(call)?;
    let Some(Value::Bytes(pattern)) = args[args.len() - 2].as_literal() else {
        if function == RegexFn::Capture {
            fail!(
                call.span,
                "the pattern of Re2::Capture must be a constant, since it names the members of the result"
            );
        }
        return Ok(Expr::call(function, args, ty));
    };
    let regex =
        compile_pattern(pattern, Pattern::Search, true).map_err(|error| call.span.fault(error.kind, error.message))?;
    if function == RegexFn::Capture {
        let names = capture_names(&regex).into_iter().sorted().dedup();
        ty = YqlType::Struct(names.map(|name| Column::new(name, YqlType::String.nullable())).collect());
    }
    Ok(Expr::call(function, args, ty))
}
