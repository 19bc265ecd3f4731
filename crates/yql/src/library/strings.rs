//! Functions on strings of bytes.

use super::{Function, Group, Pattern, Rule, Rule::*, bind, compile_pattern, entries, like_pieces};
use crate::check::{Call, Checker};
use crate::syntax::Result;
use crate::{Expr, Value};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum StringFn {
    Concat,
    Length,
    Substring,
    Find,
    RFind,
    StartsWith,
    EndsWith,
    Contains,
    ByteAt,
    Like {
        case_sensitive: bool,
    },
    /// `Like`, of any one value in a `ydbview_like` text, or of the one that the pattern names.
    AnyValueLike {
        case_sensitive: bool,
    },
    AnyValueContains,
    Matches(Pattern),
    /// Of Utf8, every letter; of String, those of valid UTF-8.
    Upper,
    Lower,
    AsciiToUpper,
    AsciiToLower,
    Strip,
    Collapse,
    ReplaceAll,
    ReplaceFirst,
    ReplaceLast,
    RemoveAll,
    Reverse,
    LeftPad,
    RightPad,
    Split,
    Join,
    Base64Encode,
    Base64EncodeUrl,
    Base64Decode,
    HexEncode,
    HexDecode,
    CgiEscape,
    CgiUnescape,
    EscapeC,
    UnescapeC,
}

use StringFn::*;

const fn kernel(id: StringFn) -> Rule {
    Kernel(Function::String(id))
}

#[rustfmt::skip]
pub(super) static BUILT_IN: Group = Group {
    title: "Strings",
    introduction: "Lengths and positions are in bytes, from 0. For characters, see [Unicode](#unicode).",
    entries: entries! {
        "LENGTH LEN" "(String) -> Uint32" "The number of bytes" => kernel(Length);
        "SUBSTRING" "(String, from: Uint32?, length: Uint32? = NULL) -> String" "A part, empty past the end" => kernel(Substring);
        "FIND" "(String, String, from: Uint32? = NULL) -> Uint32?" "The first position of the second string" => kernel(Find);
        "RFIND" "(String, String, from: Uint32? = NULL) -> Uint32?" "The last position, at or before `from`" => kernel(RFind);
        "StartsWith" "(String, String) -> Bool" "Whether the first string starts with the second" => kernel(StartsWith);
        "EndsWith" "(String, String) -> Bool" "Whether it ends with the second" => kernel(EndsWith);
        "_Contains" "(String, String) -> Bool" "" => Custom(|checker, call| matches(checker, call, Contains));
        "ByteAt" "(String, Uint32) -> Uint8?" "One byte" => kernel(ByteAt);
        "UPPER" "(Str) -> Str" "In upper case. Bytes that are not UTF-8 are kept" => kernel(Upper);
        "LOWER" "(Str) -> Str" "In lower case" => kernel(Lower);
        "TRIM" "(Str) -> Str" "Without ASCII white space at either end" => kernel(Strip);
        "REPLACE" "(Str, String, String) -> Str" "With every occurrence of the second string replaced by the third" => kernel(ReplaceAll);
        "LIKE" "(String, String, escape: String = '') -> Bool" "The operator `a LIKE b [ESCAPE c]`: `%` is any text and `_` one character. On `ydbview_like` it matches [one value](views.md)" => Custom(|checker, call| matches(checker, call, Like { case_sensitive: true }));
        "ILIKE" "(String, String, escape: String = '') -> Bool" "The same operator, ignoring case" => Custom(|checker, call| matches(checker, call, Like { case_sensitive: false }));
        "REGEXP" "(String, String) -> Bool" "The operator `a REGEXP b` or `a RLIKE b`: the expression is found in the string" => Custom(|checker, call| matches(checker, call, Matches(Pattern::Search)));
        "MATCH" "(String, String) -> Bool" "The operator `a MATCH b`: the expression covers the whole string" => Custom(|checker, call| matches(checker, call, Matches(Pattern::Whole)));
    },
};

#[rustfmt::skip]
pub(super) static STRING: Group = Group {
    title: "String",
    introduction: "These work on bytes.",
    entries: entries! {
        "String::SplitToList" "(String?, String, DelimeterString: Bool = true, SkipEmpty: Bool = false, Limit: Uint64? = NULL) -> List<String>" "The parts between separators. Without `DelimeterString` each byte of the second string is one. `Limit` bounds the cuts" => kernel(Split);
        "String::JoinFromList" "(List<String>, String) -> String" "The items with a separator between them" => kernel(Join);
        "String::Strip" "(String) -> String" "Without white space at either end" => kernel(Strip);
        "String::Collapse" "(String) -> String" "With each run of white space as one space" => kernel(Collapse);
        "String::AsciiToLower" "(String) -> String" "With ASCII letters in lower case" => kernel(AsciiToLower);
        "String::AsciiToUpper" "(String) -> String" "With ASCII letters in upper case" => kernel(AsciiToUpper);
        "String::ToLower" "(String) -> String" "As LOWER" => kernel(Lower);
        "String::ToUpper" "(String) -> String" "As UPPER" => kernel(Upper);
        "String::Contains" "(String?, String) -> Bool" "Whether the second string is in the first" => Formula("($text, $part) -> (_Contains($text, $part) ?? false)");
        "String::StartsWith String::HasPrefix" "(String?, String) -> Bool" "As StartsWith, but false for NULL" => Formula("($text, $part) -> (StartsWith($text, $part) ?? false)");
        "String::EndsWith String::HasSuffix" "(String?, String) -> Bool" "As EndsWith, but false for NULL" => Formula("($text, $part) -> (EndsWith($text, $part) ?? false)");
        "String::ReplaceAll" "(String, String, String) -> String" "With every occurrence of the second string replaced by the third" => kernel(ReplaceAll);
        "String::ReplaceFirst" "(String, String, String) -> String" "With the first occurrence replaced" => kernel(ReplaceFirst);
        "String::ReplaceLast" "(String, String, String) -> String" "With the last occurrence replaced" => kernel(ReplaceLast);
        "String::RemoveAll" "(String, String) -> String" "Without any byte of the second string" => kernel(RemoveAll);
        "String::ReverseBytes" "(String) -> String" "The bytes in reverse order" => kernel(Reverse);
        "String::LeftPad" "(String, Uint64, fill: String = ' ') -> String" "Filled on the left, with one byte, to a length" => kernel(LeftPad);
        "String::RightPad" "(String, Uint64, fill: String = ' ') -> String" "Filled on the right" => kernel(RightPad);
        "String::Base64Encode" "(String) -> String" "In Base64" => kernel(Base64Encode);
        "String::Base64EncodeUrl" "(String) -> String" "In Base64 with `-`, `_` and `,` for `+`, `/` and `=`" => kernel(Base64EncodeUrl);
        "String::Base64Decode String::Base64StrictDecode" "(String) -> String?" "From either Base64" => kernel(Base64Decode);
        "String::HexEncode" "(String) -> String" "As upper-case hexadecimal digits" => kernel(HexEncode);
        "String::HexDecode" "(String) -> String?" "From hexadecimal digits" => kernel(HexDecode);
        "String::CgiEscape" "(String) -> String" "Escaped for a query string, with `+` for a space" => kernel(CgiEscape);
        "String::CgiUnescape" "(String) -> String" "The reverse" => kernel(CgiUnescape);
        "String::EscapeC" "(String) -> String" "With C escapes for quotes, backslashes and bytes that do not print" => kernel(EscapeC);
        "String::UnescapeC" "(String) -> String" "The reverse" => kernel(UnescapeC);
    },
};

fn matches(checker: &Checker, call: &Call, function: StringFn) -> Result<Expr> {
    let (args, ty) = bind(call)?;
    let function = match function {
        Like { case_sensitive } if checker.is_combined(&args[0]) => AnyValueLike { case_sensitive },
        Contains if checker.is_combined(&args[0]) => AnyValueContains,
        other => other,
    };
    let outcome = match (function, args[1].as_literal(), args.get(2).and_then(Expr::as_literal)) {
        (Matches(kind), Some(Value::Bytes(pattern)), _) => compile_pattern(pattern, kind, true).map(drop),
        (_, Some(Value::Bytes(pattern)), Some(Value::Bytes(escape))) => like_pieces(pattern, escape).map(drop),
        _ => Ok(()),
    };
    outcome.map_err(|error| call.args[1].span.fault(error.kind, error.message))?;
    Ok(Expr::call(function, args, ty))
}

/// The bytes of a string with C escapes. A backslash that starts no escape is kept.
pub fn unescape_c(mut text: &[u8], out: &mut Vec<u8>) {
    while let [byte, rest @ ..] = text {
        match (*byte == b'\\').then(|| crate::syntax::unescape(rest, out)).flatten() {
            Some(length) => text = &rest[length..],
            None => {
                out.push(*byte);
                text = rest;
            }
        }
    }
}
