//! An export whose options have been checked against each other and against its columns.

use crate::options::{Compression, ExportOptions, Format, Spelling, Target};
use crate::render::Renderer;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use weir_formats::{BinaryStrings, CsvStyle};
use weir_types::{Column, Result, YqlType, bail};

const MAX_SEPARATOR_BYTES: usize = 200;
const MAX_BUFFER_BYTES: u64 = 16 << 20;

/// The columns of the batches, and what becomes of each. The other fields are positions in `columns`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub columns: Vec<Column>,
    pub written: Vec<usize>,
    /// Each makes a level of directories.
    pub partition_by: Vec<usize>,
    pub quoted_by_hand: Vec<usize>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ExportSpec {
    pub(crate) options: ExportOptions,
    pub(crate) shape: Shape,
}

impl ExportSpec {
    pub fn new(options: ExportOptions, shape: Shape) -> Result<Self> {
        let spec = Self { options, shape };
        spec.check_options()?;
        spec.check_shape()?;
        Renderer::new(&spec)?;
        Ok(spec)
    }

    fn check_options(&self) -> Result<()> {
        let (options, name) = (&self.options, |parameter| self.options.spelling.option(parameter));
        let (is_csv, is_text) =
            (matches!(options.format, Format::Csv | Format::Tsv), options.format != Format::Parquet);
        let for_format = [
            ("separator", options.separator.is_some(), is_csv),
            ("quote", options.quote.is_some(), is_csv),
            ("header", options.header, is_csv),
            ("excel", options.excel, is_csv),
            ("binarystrings", options.binary_strings == BinaryStrings::Base64, is_text),
            ("fromcharset", options.from_charset.is_some(), is_text),
            ("tocharset", options.to_charset.is_some(), is_text),
        ];
        if let Some((parameter, ..)) = for_format.iter().find(|(_, given, applies)| *given && !applies) {
            bail!(BadRequest, "{} does not apply to the format {}", name(parameter), options.format.name());
        }
        let for_files = [
            (name("overwrite"), options.overwrite),
            (name("maxfilesize"), options.max_file_bytes.is_some()),
            ("partitioning".into(), !self.shape.partition_by.is_empty()),
        ];
        if options.spelling == Spelling::Parameters && options.target == Target::Stream {
            bail!(BadRequest, "an export needs a target: USING PARAMETERS path='a file', or cmd='a command'");
        } else if !matches!(options.target, Target::Path(_))
            && let Some((option, _)) = for_files.iter().find(|(_, given)| *given)
        {
            bail!(BadRequest, "{option} is for files, and needs {}", name("path"));
        } else if is_text && options.compression == Some(Compression::Snappy) {
            bail!(BadRequest, "snappy is only for Parquet; text takes gzip or zstd");
        } else if options.max_file_bytes == Some(0) {
            bail!(BadRequest, "{} must be more than 0", name("maxfilesize"));
        } else if options.buffer_bytes.is_some_and(|bytes| !(1..=MAX_BUFFER_BYTES).contains(&bytes)) {
            bail!(BadRequest, "{} must be from 1 to {MAX_BUFFER_BYTES} bytes", name("buffersize"));
        }
        Ok(())
    }

    fn check_shape(&self) -> Result<()> {
        let Shape { columns, written, partition_by, .. } = &self.shape;
        if written.is_empty() {
            bail!(BadRequest, "the export has no column to write");
        }
        for (level, &at) in partition_by.iter().enumerate() {
            let Column { name, ty } = &columns[at];
            if !YqlType::PRIMITIVES.contains(ty.required()) && !matches!(ty.required(), YqlType::Decimal { .. }) {
                bail!(BadRequest, "column `{name}` has type {ty}, which cannot name a directory");
            } else if partition_by[..level].contains(&at) {
                bail!(BadRequest, "the export is partitioned by `{name}` twice");
            }
        }
        Ok(())
    }

    pub(crate) fn csv_style(&self) -> Result<CsvStyle> {
        let (options, name) = (&self.options, |parameter| self.options.spelling.option(parameter));
        let separator = match (&options.separator, options.format, options.spelling) {
            (Some(given), ..) => given.replace(r"\t", "\t"),
            (None, Format::Tsv, _) => "\t".into(),
            (None, _, Spelling::Parameters) => "|".into(),
            (None, _, Spelling::Flags) => ",".into(),
        };
        let quote = match *options.quote.as_deref().unwrap_or("\"").as_bytes() {
            [] => None,
            [quote] if quote.is_ascii_punctuation() => Some(quote),
            _ => bail!(BadRequest, "{} must be one punctuation mark, or empty to turn quoting off", name("quote")),
        };
        let is_reserved = |byte| byte == b'\n' || byte == b'\r' || Some(byte) == quote;
        if !(1..=MAX_SEPARATOR_BYTES).contains(&separator.len()) || separator.bytes().any(is_reserved) {
            let option = name("separator");
            bail!(
                BadRequest,
                "{option} must have 1 to {MAX_SEPARATOR_BYTES} bytes, with no quote or line break in them"
            );
        }
        let is_by_hand = |at: &usize| self.shape.quoted_by_hand.contains(&self.shape.written[*at]);
        let quoted_by_hand: Vec<_> = (0..self.shape.written.len()).filter(is_by_hand).collect();
        if options.excel && (quote != Some(b'"') || !quoted_by_hand.is_empty()) {
            bail!(BadRequest, "{} does its own quoting; leave out {} and quotes by hand", name("excel"), name("quote"));
        }
        Ok(CsvStyle { separator, quote, header: options.header, quoted_by_hand, spreadsheet: options.excel })
    }

    pub fn has_partitions(&self) -> bool {
        !self.shape.partition_by.is_empty()
    }

    pub(crate) fn compression(&self) -> Compression {
        let is_named = |compression: &Compression| match &self.options.target {
            Target::Path(path) => path.as_encoded_bytes().ends_with(compression.extension().as_bytes()),
            _ => false,
        };
        self.options.compression.unwrap_or_else(|| match self.options.format {
            Format::Parquet => Compression::Zstd,
            _ => [Compression::Gzip, Compression::Zstd].into_iter().find(is_named).unwrap_or(Compression::None),
        })
    }

    /// What the name of each file in a set ends in.
    pub(crate) fn extension(&self) -> String {
        let format = self.options.format;
        format!(".{}{}", format.name(), if format == Format::Parquet { "" } else { self.compression().extension() })
    }

    /// Whether the output is a set of files, whatever is at the path now.
    pub(crate) fn needs_directory(&self) -> bool {
        let ends_in_slash =
            matches!(&self.options.target, Target::Path(path) if path.as_encoded_bytes().ends_with(b"/"));
        ends_in_slash || self.options.max_file_bytes.is_some() || !self.shape.partition_by.is_empty()
    }

    /// `None` for a command or a stream.
    pub fn path(&self) -> Option<&Path> {
        if let Target::Path(path) = &self.options.target { Some(path.as_ref()) } else { None }
    }

    pub fn with_path(&self, path: PathBuf) -> Self {
        Self { options: ExportOptions { target: Target::Path(path.into()), ..self.options.clone() }, ..self.clone() }
    }

    /// Whether nodes can run it side by side. They cannot all write to one path, which may be on a shared disk.
    pub fn is_for_each_node(&self) -> bool {
        self.path().is_none() || self.on_node("", "") != *self
    }

    /// With the placeholders in its target replaced.
    pub fn on_node(&self, node_name: &str, host_name: &str) -> Self {
        let fill = |text: &str| text.replace("${nodeName}", node_name).replace("${hostName}", host_name);
        let mut spec = self.clone();
        match &mut spec.options.target {
            Target::Path(path) => *path = path.to_str().map_or(path.clone(), |text| fill(text).into()),
            Target::Command(text) => *text = fill(text),
            Target::Stream => {}
        }
        spec
    }
}

impl std::fmt::Display for ExportSpec {
    /// A command is left out, since it may hold a secret.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} to ", self.options.format.name())?;
        match &self.options.target {
            Target::Path(path) => write!(f, "{}", path.display()),
            Target::Command(_) => f.write_str("a command"),
            Target::Stream => f.write_str("the output"),
        }
    }
}
