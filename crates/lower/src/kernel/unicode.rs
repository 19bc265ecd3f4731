//! Kernels on the code points of Utf8 values.

use super::Call;
use super::string::{find, split};
use arrow::array::{ArrayRef, AsArray};
use icu_normalizer::{ComposingNormalizerBorrowed as Composing, DecomposingNormalizerBorrowed as Decomposing};
use std::borrow::Cow;
use weir_types::Result;
use weir_yql::UnicodeFn::{self, *};

/// The offset of a code point, or the end.
fn offset(text: &str, position: i64) -> usize {
    if text.is_ascii() {
        text.len().min(position as usize)
    } else {
        text.char_indices().nth(position as usize).map_or(text.len(), |(at, _)| at)
    }
}

pub fn run(call: &Call, function: UnicodeFn) -> Result<ArrayRef> {
    if function == IsValid {
        let texts = call.args[0].bytes();
        return call.each_bool(|row| Some(str::from_utf8(texts.get(row)?).is_ok()));
    }
    let strings = |index: usize| call.args[index].cells(call.args[index].array.as_string_view().clone());
    let texts = strings(0);
    let rewrite = |change: &dyn Fn(&str) -> Cow<str>| {
        call.each_string(|row, out| texts.get(row).map(|text| out.extend_from_slice(change(text).as_bytes())))
    };
    match function {
        IsValid | Length => call.each_integer(|row| Some(texts.get(row)?.chars().count() as i64)),
        Substring => {
            let (starts, lengths) = (call.args[1].integers()?, call.args[2].integers()?);
            call.each_slice(|row| {
                let text = texts.get(row)?;
                let rest = &text[offset(text, starts.get(row).unwrap_or(0))..];
                Some(&rest.as_bytes()[..lengths.get(row).map_or(rest.len(), |length| offset(rest, length))])
            })
        }
        Find { last } => {
            let (parts, starts) = (strings(1), call.args[2].integers()?);
            call.each_integer(|row| {
                let text = texts.get(row)?;
                let at = find(
                    text.as_bytes(),
                    parts.get(row)?.as_bytes(),
                    starts.get(row).map(|start| offset(text, start)),
                    last,
                )?;
                Some(text[..at].chars().count() as i64)
            })
        }
        Title => rewrite(&|text| {
            let (first, rest) = text.split_at(offset(text, 1));
            (first.to_uppercase() + &rest.to_lowercase()).into()
        }),
        Normalize { composed: true, compatible } => {
            let normalizer = if compatible { Composing::new_nfkc() } else { Composing::new_nfc() };
            rewrite(&|text| normalizer.normalize(text))
        }
        Normalize { composed: false, compatible } => {
            let normalizer = if compatible { Decomposing::new_nfkd() } else { Decomposing::new_nfd() };
            rewrite(&|text| normalizer.normalize(text))
        }
        Reverse => rewrite(&|text| text.chars().rev().collect()),
        Strip => rewrite(&|text| text.trim().into()),
        RemoveAll => {
            let unwanted = strings(1);
            call.each_string(|row, out| {
                let (text, unwanted) = (texts.get(row)?, unwanted.get(row)?);
                out.extend(text.split(|letter| unwanted.contains(letter)).flat_map(str::bytes));
                Some(())
            })
        }
        Split => split(call, |text| text.first().map_or(0, |first| first.leading_ones().max(1) as usize)),
    }
}
