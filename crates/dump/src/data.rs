//! The Parquet files of a dump, written and read on every core.
//!
//! They have the standard types of an export, so other programs read them too. Decimals take 38 digits, which
//! leaves room for `inf` and `nan`, and a Dict is a list of pairs.

use crate::Context;
use crate::manifest::File;
use arrow::array::RecordBatch;
use arrow::compute::{cast, concat_batches};
use itertools::Itertools;
use std::io::ErrorKind;
use std::path::{Component, Path};
use weir_export::Staging;
use weir_files::{Disk, ParquetDecoder};
use weir_formats::{ParquetCodec, ParquetEncoder};
use weir_types::{Column, Error, Result, YqlType, arrow_schema, bail, error};

/// About what a unit of a scan takes in memory.
const UNIT_BYTES: usize = 4 << 20;
const MAX_NAME_LETTERS: usize = 40;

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

    pub fn save_units<Unit: Sync>(
        &self,
        prefix: &str,
        columns: &[Column],
        units: &[Unit],
        read: impl Fn(&Unit) -> Result<Vec<RecordBatch>> + Sync,
    ) -> Result<Vec<File>> {
        let jobs = units.chunks(self.context.job_bytes.div_ceil(UNIT_BYTES)).map(Ok);
        self.save(prefix, columns, jobs, |units| units.iter().map(&read).flatten_ok().collect())
    }

    /// Writes a file for each job that gives rows, named by `prefix` and a number.
    pub fn save<Job>(
        &self,
        prefix: &str,
        columns: &[Column],
        jobs: impl Iterator<Item = Result<Job>> + Send,
        read: impl Fn(Job) -> Result<Vec<RecordBatch>> + Sync,
    ) -> Result<Vec<File>> {
        let stored = columns.iter().map(|column| Column::new(&column.name, stored_type(&column.ty))).collect_vec();
        let (encoder, mut files) = (ParquetEncoder::new(&stored, ParquetCodec::Zstd)?, Vec::new());
        let write = |(number, job): (usize, Job)| {
            self.context.check_cancel()?;
            let batches = read(job)?;
            let rows @ 1.. = batches.iter().map(|batch| batch.num_rows() as u64).sum() else { return Ok(None) };
            let (mut parquet, mut bytes, name) =
                (encoder.start_file(), Vec::new(), format!("{prefix}{number:06}.parquet"));
            parquet.write(encoder.encode(&batches)?, &mut bytes)?;
            parquet.finish(&mut bytes)?;
            self.staging.create(&name)?.write_at(0, &bytes).map_err(|error| self.staging.cannot_write(error))?;
            let file = File { name, rows, bytes: bytes.len() as u64, crc32: crc32fast::hash(&bytes) };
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

    /// Gives each file's rows to `take`, with its position, on the thread that read it. The results are in order.
    pub fn load<T: Send>(
        &self,
        files: &[File],
        columns: &[Column],
        take: impl Fn(u64, RecordBatch) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let (mut taken, jobs) = (Vec::new(), (0..).zip(files).map(Ok));
        let threads =
            weir_export::Threads { count: self.context.threads.count.min(files.len()), ..self.context.threads };
        let load = |(position, file): (u64, &File)| {
            self.context.check_cancel()?;
            let bytes =
                self.disk.read(&self.directory.join(&file.name)).map_err(|error| Error::io(&file.name, error))?;
            if crc32fast::hash(&bytes) != file.crc32 {
                bail!(Damaged, "{} is damaged: it does not match its checksum", file.name);
            }
            let rows = decode(bytes, columns, file.rows);
            let rows = rows.map_err(|cause| error!(Damaged, "{} is damaged: {cause}", file.name))?;
            take(position, rows).inspect(|_| self.context.count(file))
        };
        threads.map_in_order(jobs, load, |one| {
            taken.push(one);
            Ok(())
        })?;
        Ok(taken)
    }
}

fn decode(bytes: Vec<u8>, columns: &[Column], rows: u64) -> Result<RecordBatch, Box<dyn std::error::Error>> {
    let bytes = bytes::Bytes::from(bytes);
    let footer = ParquetDecoder::footer_range(bytes.len() as u64, &bytes)?;
    let file = ParquetDecoder::of_any_writer(&bytes[footer.start as usize..footer.end as usize], false)?;
    let (schema, mut batches) = (file.schema(), Vec::new());
    let fields = (0..schema.fields().len()).collect_vec();
    for (at, group) in file.metadata().row_groups().iter().enumerate() {
        let all = 0..group.num_rows() as usize;
        batches.extend(file.batches(bytes.clone(), at, &fields, std::slice::from_ref(&all), all.len().max(1))?);
    }
    let read = concat_batches(schema, &batches.into_iter().collect::<Result<Vec<_>>>()?)?;
    let array = |column: &Column| cast(read.column(schema.index_of(&column.name)?), &column.ty.arrow_type());
    if read.num_rows() as u64 != rows {
        return Err(format!("it should have {rows} rows").into());
    }
    Ok(RecordBatch::try_new(arrow_schema(columns), columns.iter().map(array).try_collect()?)?)
}
