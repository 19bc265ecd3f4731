//! The flags that give a query its parameters, in YDB's newer and older spellings.

use crate::args::milliseconds_or_duration;
use crate::failure::Failure;
use crate::read_flags::binary_strings_parser;
use clap::ValueEnum;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;
use weir_formats::{Batching, BinaryStrings, ParameterFormat, ParameterOptions};

const DEFAULT_BATCH_ROWS: usize = 1000;
const DEFAULT_BATCH_DELAY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(next_help_heading = "Parameters")]
pub struct ParameterFlags {
    /// A parameter's value; may be repeated
    #[arg(short, long, value_name = "NAME=JSON")]
    param: Vec<String>,
    /// A file with a JSON object of values; may be repeated
    #[arg(long, value_name = "FILE")]
    param_file: Vec<PathBuf>,
    /// The input of values, or `-` [default: standard input, if a parameter has no other source]
    #[arg(short, long, value_name = "FILE", conflicts_with = "param_file")]
    pub input_file: Option<PathBuf>,
    /// How the input is written [default: json]
    #[arg(long, value_name = "FORMAT")]
    input_format: Option<Format>,
    /// Whether the whole input is one set of values, or each line is [default: no-framing]
    #[arg(long, value_name = "FRAMING")]
    input_framing: Option<Framing>,
    /// The older spelling of --input-format and --input-framing; may be given once for each
    #[arg(long, value_name = "FORMAT", value_parser = format_or_framing)]
    stdin_format: Vec<Layout>,
    /// How text stands for the bytes of a String [default: unicode]
    #[arg(long, value_name = "FORM", value_parser = binary_strings_parser())]
    input_binary_strings: Option<BinaryStrings>,
    /// The input holds bare values of this parameter; if repeated, the names take turns
    #[arg(long, visible_alias = "stdin-par", value_name = "NAME")]
    input_param_name: Vec<String>,
    /// The header that CSV or TSV input lacks
    #[arg(long, visible_alias = "columns", value_name = "NAMES")]
    input_columns: Option<String>,
    /// Drop this many CSV or TSV rows after the header
    #[arg(long, visible_alias = "skip-rows", value_name = "N", default_value_t = 0)]
    input_skip_rows: u64,
    /// Run once for each set, once for a list of them all, or for lists as they fill
    #[arg(long, visible_alias = "batch", value_name = "MODE", default_value = "iterative")]
    input_batch: Batch,
    /// The most rows in an adaptive batch; 0 is no limit [default: 1000]
    #[arg(long, visible_alias = "batch-limit", value_name = "N")]
    input_batch_max_rows: Option<usize>,
    /// How long the first row of an adaptive batch may wait; 0 is for ever [default: 1s]
    #[arg(long, visible_alias = "batch-max-delay", value_name = "TIME", value_parser = milliseconds_or_duration)]
    input_batch_max_delay: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Json,
    Csv,
    Tsv,
    Raw,
    #[value(hide = true)]
    JsonUnicode,
    #[value(hide = true)]
    JsonBase64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Framing {
    NoFraming,
    NewlineDelimited,
}

#[derive(Clone, Copy)]
enum Layout {
    Format(Format),
    Framing(Framing),
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Batch {
    Iterative,
    Full,
    Adaptive,
}

fn format_or_framing(text: &str) -> Result<Layout, &'static str> {
    let layout =
        Format::from_str(text, false).map(Layout::Format).or(Framing::from_str(text, false).map(Layout::Framing));
    layout.map_err(|_| "expected json-unicode, json-base64, csv, tsv, raw, no-framing or newline-delimited")
}

/// The name and the JSON of a `--param`.
pub fn named_value(text: &str) -> Result<(String, String), Failure> {
    match text.split_once('=') {
        Some((name, json)) => Ok((name.trim().into(), json.into())),
        None => Err(Failure::Misuse(format!("--param takes NAME=JSON, not `{text}`"))),
    }
}

impl ParameterFlags {
    pub fn options(&self) -> Result<ParameterOptions, Failure> {
        let misuse = |message: &str| Failure::Misuse(message.into());
        // In the older spelling, `--input-format json-...` says only how strings are written.
        let mut format = self.input_format.filter(|format| !matches!(format, Format::JsonUnicode | Format::JsonBase64));
        let mut framing = self.input_framing;
        for layout in &self.stdin_format {
            let is_repeated = match *layout {
                Layout::Format(given) => format.replace(given).is_some(),
                Layout::Framing(given) => framing.replace(given).is_some(),
            };
            if is_repeated {
                return Err(misuse("the input's format or framing is given twice; use --stdin-format or --input-*"));
            }
        }
        let is_base64 = [format, self.input_format].contains(&Some(Format::JsonBase64));
        if is_base64 && self.input_binary_strings.is_some() {
            return Err(misuse("json-base64 is the older spelling of --input-binary-strings; give one of them"));
        }
        if self.input_batch != Batch::Adaptive
            && (self.input_batch_max_rows.is_some() || self.input_batch_max_delay.is_some())
        {
            return Err(misuse("a batch's limits of rows and delay apply only with --input-batch adaptive"));
        }
        let file = |path: &PathBuf| match std::fs::read_to_string(path) {
            Ok(json) => Ok((path.display().to_string(), json)),
            Err(error) => Err(Failure::Misuse(format!("cannot read --param-file {}: {error}", path.display()))),
        };
        Ok(ParameterOptions {
            values: self.param.iter().map(|text| named_value(text)).collect::<Result<_, _>>()?,
            files: self.param_file.iter().map(file).collect::<Result<_, _>>()?,
            input_is_named: self.input_file.is_some() || !self.input_param_name.is_empty(),
            format: match format {
                Some(Format::Csv) => ParameterFormat::Csv,
                Some(Format::Tsv) => ParameterFormat::Tsv,
                Some(Format::Raw) => ParameterFormat::Raw,
                _ => ParameterFormat::Json,
            },
            newline_delimited: framing == Some(Framing::NewlineDelimited),
            binary_strings: if is_base64 {
                BinaryStrings::Base64
            } else {
                self.input_binary_strings.unwrap_or_default()
            },
            names: self.input_param_name.iter().map(|name| name.trim_start_matches('$').into()).collect(),
            columns: self.input_columns.clone(),
            skip_rows: self.input_skip_rows,
            batching: match self.input_batch {
                Batch::Iterative => Batching::Iterative,
                Batch::Full => Batching::Full,
                Batch::Adaptive => Batching::Adaptive {
                    max_rows: NonZeroUsize::new(self.input_batch_max_rows.unwrap_or(DEFAULT_BATCH_ROWS)),
                    max_delay: Some(self.input_batch_max_delay.unwrap_or(DEFAULT_BATCH_DELAY))
                        .filter(|delay| !delay.is_zero()),
                },
            },
        })
    }
}
