//! What the user says about parameters. Messages name the newer spelling of each flag.

use super::datum::{Datum, Members, array_of};
use crate::BinaryStrings;
use crate::input::convert::Rules;
use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};
use std::num::NonZeroUsize;
use std::time::Duration;
use weir_types::{Column, Result, YqlType, bail, error};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ParameterOptions {
    /// `--param`: a name and JSON text.
    pub values: Vec<(String, String)>,
    /// `--param-file`: a file's name, and the JSON object in it.
    pub files: Vec<(String, String)>,
    /// Whether the input is `--input-file` or has named values, and so is read whatever else is given.
    pub input_is_named: bool,
    /// `--input-format`
    pub format: ParameterFormat,
    /// `--input-framing`: each line is a frame, rather than the whole input.
    pub newline_delimited: bool,
    /// `--input-binary-strings`
    pub binary_strings: BinaryStrings,
    /// `--input-param-name`: frames are bare values, for these parameters in turn.
    pub names: Vec<String>,
    /// `--input-columns`: the header that CSV or TSV input lacks.
    pub columns: Option<String>,
    /// `--input-skip-rows`: CSV or TSV rows to drop after the header.
    pub skip_rows: u64,
    /// `--input-batch`
    pub batching: Batching,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ParameterFormat {
    #[default]
    Json,
    Csv,
    Tsv,
    Raw,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Batching {
    /// One execution for each set.
    #[default]
    Iterative,
    /// One execution, with every frame in a list.
    Full,
    /// An execution whenever the list has enough rows, or its first row has waited long enough.
    Adaptive { max_rows: Option<NonZeroUsize>, max_delay: Option<Duration> },
}

impl ParameterFormat {
    pub(super) fn delimiter(self) -> Option<u8> {
        match self {
            Self::Csv => Some(b','),
            Self::Tsv => Some(b'\t'),
            Self::Json | Self::Raw => None,
        }
    }
}

impl ParameterOptions {
    /// For each declared parameter, the one row that a flag or a file gives it.
    pub(super) fn fixed_values(&self, declared: &[Column], rules: &Rules) -> Result<Vec<Option<ArrayRef>>> {
        self.check()?;
        let mut fixed = vec![None; declared.len()];
        let mut give = |position: usize, value: Datum| {
            let Column { name, ty } = &declared[position];
            if fixed[position].replace(array_of(ty, vec![value])?).is_some() {
                bail!(BadRequest, "parameter `${name}` is given twice");
            }
            Ok(())
        };
        for (name, json) in &self.values {
            let position = position_of(name, declared)?;
            let Column { name, ty } = &declared[position];
            let value = Datum::of_json_text(ty, json.as_bytes(), rules);
            give(position, value.map_err(|misfit| misfit.into_error(Some(name)))?)?;
        }
        for (file, json) in &self.files {
            let json = json.trim_start_matches('\u{FEFF}');
            let members = Members::of_json(json.as_bytes()).map_err(|misfit| misfit.into_error(None).context(file))?;
            for (position, Column { name, ty }) in declared.iter().enumerate() {
                if let Some(value) = members.value(name, ty, rules) {
                    give(position, value.map_err(|misfit| misfit.into_error(Some(name)).context(file))?)?;
                }
            }
        }
        Ok(fixed)
    }

    fn check(&self) -> Result<()> {
        if self.format.delimiter().is_none() && (self.columns.is_some() || self.skip_rows > 0) {
            bail!(BadRequest, "--input-columns and --input-skip-rows apply only to --input-format csv or tsv");
        }
        if self.batching != Batching::Iterative && self.names.len() != 1 {
            bail!(BadRequest, "a batch needs exactly one --input-param-name, that of a List parameter");
        }
        if self.format == ParameterFormat::Raw && self.names.is_empty() {
            bail!(BadRequest, "--input-format raw needs --input-param-name");
        }
        if self.names.len() > 1 && !self.newline_delimited {
            bail!(BadRequest, "several --input-param-name need --input-framing newline-delimited");
        }
        Ok(())
    }

    /// For each of `names`, its position in `wanted` and the type of its frames.
    pub(super) fn turns(&self, declared: &[Column], wanted: &[Column]) -> Result<Vec<(usize, YqlType)>> {
        let mut turns: Vec<(usize, YqlType)> = Vec::new();
        for name in &self.names {
            let Column { name, ty } = &declared[position_of(name, declared)?];
            let position = wanted.iter().position(|wanted| wanted.name == *name);
            let Some(position) = position.filter(|position| turns.iter().all(|(taken, _)| taken != position)) else {
                bail!(BadRequest, "parameter `${name}` is given twice");
            };
            let frame_type = match (self.batching, ty.required()) {
                (Batching::Iterative, _) => ty,
                (_, YqlType::List(item)) => item,
                _ => bail!(BadRequest, "a batch is a List, but parameter `${name}` has type {ty}"),
            };
            if self.format == ParameterFormat::Raw && !matches!(frame_type.required(), YqlType::String | YqlType::Utf8)
            {
                bail!(BadRequest, "raw input is String or Utf8, but parameter `${name}` has type {ty}");
            }
            turns.push((position, frame_type.clone()));
        }
        let is_unnamed = |position: &usize| !turns.is_empty() && turns.iter().all(|(named, _)| named != position);
        (0..wanted.len()).filter(is_unnamed).try_for_each(|position| super::absent(&wanted[position]).map(drop))?;
        Ok(turns)
    }

    pub(super) fn header(&self) -> Option<Vec<String>> {
        let delimiter = char::from(self.format.delimiter()?);
        Some(self.columns.as_ref()?.split([delimiter, ',']).map(|name| name.trim().into()).collect())
    }
}

fn position_of(name: &str, declared: &[Column]) -> Result<usize> {
    let name = name.strip_prefix('$').unwrap_or(name);
    let undeclared = || error!(BadRequest, "the query does not declare `${name}`; add DECLARE ${name} AS its type");
    declared.iter().position(|parameter| parameter.name == name).ok_or_else(undeclared)
}
