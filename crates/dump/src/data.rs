//! The Parquet files of a dump, written and read on every core.
//!
//! They have the standard types of an export, so other programs read them too. Decimals take 38 digits, which
//! leaves room for `inf` and `nan`, and a Dict is a list of pairs.

use crate::manifest::File;
use crate::{Context, copied};
use arrow::array::RecordBatch;
use arrow::compute::{cast, concat_batches};
use bytes::Bytes;
use itertools::Itertools;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path};
use std::sync::Arc;
use weir_export::Staging;
use weir_files::{Disk, DiskFile, Form, ParquetDecoder, guarded};
use weir_formats::{ParquetCodec, ParquetEncoder};
use weir_store::WholeSegment;
use weir_types::{Column, Error, Result, YqlType, arrow_schema, bail, error};

/// About what a unit of a scan takes in memory.
const UNIT_BYTES: usize = 4 << 20;
const MAX_NAME_LETTERS: usize = 40;

/// What one file is to hold.
pub enum Rows<'a> {
    Batches(Vec<RecordBatch>),
    Segment(WholeSegment<'a>),
}

pub struct Saver<'a> {
    pub context: Context<'a>,
    pub staging: &'a Staging,
    pub directories: usize,
}

impl Saver<'_> {
    /// A directory for an object's files. The number keeps it apart from others, and the name helps a reader.
    pub fn directory_for(&mut self, path: &str) -> String {
        let name = path.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        self.directories += 1;
        format!("data/{:04}-{}", self.directories, &name[name.len().saturating_sub(MAX_NAME_LETTERS)..])
    }

    /// How many units of a scan make a file.
    pub fn units_per_file(&self) -> usize {
        self.context.job_bytes.div_ceil(UNIT_BYTES)
    }

    /// Writes a file for each job that gives rows, named by `prefix` and a number.
    pub fn save<'a, Job>(
        &self,
        prefix: &str,
        columns: &[Column],
        jobs: impl Iterator<Item = Result<Job>> + Send,
        read: impl Fn(Job) -> Result<Rows<'a>> + Sync,
    ) -> Result<Vec<File>> {
        let stored = columns.iter().map(|column| Column::new(&column.name, stored_type(&column.ty))).collect_vec();
        let (encoder, mut files) = (ParquetEncoder::new(&stored, ParquetCodec::Zstd)?, Vec::new());
        let write = |(number, job): (usize, Job)| {
            self.context.check_cancel()?;
            let mut parquet = encoder.start_file();
            let group = match read(job)? {
                Rows::Batches(batches) => encoder.encode(&batches)?,
                Rows::Segment(segment) => {
                    copied::encode(&encoder, &mut parquet, &segment, self.context.store.reader())?
                }
            };
            let rows @ 1.. = group.rows() as u64 else { return Ok(None) };
            let name = format!("{prefix}{number:06}.parquet");
            let (staging, crc) = (self.staging, crc32fast::Hasher::new());
            let mut out = Summed { staging, file: staging.create(&name)?, bytes: 0, crc };
            parquet.write(group, &mut out)?;
            parquet.finish(&mut out)?;
            let file = File { name, rows, bytes: out.bytes, crc32: out.crc.finalize() };
            self.context.count(&file);
            Ok(Some(file))
        };
        let jobs = jobs.enumerate().map(|(number, job)| Ok((number, job?)));
        self.context.threads.map_in_order(jobs, write, |file| {
            files.extend(file);
            Ok(())
        })?;
        Ok(files)
    }
}

/// Appends to a file, and sums it up for the manifest.
struct Summed<'a> {
    staging: &'a Staging,
    file: Arc<dyn DiskFile>,
    bytes: u64,
    crc: crc32fast::Hasher,
}

impl Write for Summed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_at(self.bytes, bytes).map_err(|error| self.staging.cannot_write(error))?;
        self.crc.update(bytes);
        self.bytes += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A type with the same Arrow layout, of which Parquet can hold every value.
fn stored_type(ty: &YqlType) -> YqlType {
    match ty {
        YqlType::Optional(item) => stored_type(item).nullable(),
        YqlType::Decimal { scale, .. } => YqlType::Decimal { precision: 38, scale: *scale },
        YqlType::Dict(key, value) => YqlType::List(YqlType::Tuple(vec![(**key).clone(), (**value).clone()]).into()),
        other => other.clone(),
    }
}

pub struct Source<'a> {
    pub context: Context<'a>,
    pub disk: &'a dyn Disk,
    pub directory: &'a Path,
}

impl Source<'_> {
    /// Finds out quickly whether a file is missing or has the wrong size.
    pub fn check_size(&self, file: &File) -> Result<()> {
        let File { name, bytes, .. } = file;
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
            bail!(Damaged, "{name} lies outside the dump");
        }
        let read = |range| self.disk.read_ranges(&self.directory.join(name), &[range]);
        let has_byte_at = |at: u64| match read(at..at.saturating_add(1)) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(false),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(error!(Damaged, "{name} is missing")),
            read => read.map(|_| true).map_err(|error| Error::io(name, error)),
        };
        if !has_byte_at(bytes.saturating_sub(1))? || has_byte_at(*bytes)? {
            bail!(Damaged, "{name} is damaged: it should have {bytes} bytes");
        }
        Ok(())
    }

    /// Gives each file to `take`, with its position, on the thread that read it. The results are in order.
    pub fn load<T: Send>(&self, files: &[File], take: impl Fn(u64, DataFile) -> Result<T> + Sync) -> Result<Vec<T>> {
        let (mut taken, jobs) = (Vec::new(), (0..).zip(files).map(Ok));
        let threads =
            weir_export::Threads { count: self.context.threads.count.min(files.len()), ..self.context.threads };
        let load = |(position, file): (u64, &File)| {
            self.context.check_cancel()?;
            let bytes =
                self.disk.read(&self.directory.join(&file.name)).map_err(|error| Error::io(&file.name, error))?;
            take(position, DataFile::open(file, bytes.into())?).inspect(|_| self.context.count(file))
        };
        threads.map_in_order(jobs, load, |one| {
            taken.push(one);
            Ok(())
        })?;
        Ok(taken)
    }
}

/// A file that matches the manifest.
pub struct DataFile<'a> {
    name: &'a str,
    bytes: Bytes,
    decoder: ParquetDecoder,
}

impl<'a> DataFile<'a> {
    fn open(File { name, rows, crc32, .. }: &'a File, bytes: Bytes) -> Result<Self> {
        if crc32fast::hash(&bytes) != *crc32 {
            return Err(damaged(name, "it does not match its checksum"));
        }
        let footer = ParquetDecoder::footer_range(bytes.len() as u64, &bytes).map_err(|cause| damaged(name, cause))?;
        let decoder = ParquetDecoder::of_any_writer(&bytes[footer.start as usize..footer.end as usize], false);
        let file = Self { name, decoder: decoder.map_err(|cause| damaged(name, cause))?, bytes };
        if file.row_count() as u64 != *rows {
            return Err(damaged(name, format_args!("it should have {rows} rows")));
        }
        Ok(file)
    }

    pub fn metadata(&self) -> &ParquetMetaData {
        self.decoder.metadata()
    }

    pub fn row_count(&self) -> usize {
        self.metadata().row_groups().iter().fold(0, |rows, group| rows.saturating_add(group.num_rows() as usize))
    }

    pub fn bytes_of(&self, chunk: &ColumnChunkMetaData) -> Result<Bytes> {
        let slice = |(start, len): (u64, u64)| self.bytes.slice(start as usize..(start + len) as usize);
        guarded(|| Ok::<_, Error>(slice(chunk.byte_range()))).map_err(|cause| self.damaged(cause))
    }

    pub fn rows(&self, columns: &[Column]) -> Result<RecordBatch> {
        let decode = || {
            let (schema, mut batches) = (self.decoder.schema(), Vec::new());
            let fields: Vec<_> = columns.iter().map(|column| schema.index_of(&column.name)).try_collect()?;
            let fields = fields.into_iter().sorted().collect_vec();
            for (at, group) in self.metadata().row_groups().iter().enumerate() {
                let all = 0..group.num_rows() as usize;
                let rows = std::slice::from_ref(&all);
                batches.extend(self.decoder.batches(
                    self.bytes.clone(),
                    at,
                    &fields,
                    rows,
                    all.len().max(1),
                    Form::Plain,
                )?);
            }
            let schema = schema.project(&fields)?.into();
            let read = concat_batches(&schema, &batches.into_iter().collect::<Result<Vec<_>>>()?)?;
            let array = |column: &Column| cast(read.column(schema.index_of(&column.name)?), &column.ty.arrow_type());
            Result::<_>::Ok(RecordBatch::try_new(arrow_schema(columns), columns.iter().map(array).try_collect()?)?)
        };
        decode().map_err(|cause| self.damaged(cause))
    }

    pub fn damaged(&self, cause: impl Display) -> Error {
        damaged(self.name, cause)
    }
}

fn damaged(name: &str, cause: impl Display) -> Error {
    error!(Damaged, "{name} is damaged: {cause}")
}
