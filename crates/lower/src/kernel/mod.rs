//! The kernels: one for each [`Function`], from arrays to an array.
//!
//! A kernel may meet NULL in any argument, whatever its type says: the members of a NULL struct are NULL too.

mod arithmetic;
mod basic;
mod cast;
mod compare;
mod constant_test;
mod datum;
mod digest;
mod from_text;
mod json;
mod json_index;
mod json_path;
mod json_text;
mod json_walk;
mod like;
mod list;
mod matcher;
mod math;
mod nested;
mod regex;
mod string;
mod time;
mod time_text;
mod unicode;
mod url;
mod views;

pub use cast::{cast, digits};
pub use compare::plain_zeros;
pub use constant_test::compare_with_constant;
pub use datum::Datum;
pub use json_index::JsonIndexes;
pub use nested::{compact, list_of, member, parents, present, take, with_items};
use weir_types::plain_nans;

use crate::compile::Node;
use crate::known::Known;
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type};
use std::any::Any;
use std::cell::OnceCell;
use std::sync::{Arc, OnceLock};
use views::Strings;
use weir_types::room::check_room;
use weir_types::{Error, Result, YqlType, bail};
use weir_yql::{Function, limits};

/// What a call has worked out from an argument that is the same for the whole query.
#[derive(Default)]
pub struct Memo(OnceLock<Arc<dyn Any + Send + Sync>>);

impl Memo {
    fn get_or_try<T: Any + Send + Sync>(&self, prepare: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        if let Some(known) = self.0.get().and_then(|known| known.clone().downcast().ok()) {
            return Ok(known);
        }
        let prepared = Arc::new(prepare()?);
        self.0.get_or_init(|| prepared.clone());
        Ok(prepared)
    }
}

/// One call, over one batch.
pub struct Call<'a> {
    /// The result's type, without its `?`.
    ty: &'a YqlType,
    full_type: &'a YqlType,
    layout: &'a DataType,
    nodes: &'a [Arc<Node>],
    args: Vec<Datum>,
    rows: usize,
    memo: &'a Memo,
    known: &'a Known,
    failure: OnceCell<Error>,
}

impl<'a> Call<'a> {
    pub fn new(
        node: &'a Node,
        nodes: &'a [Arc<Node>],
        args: Vec<Datum>,
        rows: usize,
        memo: &'a Memo,
        known: &'a Known,
    ) -> Self {
        Self {
            ty: node.ty.required(),
            full_type: &node.ty,
            layout: &node.layout,
            nodes,
            args,
            rows,
            memo,
            known,
            failure: OnceCell::new(),
        }
    }

    pub fn run(self, function: Function) -> Result<ArrayRef> {
        let result = match function {
            Function::Not => Ok(Arc::new(arrow::compute::not(self.array(0)?.as_boolean())?) as ArrayRef),
            Function::IsNull => Ok(Arc::new(arrow::compute::is_null(&self.array(0)?)?) as ArrayRef),
            Function::Compare(comparison) => compare::compare(&self, comparison),
            Function::Same => compare::same(&self),
            Function::In { standard } => compare::is_in(&self, standard),
            Function::Arithmetic(operator) => arithmetic::arithmetic(&self, operator),
            Function::Checked(operator) => arithmetic::checked(&self, operator),
            Function::Negate => arithmetic::negate(&self),
            Function::Bits(operator) => arithmetic::bits(&self, operator),
            Function::BitCast => arithmetic::bit_cast(&self.array(0)?, self.layout),
            Function::Cast | Function::Convert => cast::call(&self, function == Function::Convert),
            Function::Retype => self.array(0),
            Function::Just => nested::just(self.array(0)?, &self.nodes[0].ty, None),
            Function::Present => present(&self.array(0)?, &self.nodes[0].ty),
            Function::Build => nested::struct_of(self.layout, self.arrays()?, None, self.rows),
            Function::Member(index) => nested::member(&self.array(0)?, index),
            Function::Basic(function) => basic::run(&self, function),
            Function::String(function) => string::run(&self, function),
            Function::Time(function) => time::run(&self, function),
            Function::List(function) => list::run(&self, function),
            Function::Math(function) => math::run(&self, function),
            Function::Json(function) => json::run(&self, function),
            Function::Unicode(function) => unicode::run(&self, function),
            Function::Regex(function) => regex::run(&self, function),
            Function::Url(function) => url::run(&self, function),
            Function::Digest(function) => digest::run(&self, function),
            Function::And | Function::Or | Function::If | Function::Coalesce => {
                bail!(Internal, "{function:?} has no kernel")
            }
        };
        self.failure.into_inner().map_or(result, Err)
    }

    /// The type of an argument, without its `?`.
    fn arg_type(&self, index: usize) -> &'a YqlType {
        self.nodes[index].ty.required()
    }

    /// An argument, with a value for each row.
    fn array(&self, index: usize) -> Result<ArrayRef> {
        self.args[index].expand(self.rows)
    }

    fn arrays(&self) -> Result<Vec<ArrayRef>> {
        self.args.iter().map(|arg| arg.expand(self.rows)).collect()
    }

    /// Lets a function of one row fail the whole call.
    fn check<T>(&self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.failure.set(error)).ok()
    }

    /// What `prepare` makes of the arguments from `first` on, kept for later batches if they never change.
    fn prepared<T: Any + Send + Sync>(&self, first: usize, prepare: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        match self.nodes[first..].iter().all(|node| node.is_settled()) {
            true => self.memo.get_or_try(prepare),
            false => prepare().map(Arc::new),
        }
    }

    fn each_bool(&self, row: impl FnMut(usize) -> Option<bool>) -> Result<ArrayRef> {
        Ok(Arc::new(datum::collect_bools(self.rows, row)))
    }

    fn each_real(&self, row: impl FnMut(usize) -> Option<f64>) -> Result<ArrayRef> {
        Ok(Arc::new(datum::collect::<Float64Type>(self.rows, row)))
    }

    /// Integers or counts of time; those outside the result's type are NULL.
    fn each_integer(&self, row: impl FnMut(usize) -> Option<i64>) -> Result<ArrayRef> {
        cast::from_counts(&datum::collect(self.rows, row), self.ty)
    }

    /// Strings that are already there. Those within the first argument are not copied.
    fn each_slice<'s>(&self, mut row: impl FnMut(usize) -> Option<&'s [u8]>) -> Result<ArrayRef> {
        let texts = self.args[0].bytes();
        let mut strings = Strings::sharing(&texts.array, self.rows);
        for index in 0..self.rows {
            let slice = row(index);
            let whole = Some(index).filter(|index| *index < texts.array.len()).and_then(|index| texts.text(index));
            match slice.zip(whole).and_then(|(slice, whole)| whole.locate(slice)) {
                Some(part) => strings.push_part(part),
                None => strings.push(slice),
            }
        }
        strings.finish(self.layout)
    }

    fn each_string(&self, row: impl FnMut(usize, &mut Vec<u8>) -> Option<()>) -> Result<ArrayRef> {
        write_strings(self.rows, self.layout, row)
    }

    /// Lists of strings, which are pushed one at a time, and may be parts of the first argument.
    #[inline(always)]
    fn each_list(&self, mut row: impl FnMut(usize, &mut Strings) -> Option<()>) -> Result<ArrayRef> {
        let mut items = Strings::sharing(&self.args[0].bytes().array, self.rows * 8);
        let (mut lengths, mut nulls) = (Vec::with_capacity(self.rows), Vec::new());
        for index in 0..self.rows {
            let before = items.count();
            nulls.extend(row(index, &mut items).is_none().then_some(index));
            lengths.push(items.count() - before);
            nested::check_items(items.count())?;
            check_room(items.written_bytes())?;
        }
        let items = items.finish(nested::item_field(self.layout)?.data_type())?;
        list_of(self.layout, lengths, items, datum::nulls_at(&nulls, self.rows))
    }
}

/// Strings that are each written to an empty buffer.
fn write_strings(
    rows: usize,
    layout: &DataType,
    mut row: impl FnMut(usize, &mut Vec<u8>) -> Option<()>,
) -> Result<ArrayRef> {
    let (mut strings, mut buffer) = (Strings::with_capacity(rows), Vec::new());
    for index in 0..rows {
        buffer.clear();
        match row(index, &mut buffer) {
            Some(()) => push_written(&mut strings, &mut buffer)?,
            None => strings.push(None),
        }
    }
    strings.finish(layout)
}

#[inline(always)]
fn push_written(strings: &mut Strings, buffer: &mut Vec<u8>) -> Result<()> {
    let length = buffer.len();
    check_length(length)?;
    check_room(strings.written_bytes() + length)?;
    buffer.extend_from_slice(&[0; 16]);
    strings.push_start(buffer, length);
    Ok(())
}

#[inline]
fn check_length(bytes: usize) -> Result<()> {
    if bytes > limits::STRING_BYTES {
        bail!(Query, "a computed string is longer than {} MB", limits::STRING_BYTES >> 20);
    }
    check_room(bytes)
}
