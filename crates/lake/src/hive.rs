//! Partition columns: directories named `name=value`, their types, and which files a WHERE clause rules out by them.

use crate::conform::cast;
use crate::open::Found;
use crate::types::folded;
use arrow::array::{ArrayRef, BinaryViewArray, FixedSizeBinaryArray, StringViewArray, new_null_array};
use arrow::datatypes::{DataType, TimeUnit};
use chrono::{NaiveDate, NaiveDateTime};
use itertools::Itertools;
use std::sync::Arc;
use weir_types::lake::{Condition, Hint, Literal};
use weir_types::{Result, error};

/// A partition column, with the type that a catalog gives it.
#[derive(Clone)]
pub(crate) struct PartitionColumn {
    pub name: String,
    pub ty: DataType,
    pub is_declared: bool,
}

pub(crate) fn partition_of(path: &str) -> Result<Vec<(String, Option<String>)>> {
    let as_text = |(name, value): (String, Option<Vec<u8>>)| match value.map(String::from_utf8).transpose() {
        Ok(value) => Ok((name, value)),
        Err(_) => Err(error!(
            BadRequest,
            "{path}: the directory's value of `{name}` is not UTF-8; turn hive_partitioning off to read only the files"
        )),
    };
    weir_types::hive::partition_of(path).into_iter().map(as_text).collect()
}

/// `None` if the file has no such directory.
pub(crate) fn value_in<'a>(partition: &'a [(String, Option<String>)], name: &str) -> Option<Option<&'a str>> {
    let is_named = |own: &str| own == name || folded(own) == folded(name);
    partition.iter().find(|(own, _)| is_named(own)).map(|(_, value)| value.as_deref())
}

/// A column is a number, a date or a time only if that would print each of its values as it is written.
pub(crate) fn infer(files: &[Found]) -> Vec<PartitionColumn> {
    let names =
        files.iter().flat_map(|file| &file.partition).map(|(name, _)| name).unique().unique_by(|name| folded(name));
    let column = |name: &String| {
        let values = files.iter().filter_map(|file| value_in(&file.partition, name).flatten()).collect_vec();
        let ty = match () {
            () if values.is_empty() => DataType::Utf8View,
            () if values.iter().all(|text| text.parse::<i64>().is_ok_and(|own| own.to_string() == **text)) => {
                DataType::Int64
            }
            () if values.iter().all(|text| is_date(text)) => DataType::Date32,
            () if values.iter().all(|text| is_time(text)) => DataType::Timestamp(TimeUnit::Microsecond, None),
            () => DataType::Utf8View,
        };
        PartitionColumn { name: name.clone(), ty, is_declared: false }
    };
    names.map(column).collect()
}

fn is_date(text: &str) -> bool {
    text.len() == 10 && text.parse::<NaiveDate>().is_ok_and(|date| date.to_string() == text)
}

fn is_time(text: &str) -> bool {
    NaiveDateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S").is_ok_and(|time| time.to_string() == text)
}

/// An array of the one value.
pub(crate) fn typed(text: Option<&str>, ty: &DataType) -> Result<ArrayRef> {
    let Some(text) = text else { return Ok(new_null_array(ty, 1)) };
    let value = match ty {
        DataType::BinaryView => Ok(Arc::new(BinaryViewArray::from(vec![text.as_bytes()])) as ArrayRef),
        DataType::FixedSizeBinary(16) => {
            let id = uuid::Uuid::try_parse(text).map(uuid::Uuid::into_bytes);
            FixedSizeBinaryArray::try_from_iter(id.into_iter()).map(|id| Arc::new(id) as ArrayRef).map_err(Into::into)
        }
        _ => cast(&(Arc::new(StringViewArray::from(vec![text])) as ArrayRef), ty),
    };
    value.map_err(|_| error!(BadRequest, "the partition value {text:?} is no {}", crate::yql_type(ty).required()))
}

/// Whether rows of a partition can pass. No file has been opened, so unless a catalog declares a column's type, a test
/// fails only if it would in every type that the value could have.
pub(crate) fn may_pass(hint: &Hint, partition: &[(String, Option<String>)], columns: &[PartitionColumn]) -> bool {
    hint.may_hold(&mut |leaf| {
        let Some((name, value)) = leaf.column().and_then(|name| Some((name, value_in(partition, name)?))) else {
            return true;
        };
        let (Condition::Compare(_, orders, literal), Some(value)) = (leaf, value) else {
            return matches!(leaf, Condition::IsNull(_)) == value.is_none();
        };
        let number = |text: &str| text.parse::<i128>().ok();
        let text = match literal {
            Literal::Integer(literal) => return number(value).is_none_or(|own| orders.allow(own.cmp(literal))),
            Literal::Text(text) => text,
        };
        let is_text = |own: &PartitionColumn| {
            own.is_declared && own.ty == DataType::Utf8View && folded(&own.name) == folded(name)
        };
        let as_text = orders.allow(value.cmp(text));
        match number(value).zip(number(text)) {
            _ if columns.iter().any(is_text) || is_word(value) || is_date(value) && is_date(text) => as_text,
            Some((own, other)) => as_text || orders.allow(own.cmp(&other)),
            None => true,
        }
    })
}

/// Whether the text can be the value of no other type.
fn is_word(text: &str) -> bool {
    const OTHERS: [&str; 14] =
        ["t", "f", "y", "n", "tr", "fa", "true", "false", "yes", "no", "on", "off", "nan", "inf"];
    let is_uuid = text.len() >= 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    text.starts_with(char::is_alphabetic) && !is_uuid && !OTHERS.contains(&&*folded(text).replace("inity", ""))
}

#[cfg(test)]
mod tests {
    use super::*;
    use arrow::array::make_comparator;
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use weir_types::lake::Orders;

    #[test]
    fn a_value_is_decoded_exactly_once() {
        for parts in std::iter::repeat_n(["", "%", "2F", "/", "=", "+", " ", "é"], 3).multi_cartesian_product() {
            let value = parts.concat();
            let path = format!("top/k={}/x=1", utf8_percent_encode(&value, NON_ALPHANUMERIC));
            assert_eq!(partition_of(&path).unwrap(), [("k".into(), Some(value))]);
        }
        assert!(partition_of("k=caf%E9/file").unwrap_err().message.contains("`k` is not UTF-8"));
    }

    #[test]
    fn a_path_rules_out_no_file_that_would_pass_in_some_type() {
        let texts = ["3", "03", "-3", "10", "1e1", "true", "t", "NaN", "a", "", "2024-01-02", "2024-01-02 00:00:00"];
        let moment = DataType::Timestamp(TimeUnit::Microsecond, None);
        let types =
            [DataType::Utf8View, DataType::Int64, DataType::Float64, DataType::Boolean, DataType::Date32, moment];
        let all = [Orders::LESS, Orders::EQUAL, Orders::AT_MOST, Orders::GREATER, Orders::OTHER, Orders::AT_LEAST];
        for (value, literal, ty, orders) in itertools::iproduct!(texts, texts, &types, all) {
            let (Ok(left), Ok(right)) = (typed(Some(value), ty), typed(Some(literal), ty)) else { continue };
            let passes = orders.allow(make_comparator(&left, &right, Default::default()).unwrap()(0, 0));
            let hint = Hint::Compare("K".into(), orders, Literal::Text(literal.into()));
            let is_kept = may_pass(&hint, &[("k".into(), Some(value.into()))], &[]);
            assert!(is_kept || !passes, "{value} {:?} {literal} as {ty}", orders.symbol());
        }
    }
}
