//! CSV, TSV, JSON and Parquet, as users bring and take them.
//!
//! [`read`] turns inputs into Arrow batches of a table's types, on every core, and for a known table gives the same
//! rows and the same first error at any thread count and chunk size. [`Encoder`] and [`Writer`] turn batches into
//! output. Nothing here is asynchronous, and nothing knows how a table is stored.

mod charsets;
mod input;
mod output;
mod scan;

pub use charsets::charset_named;
pub use input::{
    Batching, MAX_PARAMETER_BYTES, Origin, ParameterFormat, ParameterOptions, ParameterReader, ParameterSets,
    key_prefix,
};
pub use input::{
    BinaryStrings, Context, DateOrder, Escapes, Input, InputFormat, MAX_RECORD_BYTES, Progress, ReadOptions, Rejected,
    Sink, Source, Summary, Target, create_table_text, infer, read, read_inferring,
};
pub use output::{
    CsvStyle, Encoder, FittedTable, LineEncoder, OutputFormat, ParquetCodec, ParquetEncoder, ParquetFile, Piece,
    RowGroup, Screen, Writer, encoded,
};
