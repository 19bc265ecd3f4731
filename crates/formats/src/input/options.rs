//! What the user says about the input. Each field is a flag of `weir import file`.

use serde::{Deserialize, Serialize};
use std::time::Duration;
use weir_types::{Result, bail};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReadOptions {
    pub format: InputFormat,
    /// `--header`: each CSV or TSV input names its columns.
    pub header: bool,
    /// `--columns`: names joined by the delimiter or by commas. With `--header` they replace the input's own.
    pub columns: Option<String>,
    /// `--gen-columns`: when columns are inferred, the first row is data even if it looks like a header.
    pub gen_columns: bool,
    /// `--skip-rows`: rows dropped from the start of each input, before its header.
    pub skip_rows: u64,
    /// `--null-value`, repeatable: CSV or TSV fields that stand for NULL, besides the empty one.
    pub null_values: Vec<String>,
    /// `--delimiter`: one byte, or `\t`. By default the header shows it; without one it is the format's own.
    pub delimiter: Option<String>,
    /// `--newline-delimited`: a promise that no field holds a line break. Every input is split across cores
    /// with or without it, and a broken promise does no harm.
    pub newline_delimited: bool,
    /// `--escapes`. When unset, a headerless row that the two forms read differently is refused.
    pub escapes: Option<Escapes>,
    /// `--input-binary-strings`
    pub binary_strings: BinaryStrings,
    /// `--ignore-unknown-columns`
    pub ignore_unknown_columns: bool,
    /// `--timezone`: `Europe/Oslo` or `+02:00`, for times that name no zone. UTC by default.
    pub timezone: Option<String>,
    /// `--encoding`: a label such as `windows-1252`. By default UTF-8, or UTF-16 after its byte order mark.
    pub encoding: Option<String>,
    /// `--date-order`: settles `03/04/2025`.
    pub date_order: Option<DateOrder>,
    /// `--decimal-separator`: `.` or `,`; settles `1,234`.
    pub decimal_separator: Option<char>,
    /// `--allow-rounding`: digits that a column cannot hold are dropped.
    pub allow_rounding: bool,
    /// `--max-errors`: how many bad records may be set aside before the import fails.
    pub max_errors: u64,
    /// `--commit-interval`: how often the sink gets a checkpoint.
    pub commit_interval: Option<Duration>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum InputFormat {
    #[default]
    Csv,
    Tsv,
    Json,
    Parquet,
}

/// How a quoted CSV field holds special characters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Escapes {
    /// As `--format csv` prints: fields are JSON strings, a bare `null` is NULL, and a record is one line.
    Backslash,
    /// As RFC 4180 says: a quote is doubled and a backslash is an ordinary character.
    None,
}

/// How text stands for the bytes of a String or Yson column.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BinaryStrings {
    #[default]
    Unicode,
    Base64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DateOrder {
    Dmy,
    Mdy,
}

impl ReadOptions {
    /// Refuses flags that the format has no use for.
    pub(crate) fn check(&self) -> Result<()> {
        let csv = matches!(self.format, InputFormat::Csv | InputFormat::Tsv);
        let text = self.format != InputFormat::Parquet;
        let flags = [
            ("--header", self.header, csv),
            ("--columns", self.columns.is_some(), csv),
            ("--gen-columns", self.gen_columns, csv),
            ("--skip-rows", self.skip_rows > 0, csv),
            ("--null-value", !self.null_values.is_empty(), csv),
            ("--delimiter", self.delimiter.is_some(), csv),
            ("--escapes", self.escapes.is_some(), csv),
            ("--newline-delimited", self.newline_delimited, text),
            ("--encoding", self.encoding.is_some(), text),
            ("--input-binary-strings", self.binary_strings == BinaryStrings::Base64, text),
        ];
        if let Some((flag, ..)) = flags.iter().find(|(_, given, applies)| *given && !applies) {
            bail!(BadRequest, "{flag} does not apply to {} input", if text { "JSON" } else { "Parquet" });
        }
        if self.gen_columns && (self.header || self.columns.is_some()) {
            bail!(BadRequest, "--gen-columns cannot be combined with --header or --columns");
        }
        if !matches!(self.decimal_separator, None | Some('.' | ',')) {
            bail!(BadRequest, "--decimal-separator must be `.` or `,`");
        }
        if self.delimiter.is_some() && self.delimiter_byte().is_none() {
            bail!(BadRequest, "--delimiter must be one byte, other than a quote or a line break");
        }
        self.named_encoding().map(drop)
    }

    pub(crate) fn delimiter_byte(&self) -> Option<u8> {
        match self.delimiter.as_deref()?.as_bytes() {
            br"\t" => Some(b'\t'),
            &[byte] if !b"\"\r\n".contains(&byte) => Some(byte),
            _ => None,
        }
    }

    pub(crate) fn named_encoding(&self) -> Result<Option<&'static encoding_rs::Encoding>> {
        let Some(label) = &self.encoding else { return Ok(None) };
        match crate::charset_named(label) {
            None => bail!(BadRequest, "unknown --encoding `{label}`; try a name such as windows-1252 or utf-16le"),
            found => Ok(found),
        }
    }
}
