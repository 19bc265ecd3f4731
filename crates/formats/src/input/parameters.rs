//! Values for a query's parameters: from flags and files once, and from an input for each execution.
//!
//! The input is cut into frames. A frame names several parameters, or is the bare value of one, or is one item of
//! a list that is gathered into a batch. Whatever has arrived is handed over at once, and no more is read until
//! it has been used. Every set before a bad frame is handed over before the error.

mod datum;
mod frames;
mod options;

pub use options::{Batching, ParameterFormat, ParameterOptions};

use super::cell::Kind;
use super::convert::{Rules, quote};
use super::names::Names;
use crate::{BinaryStrings, Input, ReadOptions, Target};
use arrow::array::{ArrayRef, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field;
use datum::{Datum, Members, Misfit, array_of};
use frames::{Frame, Frames};
use serde_json::value::RawValue;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;
use weir_types::{Column, Error, Result, YqlType, bail, error};

/// The most input that one execution may take.
pub const MAX_PARAMETER_BYTES: usize = 256 << 20;
/// How many sets are handed over at a time, which bounds the results that wait for one sync.
const MAX_SETS: usize = 4096;

/// The parameters of consecutive executions.
pub struct ParameterSets {
    /// For each parameter that has no fixed value, a row for each execution.
    pub arrays: Vec<ArrayRef>,
    /// For each execution, the first and last lines of input that it was read from.
    pub lines: Vec<(u64, u64)>,
}

pub struct ParameterReader {
    /// For each declared parameter, its one row, unless it comes from the input.
    fixed: Vec<Option<ArrayRef>>,
    stream: Option<Stream>,
    /// Whether the one execution of a query with no input is yet to come.
    runs_once: bool,
}

struct Stream {
    frames: Frames,
    name: String,
    decoder: Decoder,
    batching: Batching,
    failure: Option<Error>,
}

struct Decoder {
    rules: Rules,
    format: ParameterFormat,
    /// The parameters that the input supplies.
    wanted: Vec<Column>,
    /// Those that it must not.
    given: Vec<String>,
    /// For bare values: the position in `wanted` that each successive frame is for, and the frame's type.
    turns: Vec<(usize, YqlType)>,
    header: Option<Vec<String>>,
    rows_to_skip: u64,
    /// The values of a set whose other frames are yet to come.
    partial: Vec<(usize, Datum)>,
}

impl ParameterReader {
    /// `input` is read only if a parameter has no other source, or if the user named it.
    pub fn new(declared: &[Column], options: &ParameterOptions, input: Option<Input>) -> Result<Self> {
        let rules = Rules::new(&ReadOptions { binary_strings: options.binary_strings, ..ReadOptions::default() })?;
        let mut fixed = options.fixed_values(declared, &rules)?;
        let is_wanted = fixed.iter().any(Option::is_none) || options.input_is_named;
        let stream = match input.filter(|_| is_wanted) {
            Some(input) => Some(Stream::new(input, options, Decoder::new(declared, &fixed, options, rules)?)?),
            None => {
                for (parameter, value) in declared.iter().zip(&mut fixed).filter(|(_, value)| value.is_none()) {
                    *value = Some(array_of(&parameter.ty, vec![absent(parameter)?])?);
                }
                None
            }
        };
        Ok(Self { fixed, runs_once: stream.is_none(), stream })
    }

    pub fn fixed(&self) -> &[Option<ArrayRef>] {
        &self.fixed
    }

    /// Waits for at least one set. `None` is the end.
    pub fn next(&mut self, cancel: &AtomicBool) -> Result<Option<ParameterSets>> {
        match &mut self.stream {
            Some(stream) => stream.next(cancel),
            None => {
                Ok(std::mem::take(&mut self.runs_once).then(|| ParameterSets { arrays: vec![], lines: vec![(0, 0)] }))
            }
        }
    }

    pub fn origin(&self) -> Origin {
        self.stream.as_ref().map(Stream::origin).unwrap_or_default()
    }
}

/// The name of an input that has an execution's parameters on each line.
#[derive(Default)]
pub struct Origin(Option<String>);

impl Origin {
    /// Says on which lines the parameters of a failed execution were, if there are several executions.
    pub fn locate(&self, error: Error, (first, last): (u64, u64)) -> Error {
        match &self.0 {
            None => error,
            Some(name) if first == last => error.context(format!("{name}, line {first}")),
            Some(name) => error.context(format!("{name}, lines {first} to {last}")),
        }
    }
}

impl Stream {
    fn new(input: Input, options: &ParameterOptions, decoder: Decoder) -> Result<Self> {
        let frames = Frames::new(input.source, options).map_err(|error| error.context(&input.name))?;
        Ok(Self { frames, name: input.name, decoder, batching: options.batching, failure: None })
    }

    fn next(&mut self, cancel: &AtomicBool) -> Result<Option<ParameterSets>> {
        let (limit, delay) = match self.batching {
            Batching::Iterative => (MAX_SETS, Some(std::time::Duration::ZERO)),
            Batching::Full => (usize::MAX, None),
            Batching::Adaptive { max_rows, max_delay } => (max_rows.map_or(usize::MAX, |rows| rows.get()), max_delay),
        };
        let mut columns = vec![Vec::new(); self.decoder.wanted.len()];
        let (mut lines, mut bytes, mut started) = (Vec::new(), 0, None::<Instant>);
        while self.failure.is_none() && lines.len() < limit {
            let Some(frame) = self.frames.next() else {
                let is_due = started.zip(delay).is_some_and(|(started, delay)| started.elapsed() >= delay);
                if is_due || self.frames.has_ended() {
                    break;
                } else if cancel.load(Ordering::Relaxed) {
                    return Err(Error::cancelled());
                }
                self.failure = self.frames.fill().err().map(|error| error.context(&self.name));
                continue;
            };
            let line = frame.line;
            bytes += frame.bytes.len();
            match self.decoder.take(&frame, self.batching) {
                Ok(None) => {}
                Ok(Some(_)) if self.frames.is_unframed() && self.frames.count_set() > 1 => {
                    let several = "the input has several records; add --input-framing newline-delimited";
                    return Err(error!(BadRequest, "{}: {several}", self.name));
                }
                Ok(Some(values)) => {
                    columns.iter_mut().zip(values).for_each(|(column, value)| column.push(value));
                    lines.push((line, line));
                    started.get_or_insert_with(Instant::now);
                }
                Err(error) => self.failure = Some(self.origin().locate(error, (line, line))),
            }
            if bytes > MAX_PARAMETER_BYTES && self.batching != Batching::Iterative {
                let limit = MAX_PARAMETER_BYTES >> 20;
                bail!(
                    BadRequest,
                    "a batch is over the limit of {limit} MiB; set --input-batch-max-rows of an adaptive batch"
                );
            }
        }
        if self.failure.is_none() && self.frames.has_ended() && !self.decoder.partial.is_empty() {
            self.failure = Some(error!(BadRequest, "{}: the input ends in the middle of a set of values", self.name));
        }
        let is_all_or_nothing = self.batching == Batching::Full || self.frames.is_unframed();
        let (Some(&(first, _)), Some(&(_, last))) = (lines.first(), lines.last()) else {
            return self.failure.clone().map_or(Ok(None), Err);
        };
        if let Some(failure) = self.failure.clone().filter(|_| is_all_or_nothing) {
            return Err(failure);
        }
        if self.batching == Batching::Iterative {
            let arrays = self.decoder.wanted.iter().zip(columns).map(|(wanted, values)| array_of(&wanted.ty, values));
            return Ok(Some(ParameterSets { arrays: arrays.collect::<Result<_>>()?, lines }));
        }
        let (batched, item_type) = &self.decoder.turns[0];
        let arrays = self.decoder.wanted.iter().zip(columns).enumerate().map(|(index, (wanted, mut values))| {
            if index != *batched {
                return array_of(&wanted.ty, values.split_off(values.len() - 1));
            }
            let (field, offsets) = (Field::new_list_field(item_type.arrow_type(), true), [values.len()]);
            let items = array_of(item_type, values)?;
            Ok(Arc::new(ListArray::try_new(field.into(), OffsetBuffer::from_lengths(offsets), items, None)?)
                as ArrayRef)
        });
        Ok(Some(ParameterSets { arrays: arrays.collect::<Result<_>>()?, lines: vec![(first, last)] }))
    }

    fn origin(&self) -> Origin {
        Origin((!self.frames.is_unframed()).then(|| self.name.clone()))
    }
}

impl Decoder {
    fn new(declared: &[Column], fixed: &[Option<ArrayRef>], options: &ParameterOptions, rules: Rules) -> Result<Self> {
        let with_value = |has| declared.iter().zip(fixed).filter(move |(_, value)| value.is_some() == has);
        let wanted: Vec<_> = with_value(false).map(|(parameter, _)| parameter.clone()).collect();
        let mut decoder = Self {
            turns: options.turns(declared, &wanted)?,
            given: with_value(true).map(|(parameter, _)| parameter.name.clone()).collect(),
            header: None,
            rows_to_skip: options.skip_rows,
            format: options.format,
            partial: Vec::new(),
            wanted,
            rules,
        };
        options.header().into_iter().try_for_each(|names| decoder.set_header(names))?;
        Ok(decoder)
    }

    /// Columns find their parameters or members as in an import, but those that find none are ignored.
    fn set_header(&mut self, mut names: Vec<String>) -> Result<()> {
        let members = self.turns.iter().flat_map(|(_, ty)| match ty.required() {
            YqlType::Struct(members) => &members[..],
            _ => &[],
        });
        let columns = if self.turns.is_empty() { self.wanted.clone() } else { members.cloned().collect() };
        let target = Target { columns, ..Target::default() };
        let (known, written) = (Names::new(&target), names.clone());
        let mut found = HashSet::new();
        for name in &mut names {
            let Some(Column { name: own, .. }) = known.find(name.trim_start_matches('$')).map(|at| &target.columns[at])
            else {
                continue;
            };
            if name == own || !written.contains(own) {
                if !found.insert(own) {
                    bail!(BadRequest, "the header names `{own}` twice");
                }
                name.clone_from(own);
            }
        }
        if let Some(Column { name, .. }) = target.columns.first().filter(|_| found.is_empty()) {
            let header = quote(written.join(",").as_bytes());
            bail!(
                BadRequest,
                "the header {header} has no `{name}` or other name that the query needs; if the input has no header, give --input-columns"
            );
        }
        self.header = Some(names);
        Ok(())
    }

    /// A value for each wanted parameter, if this frame completes a set. In a batch, that is one item of the list.
    fn take(&mut self, frame: &Frame<'_>, batching: Batching) -> Result<Option<Vec<Datum>>> {
        let is_blank = self.format != ParameterFormat::Raw && frame.bytes.trim_ascii().is_empty();
        let turn = self.turns.get(self.partial.len());
        let has_header = turn.is_none_or(|(_, ty)| matches!(ty.required(), YqlType::Struct(_)));
        if self.format.delimiter().is_some() && !is_blank {
            if has_header && self.header.is_none() {
                self.set_header(frame.names()?)?;
                return Ok(None);
            } else if self.rows_to_skip > 0 {
                self.rows_to_skip -= 1;
                return Ok(None);
            }
        }
        // A blank line runs a query that needs nothing from it; to any other it is just a blank line.
        if is_blank {
            let runs = batching == Batching::Iterative && self.wanted.iter().all(|wanted| wanted.ty.is_nullable());
            let is_data =
                self.partial.is_empty() && (self.format.delimiter().is_none() || self.header.is_some() || !has_header);
            return if frame.is_whole_input && batching == Batching::Iterative || runs && is_data {
                self.wanted.iter().map(absent).collect::<Result<_>>().map(Some)
            } else {
                Ok(None)
            };
        }
        let Some((position, ty)) = turn else {
            let members = self.members(frame).map_err(|misfit| misfit.into_error(None))?;
            if let Some(name) = self.given.iter().find(|name| members.has(name)) {
                bail!(BadRequest, "parameter `${name}` is given twice: in the input, and by a flag or file");
            }
            let value = |wanted: &Column| match members.value(&wanted.name, &wanted.ty, &self.rules) {
                Some(value) => value.map_err(|misfit| misfit.into_error(Some(&wanted.name))),
                None => absent(wanted),
            };
            return self.wanted.iter().map(value).collect::<Result<_>>().map(Some);
        };
        let value = match self.format {
            ParameterFormat::Json => Datum::of_json_text(ty, frame.bytes, &self.rules),
            ParameterFormat::Raw => Datum::of_text(ty, frame.bytes, Kind::String, &self.rules),
            _ if has_header => self.members(frame).and_then(|members| members.into_struct(ty, &self.rules)),
            _ => frame.only_field().and_then(|(text, kind)| Datum::of_text(ty, &text, kind, &self.rules)),
        };
        self.partial.push((*position, value.map_err(|misfit| misfit.into_error(Some(&self.wanted[*position].name)))?));
        if self.partial.len() < self.turns.len() {
            return Ok(None);
        }
        let mut values = vec![Datum::Null; self.wanted.len()];
        self.partial.drain(..).for_each(|(position, value)| values[position] = value);
        Ok(Some(values))
    }

    fn members<'a>(&'a self, frame: &Frame<'a>) -> Result<Members<'a>, Misfit> {
        match &self.header {
            Some(names) => Members::of_fields(names, frame.fields()?),
            None => Members::of_json(frame.bytes),
        }
    }
}

/// Reads a JSON array of values for the first columns of `key`, as one row of each.
pub fn key_prefix(json: &str, key: &[Column], binary_strings: BinaryStrings) -> Result<Vec<ArrayRef>> {
    let rules = Rules::new(&ReadOptions { binary_strings, ..ReadOptions::default() })?;
    let values: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
    if !(1..=key.len()).contains(&values.len()) {
        bail!(
            BadRequest,
            "expected a JSON array with values for the first of the {} key columns, got {json}",
            key.len()
        );
    }
    let array = |(value, Column { name, ty }): (&RawValue, &Column)| {
        let value = Datum::of_json_text(ty, value.get().as_bytes(), &rules);
        array_of(ty, vec![value.map_err(|misfit| misfit.into_error(None).context(format!("column `{name}`")))?])
    };
    values.into_iter().zip(key).map(array).collect()
}

/// The value of a parameter that nothing supplies.
fn absent(parameter: &Column) -> Result<Datum> {
    let Column { name, ty } = parameter;
    if !ty.is_nullable() {
        bail!(BadRequest, "parameter `${name}` of type {ty} has no value; give one with --param or in the input");
    }
    Ok(Datum::Null)
}
