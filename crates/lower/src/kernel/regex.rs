//! The Re2 kernels.

use super::string::append;
use super::{Call, nested};
use arrow::array::{ArrayRef, BinaryViewArray};
use itertools::Itertools;
use regex::bytes::Regex;
use std::sync::Arc;
use weir_types::{Result, YqlType, error};
use weir_yql::{Pattern, RegexFn, capture_names, compile_pattern};

pub fn run(call: &Call, function: RegexFn) -> Result<ArrayRef> {
    let (texts, first) = (call.args[0].bytes(), call.args.len() - 2);
    let (patterns, cases) = (call.args[first].bytes(), call.args[first + 1].bools());
    let kind = if let RegexFn::Test(kind) = function { kind } else { Pattern::Search };
    // One compiled pattern for each run of rows that share it.
    let is_constant = call.args[first..].iter().all(|arg| arg.is_scalar);
    let source = |row| patterns.get(row).zip(cases.get(row));
    let regexes = call.prepared(first, || {
        let (mut regexes, rows) = (Vec::<Option<Arc<Regex>>>::new(), if is_constant { 1 } else { call.rows });
        for row in 0..rows {
            let compile =
                || source(row).map(|(pattern, case)| compile_pattern(pattern, kind, case).map(Arc::new)).transpose();
            regexes.push(if row > 0 && source(row) == source(row - 1) { regexes[row - 1].clone() } else { compile()? });
        }
        Ok(regexes)
    })?;
    let regex = |row: usize| regexes[if is_constant { 0 } else { row }].as_deref();
    match function {
        RegexFn::Test(_) => {
            call.each_bool(|row| regex(row).map(|regex| texts.get(row).is_some_and(|text| regex.is_match(text))))
        }
        RegexFn::Count => call.each_integer(|row| {
            regex(row).map(|regex| texts.get(row).map_or(0, |text| regex.find_iter(text).count() as i64))
        }),
        RegexFn::FindAll => call.each_list(|row, items| {
            let regex = regex(row)?;
            for groups in texts.get(row).into_iter().flat_map(|text| regex.captures_iter(text)) {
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
        RegexFn::Capture => {
            let (YqlType::Struct(members), Some(regex)) = (call.ty, regex(0)) else {
                return Ok(arrow::array::new_null_array(call.layout, call.rows));
            };
            let (names, matches) =
                (capture_names(regex), (0..call.rows).map(|row| regex.captures(texts.get(row)?)).collect_vec());
            let column = |name: &String| {
                let group = names.iter().position(|own| own == name);
                Arc::new(
                    matches
                        .iter()
                        .map(|groups| Some(groups.as_ref()?.get(group?)?.as_bytes()))
                        .collect::<BinaryViewArray>(),
                ) as ArrayRef
            };
            nested::struct_of(call.layout, members.iter().map(|member| column(&member.name)).collect(), None, call.rows)
        }
    }
}

fn replace(call: &Call, regex: &Regex, text: &[u8], replacement: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut copied = 0;
    if !replacement.contains(&b'\\') {
        for found in regex.find_iter(text) {
            out.extend_from_slice(&text[std::mem::replace(&mut copied, found.end())..found.start()]);
            append(call, out, replacement)?;
        }
        return append(call, out, &text[copied..]);
    }
    for groups in regex.captures_iter(text) {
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
