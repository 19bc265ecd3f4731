//! What the user says about an export, as parameters of `ParallelExport` or as flags of `weir export file`.

use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use weir_formats::BinaryStrings;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExportOptions {
    pub spelling: Spelling,
    pub target: Target,
    pub overwrite: bool,
    pub format: Format,
    /// `\t` stands for a tab.
    pub separator: Option<String>,
    /// The empty string turns quoting off.
    pub quote: Option<String>,
    pub header: bool,
    pub excel: bool,
    pub binary_strings: BinaryStrings,
    /// By default zstd for Parquet, and for text whatever the path's extension says.
    pub compression: Option<Compression>,
    pub max_file_bytes: Option<u64>,
    /// How much is gathered for one write.
    pub buffer_bytes: Option<u64>,
    /// What String values are in.
    pub from_charset: Option<String>,
    pub to_charset: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Target {
    /// A file, or the directory of a set of files.
    Path(OsString),
    /// For `sh -c`, which gets the rows on its standard input.
    Command(String),
    #[default]
    Stream,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Format {
    #[default]
    Csv,
    Tsv,
    Json,
    Parquet,
}

impl Format {
    pub const NAMED: [(&str, Self); 4] =
        [("csv", Self::Csv), ("tsv", Self::Tsv), ("json", Self::Json), ("parquet", Self::Parquet)];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
    /// Only for Parquet.
    Snappy,
}

impl Compression {
    pub const NAMED: [(&str, Self); 4] =
        [("none", Self::None), ("gzip", Self::Gzip), ("zstd", Self::Zstd), ("snappy", Self::Snappy)];

    /// What the name of a compressed text file ends in.
    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::Gzip => ".gz",
            Self::Zstd => ".zst",
            Self::None | Self::Snappy => "",
        }
    }
}

/// How the user gave the options, so that messages name them the same way.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Spelling {
    #[default]
    Parameters,
    Flags,
}

impl Spelling {
    /// The option with this parameter's name.
    pub(crate) fn option(self, parameter: &str) -> String {
        match (self, parameter) {
            (Self::Parameters, _) => format!("`{parameter}`"),
            (Self::Flags, "path") => "--output".into(),
            (Self::Flags, "separator") => "--delimiter".into(),
            (Self::Flags, "tocharset") => "--encoding".into(),
            (Self::Flags, "maxfilesize") => "--max-file-size".into(),
            (Self::Flags, "binarystrings") => "--binary-strings".into(),
            (Self::Flags, _) => format!("--{parameter}"),
        }
    }

    /// The same, turned on.
    pub(crate) fn switch(self, parameter: &str) -> String {
        if self == Self::Parameters { format!("{parameter}=true") } else { self.option(parameter) }
    }

    pub(crate) fn base64(self) -> &'static str {
        if self == Self::Parameters { "binarystrings='base64'" } else { "--binary-strings base64" }
    }
}
