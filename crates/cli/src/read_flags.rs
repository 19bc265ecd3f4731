//! The flags that say how input is written, shared by `import file` and `tools infer`.

use crate::args::one_of;
use std::convert::Infallible;
use weir_formats::{BinaryStrings, DateOrder, Escapes, InputFormat, ReadOptions};

const ESCAPES: [(&str, Escapes); 2] = [("backslash", Escapes::Backslash), ("none", Escapes::None)];
const DATE_ORDERS: [(&str, DateOrder); 2] = [("dmy", DateOrder::Dmy), ("mdy", DateOrder::Mdy)];
const BINARY_STRINGS: [(&str, BinaryStrings); 2] =
    [("unicode", BinaryStrings::Unicode), ("base64", BinaryStrings::Base64)];
const OLD_BINARY_STRINGS: [(&str, BinaryStrings); 2] =
    [("json-unicode", BinaryStrings::Unicode), ("json-base64", BinaryStrings::Base64)];

#[derive(clap::Args)]
pub struct ReadFlags {
    /// Each input has a row that names its columns
    #[arg(long, help_heading = "CSV and TSV")]
    header: bool,
    /// The names of the input's columns, joined by commas; with --header they replace its own
    #[arg(long, value_name = "NAMES", help_heading = "CSV and TSV")]
    columns: Option<String>,
    /// When deriving a table, take the first row as data and name the columns column0, column1, ...
    #[arg(long, help_heading = "CSV and TSV")]
    gen_columns: bool,
    /// Drop this many rows from the start of each input, before its header
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "CSV and TSV")]
    skip_rows: u64,
    /// A field that stands for NULL, besides the empty one; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = "CSV and TSV")]
    null_value: Vec<String>,
    /// The byte between fields [default: the one in the header, else the format's own]
    #[arg(long, value_name = "BYTE", help_heading = "CSV and TSV")]
    delimiter: Option<String>,
    /// `backslash` reads what `--format csv` prints; `none` is standard CSV
    #[arg(long, value_parser = one_of(&ESCAPES), help_heading = "CSV and TSV")]
    escapes: Option<Escapes>,
    /// Changes nothing: every input is split across cores
    #[arg(long, help_heading = "CSV and TSV")]
    newline_delimited: bool,

    /// The zone of times that name none, such as Europe/Oslo or +02:00 [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true, help_heading = "Values")]
    timezone: Option<String>,
    /// How to read a date such as 03/04/2025
    #[arg(long, value_parser = one_of(&DATE_ORDERS), value_name = "ORDER", help_heading = "Values")]
    date_order: Option<DateOrder>,
    /// `.` or `,`: how to read a number such as 1,234
    #[arg(long, value_name = "MARK", help_heading = "Values")]
    decimal_separator: Option<char>,
    /// Drop digits that a column cannot hold
    #[arg(long, help_heading = "Values")]
    allow_rounding: bool,
    /// The text's encoding, such as windows-1252 [default: UTF-8]
    #[arg(long, value_name = "NAME", help_heading = "Values")]
    encoding: Option<String>,
    #[command(flatten)]
    strings: BinaryStringsFlags,
}

#[derive(clap::Args)]
pub struct BinaryStringsFlags {
    /// How text stands for the bytes of a String column [default: unicode]
    #[arg(long, value_parser = binary_strings_parser(), value_name = "FORM", help_heading = "Values")]
    input_binary_strings: Option<BinaryStrings>,
    /// The older spelling of --input-binary-strings
    #[arg(long, value_parser = one_of(&OLD_BINARY_STRINGS), conflicts_with = "input_binary_strings", hide = true)]
    input_format: Option<BinaryStrings>,
}

/// One of a list of column names, which people often write with a space after each comma.
pub fn column_name(text: &str) -> Result<String, Infallible> {
    Ok(text.trim().into())
}

pub fn binary_strings_parser() -> impl clap::builder::TypedValueParser<Value = BinaryStrings> {
    one_of(&BINARY_STRINGS)
}

impl BinaryStringsFlags {
    pub fn form(&self) -> BinaryStrings {
        self.input_binary_strings.or(self.input_format).unwrap_or_default()
    }
}

impl ReadFlags {
    pub fn options(self, format: InputFormat) -> ReadOptions {
        ReadOptions {
            format,
            header: self.header,
            columns: self.columns,
            gen_columns: self.gen_columns,
            skip_rows: self.skip_rows,
            null_values: self.null_value,
            delimiter: self.delimiter,
            newline_delimited: self.newline_delimited,
            escapes: self.escapes,
            binary_strings: self.strings.form(),
            timezone: self.timezone,
            encoding: self.encoding,
            date_order: self.date_order,
            decimal_separator: self.decimal_separator,
            allow_rounding: self.allow_rounding,
            ..ReadOptions::default()
        }
    }
}
