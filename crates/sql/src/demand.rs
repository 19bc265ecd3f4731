//! The most memory that a call of one of DataFusion's functions may take, judged from its arguments.

use crate::kernel::micros;
use crate::mended::reals;
use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::compute::{cast, kernels::length::length};
use arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalMonthDayNanoType, TimeUnit};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::ColumnarValue;
use itertools::Itertools;
use weir_types::footprint::{may_be_long, row_bytes, value_bytes};
use weir_types::room::ITEM_BYTES;

const MAX_CHARACTER_BYTES: f64 = 4.0;
/// Of the lengths of two strings whose distance is wanted. Nothing can cancel that work.
const MAX_COMPARED_PRODUCT: f64 = 1e9;

/// A number for each row, or one for all. NULL counts as 0.
struct Numbers(Float64Array);

impl Numbers {
    fn of(numbers: &ArrayRef) -> Result<Self> {
        reals(numbers).map(Self)
    }

    fn lengths(values: &ArrayRef) -> Result<Self> {
        if values.data_type().is_null() { Self::of(values) } else { Self::of(&length(values)?) }
    }

    fn sizes(values: &ArrayRef) -> Self {
        Self((0..values.len()).map(row_bytes(values)).map(|bytes| bytes.max(ITEM_BYTES) as f64).collect())
    }

    fn occurrences(texts: &ArrayRef, signs: &[char]) -> Result<Self> {
        let texts = cast(texts, &DataType::Utf8View)?;
        Ok(Self(texts.as_string_view().iter().map(|text| Some(text?.matches(signs).count() as f64)).collect()))
    }

    fn get(&self, row: usize) -> Option<f64> {
        let row = row.min(self.0.len() - 1);
        self.0.is_valid(row).then(|| self.0.value(row))
    }

    fn at(&self, row: usize) -> f64 {
        self.get(row).unwrap_or(0.0).max(0.0)
    }
}

/// An argument that is the same in every row is one row.
pub fn as_arrays(args: &[ColumnarValue]) -> Result<Vec<ArrayRef>> {
    args.iter().map(|arg| arg.to_array(1)).collect()
}

/// With a copy of a constant for each row.
pub fn copied_bytes(args: &[ArrayRef], rows: usize) -> usize {
    let long = args.iter().filter(|arg| may_be_long(arg.data_type()));
    long.map(|arg| value_bytes(arg).saturating_mul(if arg.len() == 1 { rows } else { 1 }))
        .fold(0, usize::saturating_add)
}

/// Beyond a copy of the arguments, for the functions that multiply one by another.
pub fn added_bytes(name: &str, args: &[ArrayRef], rows: usize) -> Result<usize> {
    let total = |each: &dyn Fn(usize) -> f64| (0..rows).map(each).sum::<f64>();
    let products = |one: Numbers, other: Numbers| total(&|row| one.at(row) * other.at(row));
    let (counts, lengths, sizes) = (Numbers::of, Numbers::lengths, Numbers::sizes);
    let bytes = match (name, args) {
        ("repeat", [text, count]) => products(lengths(text)?, counts(count)?),
        ("lpad" | "rpad", [text, count, fill @ ..]) => {
            let (texts, counts) = (lengths(text)?, counts(count)?);
            total(&|row| texts.get(row).map_or(0.0, |_| counts.at(row))) * MAX_CHARACTER_BYTES.powi(fill.len() as i32)
        }
        ("replace", [text, old, new]) => {
            let (texts, olds, news) = (lengths(text)?, lengths(old)?, lengths(new)?);
            total(&|row| texts.at(row) / olds.at(row).max(1.0) * news.at(row))
        }
        ("regexp_replace", [text, _, new, flags @ ..]) => {
            let everywhere = flags.first().map(|flags| Numbers::occurrences(flags, &['g'])).transpose()?;
            let (texts, news, groups) = (lengths(text)?, lengths(new)?, Numbers::occurrences(new, &['$', '\\'])?);
            let is_global = |row| everywhere.as_ref().is_some_and(|flags| flags.at(row) > 0.0);
            total(&|row| texts.at(row) * if is_global(row) { news.at(row) } else { groups.at(row) })
        }
        ("regexp_match", [text, pattern, ..]) => products(lengths(text)?, Numbers::occurrences(pattern, &['('])?),
        ("string_to_array", [text, separator, ..]) => {
            let (texts, separators) = (lengths(text)?, lengths(separator)?);
            total(&|row| texts.at(row) / separators.at(row).max(1.0)) * size_of::<i32>() as f64
        }
        ("concat_ws", [separator, parts @ ..]) => {
            (copied_bytes(std::slice::from_ref(separator), rows) * parts.len()) as f64
        }
        // Items are of any depth, and none takes less than a byte.
        ("array_to_string", [list, texts @ ..]) => {
            let flat = list.as_list_opt::<i32>().is_some_and(|list| !list.value_type().is_nested());
            let items = || if flat { lengths(list) } else { Ok(sizes(list)) };
            texts.iter().map(|text| Ok(products(items()?, lengths(text)?))).sum::<Result<_>>()?
        }
        ("array_replace_all" | "array_replace_n", [list, _, new, ..]) => products(lengths(list)?, sizes(new)),
        ("arrays_zip", lists) => (copied_bytes(lists, rows) * lists.len()) as f64,
        ("array_repeat", [item, count]) | ("array_resize", [_, count, item]) => products(counts(count)?, sizes(item)),
        ("array_resize", [_, count]) => products(counts(count)?, sizes(count)),
        ("range" | "generate_series", [end]) if end.data_type().is_integer() => products(counts(end)?, sizes(end)),
        ("range" | "generate_series", [_, end, ..]) if !end.data_type().is_null() => {
            let all: Vec<_> = args.iter().map(|arg| places(arg).map(Numbers)).try_collect()?;
            let count = |row| {
                let step = all.get(2).map_or(Some(1.0), |steps| steps.get(row))?;
                Some((all[1].get(row)? - all[0].get(row)?) / step).filter(|own| own.is_finite())
            };
            total(&|row| count(row).unwrap_or(0.0).max(0.0)) * ITEM_BYTES as f64
        }
        ("levenshtein", [one, other]) => {
            let (one, other) = (lengths(one)?, lengths(other)?);
            if (0..rows).any(|row| one.at(row) * other.at(row) > MAX_COMPARED_PRODUCT) {
                return exec_err!("the strings are too long for levenshtein: their lengths multiply to over a billion");
            }
            0.0
        }
        _ => 0.0,
    };
    Ok(bytes as usize)
}

/// The bounds or the step of a range, with times in microseconds.
fn places(values: &ArrayRef) -> Result<Float64Array> {
    let Some(steps) = values.as_primitive_opt::<IntervalMonthDayNanoType>() else {
        let is_time = values.data_type().is_temporal();
        let times = is_time.then(|| cast(values, &DataType::Timestamp(TimeUnit::Microsecond, None))).transpose()?;
        return reals(times.as_ref().unwrap_or(values));
    };
    let goes_both_ways = |own: IntervalMonthDayNano| {
        let parts = [own.months.into(), own.days.into(), own.nanoseconds];
        parts.iter().any(|part| *part > 0) && parts.iter().any(|part| *part < 0)
    };
    // It may never reach the end.
    if steps.iter().flatten().any(goes_both_ways) {
        return exec_err!("the step of a range cannot have parts of both signs");
    }
    Ok(micros(values)?.unary(|micros| micros as f64))
}
