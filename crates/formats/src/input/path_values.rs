//! The values that an input has from directories named `name=value`, for the columns that its records lack.

use super::cell::{Cell, Kind, PADDING};
use super::convert::{Builder, Doubts, Rules};
use super::names::{Names, fold};
use super::shape::{Shape, Shapes};
use super::{Target, Task};
use arrow::array::{Array, ArrayRef, AsArray, Scalar, UInt32Array};
use arrow::buffer::Buffer;
use arrow::compute::{kernels::zip::zip, take};
use std::borrow::Cow;
use weir_types::hive::partition_of;
use weir_types::{Column, Result, bail};

pub(super) struct PathValues<'a> {
    input: &'a str,
    rules: Rules,
    values: Vec<Value>,
}

struct Value {
    name: String,
    cell: Cell,
    /// What the cell points into.
    data: Buffer,
}

impl<'a> PathValues<'a> {
    pub fn of(input: &'a str, task: &Task) -> Self {
        let value = |(name, text): (String, Option<Vec<u8>>)| Value {
            name,
            cell: text.as_ref().map_or(Cell::MISSING, |text| Cell::new(Kind::Quoted, 0, text.len())),
            data: [&text.unwrap_or_default()[..], &[0; PADDING]].concat().into(),
        };
        // Programs name these directories, whatever the spelling in the files.
        let rules = Rules { decimal_separator: None, ..task.rules.clone() };
        Self { input, rules, values: partition_of(input).into_iter().map(value).collect() }
    }

    pub fn add_shapes(&self, shapes: &mut Shapes) {
        for Value { name, cell, data } in &self.values {
            if !shapes.0.is_empty() && shapes.0.iter().all(|(own, _)| fold(own) != fold(name)) {
                shapes.0.push((name.clone(), Shape::of_directory(*cell, data, &self.rules)));
            }
        }
    }

    /// The values that the target has a column for, and that column.
    fn bound(&self, target: &Target) -> Vec<(usize, &Value)> {
        let names = std::cell::LazyCell::new(|| Names::new(target));
        let bound = self.values.iter().filter_map(|value| Some((names.find(&value.name)?, value)));
        let takes_default = |at: &usize| !target.columns[*at].ty.is_nullable() && target.defaulted.contains(at);
        bound.filter(|(at, value)| value.cell != Cell::MISSING || !takes_default(at)).collect()
    }

    /// What the records themselves have to hold.
    pub fn relaxed<'t>(&self, target: &'t Target) -> Cow<'t, Target> {
        let mut relaxed = Cow::Borrowed(target);
        for (at, _) in self.bound(target) {
            let Target { required, defaulted, .. } = relaxed.to_mut();
            required.retain(|&own| own != at);
            defaulted.extend((!defaulted.contains(&at)).then_some(at));
        }
        relaxed
    }

    /// `arrays` have their indexes in the target.
    pub fn fill(&self, target: &Target, arrays: &mut Vec<(usize, ArrayRef)>) -> Result<()> {
        let rows = arrays.first().map_or(0, |(_, array)| array.len());
        for (at, value) in self.bound(target) {
            let one = || self.converted(value, &target.columns[at]);
            // JSON has no header, and tells for each record whether it lacks the column.
            let lacks = arrays.extract_if(.., |(own, _)| *own == target.columns.len() + at).next();
            match (arrays.iter_mut().find(|(own, _)| *own == at), lacks) {
                (None, _) => arrays.push((at, take(&one()?, &UInt32Array::from(vec![0; rows]), None)?)),
                (Some((_, own)), Some((_, lacks))) if lacks.as_boolean().true_count() > 0 => {
                    *own = zip(lacks.as_boolean(), &Scalar::new(one()?), own)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn converted(&self, Value { cell, data, .. }: &Value, column: &Column) -> Result<ArrayRef> {
        let mut builder = Builder::new(&column.ty, &self.rules, data);
        if let Some((_, problem)) = builder.append(&[*cell], false).next() {
            bail!(BadRequest, "{}: in its path, {}", self.input, problem.describe(column, cell.raw(data)));
        }
        builder.finish(data, &mut Doubts::default())
    }
}
