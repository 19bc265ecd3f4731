//! `search`.

use crate::args::one_of;
use crate::database::Database;
use crate::failure::Failure;
use crate::query::{Pipes, output};
use clap::ColorChoice;
use std::ffi::OsString;
use weir_formats::OutputFormat;
use weir_server::protocol::{self, Command, HitLayout};

const FORMATS: [(&str, Option<OutputFormat>); 8] = [
    ("text", None),
    ("json", Some(OutputFormat::JsonUnicode)),
    ("json-unicode", Some(OutputFormat::JsonUnicode)),
    ("pretty", Some(OutputFormat::Pretty)),
    ("csv", Some(OutputFormat::Csv)),
    ("tsv", Some(OutputFormat::Tsv)),
    ("rfc4180", Some(OutputFormat::Rfc4180)),
    ("parquet", Some(OutputFormat::Parquet)),
];

#[derive(clap::Args)]
pub struct Search {
    /// Any text; no character in it is special
    text: OsString,
    /// A directory, a table or a topic
    #[arg(default_value = weir_types::DATABASE)]
    path: String,
    /// Match letters in any case, in any script
    #[arg(short, long)]
    ignore_case: bool,
    /// Search only the columns of this name
    #[arg(long, value_name = "NAME")]
    field: Option<String>,
    /// Stop after this many hits; 0 is no limit
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// `text` shows the match in its surroundings, and the others give whole values
    #[arg(long, default_value = "text", value_parser = one_of(&FORMATS))]
    format: std::option::Option<OutputFormat>,
    /// When `text` highlights the match
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    color: ColorChoice,
}

impl Search {
    pub fn run(self, database: &Database) -> Result<(), Failure> {
        let is_coloured = match self.color {
            ColorChoice::Auto => crate::streams::takes_colour(std::io::stdout()),
            choice => choice == ColorChoice::Always,
        };
        let Self { text, path, ignore_case, field, .. } = self;
        let command = Command::Search {
            search: protocol::Search { text: text.into_encoded_bytes(), path, ignore_case, field },
            limit: self.limit.filter(|&limit| limit > 0),
            layout: self.format.map_or(HitLayout::Excerpts { is_coloured }, |_| HitLayout::Rows),
            output: output(self.format.unwrap_or_default())?,
        };
        database.run(&command, &mut Pipes::default()).map(drop)
    }
}
