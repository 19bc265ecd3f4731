//! The Re2 kernels.

use super::matcher::{Groups, Matcher};
use super::string::append;
use super::views::Strings;
use super::{Call, nested};
use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use itertools::Itertools;
use regex::bytes::{Captures, Match, Regex};
use std::sync::Arc;
use weir_types::{Column, Error, Result, YqlType, error};
use weir_yql::{Pattern, RegexFn, capture_names, compile_pattern};

pub fn run(call: &Call, function: RegexFn) -> Result<ArrayRef> {
    let (texts, first) = (call.args[0].bytes(), call.args.len() - 2);
    let (patterns, cases) = (call.args[first].bytes(), call.args[first + 1].bools());
    let kind = if let RegexFn::Test(kind) = function { kind } else { Pattern::Search };
    // One compiled pattern for each run of rows that share it.
    let is_constant = call.args[first..].iter().all(|arg| arg.is_scalar);
    let source = |row| patterns.get(row).zip(cases.get(row));
    let regexes = call.prepared(first, || {
        let (mut regexes, rows) = (Vec::<Option<Arc<Compiled>>>::new(), if is_constant { 1 } else { call.rows });
        let compile = |(pattern, case)| {
            let regex = compile_pattern(pattern, kind, case)?;
            let matcher = if function == RegexFn::Capture { Matcher::new(regex.as_str(), case) } else { None };
            Ok::<_, Error>(Arc::new(Compiled { regex, matcher }))
        };
        for row in 0..rows {
            let is_repeat = row > 0 && source(row) == source(row - 1);
            regexes.push(if is_repeat { regexes[row - 1].clone() } else { source(row).map(compile).transpose()? });
        }
        Ok(regexes)
    })?;
    // Threads that share a regular expression take a lock for every row; a copy costs less on a large batch.
    let own = regexes[0].as_ref().filter(|_| is_constant && call.rows >= 1024).map(|shared| shared.regex.clone());
    let regex = |row: usize| own.as_ref().or_else(|| Some(&regexes[if is_constant { 0 } else { row }].as_ref()?.regex));
    match function {
        RegexFn::Test(_) => {
            call.each_bool(|row| regex(row).map(|regex| texts.get(row).is_some_and(|text| regex.is_match(text))))
        }
        RegexFn::Count => call.each_integer(|row| {
            regex(row).map(|regex| texts.get(row).map_or(0, |text| matches(regex, text).count() as i64))
        }),
        RegexFn::FindAll => call.each_list(|row, items| {
            let regex = regex(row)?;
            for groups in texts.get(row).into_iter().flat_map(|text| captures(regex, text)) {
                groups
                    .iter()
                    .skip(usize::from(groups.len() > 1))
                    .for_each(|group| items.push(Some(group.map_or(&[], |group| group.as_bytes()))));
            }
            Some(())
        }),
        RegexFn::Replace => {
            let replacements = call.args[1].bytes();
            call.each_string(|row, out| replace(call, regex(row)?, texts.get(row)?, replacements.get(row)?, out))
        }
        RegexFn::Capture => match (call.ty, regex(0), &regexes[0]) {
            (YqlType::Struct(members), Some(regex), Some(shared)) => {
                capture(call, members, regex, shared.matcher.as_ref())
            }
            _ => Ok(arrow::array::new_null_array(call.layout, call.rows)),
        },
    }
}

fn matches<'a>(regex: &Regex, text: &'a [u8]) -> impl Iterator<Item = Match<'a>> {
    regex.find_iter(text).filter(|found| !splits_character(text, found))
}

fn captures<'a>(regex: &Regex, text: &'a [u8]) -> impl Iterator<Item = Captures<'a>> {
    regex.captures_iter(text).filter(|groups| !splits_character(text, &groups.get_match()))
}

/// In bytes, the library finds the empty string at every position.
fn splits_character(text: &[u8], found: &Match) -> bool {
    found.is_empty() && text.get(found.start()).is_some_and(|byte| byte & 0xc0 == 0x80)
}

struct Compiled {
    regex: Regex,
    matcher: Option<Matcher>,
}

fn capture(call: &Call, members: &[Column], regex: &Regex, matcher: Option<&Matcher>) -> Result<ArrayRef> {
    let (texts, names) = (call.args[0].bytes(), capture_names(regex));
    let group = |member: &Column| names.iter().position(|name| *name == member.name).unwrap_or(names.len());
    let mut columns =
        members.iter().map(|member| (group(member), Strings::sharing(&texts.array, call.rows))).collect_vec();
    let (mut groups, mut locations) = (Groups::default(), regex.capture_locations());
    for row in 0..call.rows {
        let text = texts.text(row);
        let is_quick =
            text.zip(matcher).is_some_and(|(text, own)| own.search(text.bytes(), names.len(), &mut groups).is_ok());
        let text = text.filter(|text| is_quick || regex.captures_read(&mut locations, text.bytes()).is_some());
        for (group, column) in &mut columns {
            let range =
                if is_quick { groups.get(*group) } else { locations.get(*group).map(|(start, end)| start..end) };
            match text.zip(range) {
                Some((text, range)) => column.push_part(text.part(range)),
                None => column.push(None),
            }
        }
    }
    let columns = columns.into_iter().map(|(_, column)| column.finish(&DataType::BinaryView));
    nested::struct_of(call.layout, columns.try_collect()?, None, call.rows)
}

fn replace(call: &Call, regex: &Regex, text: &[u8], replacement: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut copied = 0;
    if !replacement.contains(&b'\\') {
        for found in matches(regex, text) {
            out.extend_from_slice(&text[std::mem::replace(&mut copied, found.end())..found.start()]);
            append(call, out, replacement)?;
        }
        return append(call, out, &text[copied..]);
    }
    for groups in captures(regex, text) {
        let (found, mut bytes) = (groups.get(0)?, replacement.iter());
        out.extend_from_slice(&text[std::mem::replace(&mut copied, found.end())..found.start()]);
        while let Some(byte) = bytes.next() {
            match (*byte == b'\\').then(|| bytes.next()) {
                None | Some(Some(b'\\')) => out.push(*byte),
                Some(Some(digit @ b'0'..=b'9')) if usize::from(digit - b'0') < groups.len() => {
                    append(call, out, groups.get(usize::from(digit - b'0')).map_or(&[], |group| group.as_bytes()))?;
                }
                Some(_) => {
                    return call.check(Err(error!(
                        Query,
                        "in a replacement, a backslash goes before another or before the number of a group"
                    )));
                }
            }
        }
    }
    append(call, out, &text[copied..])
}
