//! The files of one `parquet_scan`, opened, and the columns that they have between them.

use crate::find::{below, find};
use crate::glue::{Declared, glue_files};
use crate::hive::{self, PartitionColumn};
use crate::open::{Found, OpenFile, Place};
use crate::types::{add_fields, folded, yql_type};
use crate::visit::Visit;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use std::ops::Range;
use std::sync::Arc;
use tokio_util::task::AbortOnDropHandle;
use weir_types::lake::{FileScan, Files, KEY};
use weir_types::{Error, ErrorKind, Result, bail, error};

const OPENS_AT_ONCE: usize = 128;
pub(crate) const FILENAME: &str = "filename";

/// What one run of a statement has in place of `s3://KEY`.
#[derive(Clone)]
pub struct Key {
    pub text: Arc<str>,
    /// If it came from a listing or a catalog.
    pub(crate) file: Option<Found>,
    pub(crate) declared: Option<Arc<Declared>>,
    /// Why a table or a pattern gave no keys. Its run ends with this.
    pub failure: Option<Arc<Error>>,
}

impl Key {
    pub fn new(text: impl Into<Arc<str>>) -> Self {
        Self { text: text.into(), file: None, declared: None, failure: None }
    }

    pub(crate) fn of_file(file: Found, declared: Option<Arc<Declared>>) -> Self {
        Self { text: file.name.clone(), file: Some(file), declared, failure: None }
    }

    pub fn failed(text: &str, failure: Error) -> Self {
        Self { failure: Some(failure.into()), ..Self::new(text) }
    }

    /// Forgets the version that a listing gave.
    pub fn refresh(&mut self) {
        if let Some(Found { place: Place::Object { listed, .. }, .. }) = &mut self.file {
            *listed = None;
        }
    }
}

pub struct Dataset {
    pub(crate) visit: Arc<Visit>,
    /// In the types that are cached: the files' columns, then the partition columns, then perhaps the file's name.
    pub schema: SchemaRef,
    pub(crate) files: Vec<Arc<OpenFile>>,
    /// How many there were before partitions were pruned.
    pub files_found: usize,
    pub(crate) has_filename: bool,
}

/// Some row groups of one file.
#[derive(Clone)]
pub struct Part {
    pub(crate) file: Arc<OpenFile>,
    pub(crate) groups: Range<usize>,
}

impl Part {
    pub fn name(&self) -> &str {
        &self.file.found.name
    }

    pub fn rows(&self) -> u64 {
        self.file.group_rows[self.groups.clone()].iter().sum()
    }
}

impl Dataset {
    /// For each column, the average size of its values if they are long, and else 0.
    pub fn long_value_bytes(&self) -> Vec<usize> {
        let mut totals = HashMap::<&str, usize>::default();
        for file in &self.files {
            for (name, bytes) in &*file.long_values {
                let total = totals.entry(name).or_default();
                *total = total.saturating_add(bytes.saturating_mul(file.group_rows.iter().sum::<u64>() as usize));
            }
        }
        let rows = self.rows().max(1) as usize;
        self.schema
            .fields()
            .iter()
            .map(|field| totals.get(&*folded(field.name())).map_or(0, |bytes| bytes / rows))
            .collect()
    }

    /// Files that the scan's hint rules out are never opened, and add no columns.
    pub async fn open(visit: &Arc<Visit>, scan: &FileScan, key: Option<&Key>) -> Result<Self> {
        let (mut files, mut declared) = (Vec::new(), None);
        match &scan.files {
            Files::Glue { database, table } => {
                let table = glue_files(visit, database, table, &scan.hint).await?;
                (files, declared) = (table.files, Some(table.declared));
            }
            Files::Paths(paths) => {
                for path in paths {
                    match key.filter(|_| path.contains(KEY)) {
                        Some(Key { file: Some(file), declared: own, .. }) if path == KEY => {
                            files.push(file.clone());
                            declared = own.clone();
                        }
                        key => files.extend(named_files(visit, path, key, paths.len() == 1).await?),
                    }
                }
            }
        }
        let opened = Self::of_files(visit, scan, files.clone(), declared.as_deref()).await;
        // An object that is not there may be a directory that was named without its slash.
        let is_guess = |file: &Found| matches!(file.place, Place::Object { listed: None, .. });
        match (opened, &files[..]) {
            (Err(error), [file]) if error.kind == ErrorKind::Scheme && is_guess(file) => {
                let files = below(visit, &file.name).await.ok().filter(|files| !files.is_empty()).ok_or(error)?;
                Self::of_files(visit, scan, files, None).await
            }
            (opened, _) => opened,
        }
    }

    async fn of_files(
        visit: &Arc<Visit>,
        scan: &FileScan,
        mut files: Vec<Found>,
        declared: Option<&Declared>,
    ) -> Result<Self> {
        for file in &mut files {
            if !scan.reads_partitions {
                file.partition.clear();
            } else if file.partition.is_empty() && declared.is_none() && file.name.contains('=') {
                file.partition = hive::partition_of(&file.name)?;
            }
        }
        let partition_columns = match declared {
            Some(declared) if scan.reads_partitions => declared.partition_columns.clone(),
            _ => hive::infer(&files),
        };
        let declared_fields = declared.map_or(&[][..], |declared| &declared.fields);
        let (files_found, first) = (files.len(), files.first().cloned());
        files.retain(|file| hive::may_pass(&scan.hint, &file.partition, &partition_columns));
        let (is_ruled_out, files) = (files.is_empty(), if files.is_empty() { Vec::from_iter(first) } else { files });
        let mut files = open_all(visit, files).await?;
        check_twins(&files, &partition_columns)?;
        let mut schema = common_schema(&files)?;
        if !partition_columns.is_empty() || !declared_fields.is_empty() || scan.adds_filename {
            let mut fields = schema.fields().to_vec();
            let is_new =
                |field: &&FieldRef| !schema.fields().iter().any(|own| folded(own.name()) == folded(field.name()));
            fields.extend(declared_fields.iter().filter(is_new).cloned());
            partition_columns.into_iter().for_each(|column| add_partition_column(&mut fields, column, &files));
            if scan.adds_filename && fields.iter().any(|own| folded(own.name()) == FILENAME) {
                bail!(BadRequest, "the files have a column `{FILENAME}` of their own, so that option cannot add one");
            }
            fields.extend(scan.adds_filename.then(|| Field::new(FILENAME, DataType::Utf8View, true).into()));
            schema = Schema::new(fields).into();
        }
        files.truncate(if is_ruled_out { 0 } else { usize::MAX });
        Ok(Self { visit: visit.clone(), schema, files, files_found, has_filename: scan.adds_filename })
    }

    pub fn visit(&self) -> &Arc<Visit> {
        &self.visit
    }

    pub fn files(&self) -> usize {
        self.files.len()
    }

    pub fn rows(&self) -> u64 {
        self.files.iter().flat_map(|file| &*file.group_rows).sum()
    }

    /// Divides the row groups into at most so many shares of about equal rows, each in the files' order.
    pub(crate) fn divide(files: impl Iterator<Item = Arc<OpenFile>>, most: usize) -> Vec<Vec<Part>> {
        /// So many parts even out the shares, even if a filter rules out a run of them.
        const PARTS_PER_SHARE: u64 = 16;
        let whole = files.map(|file| Part { groups: 0..file.group_rows.len(), file }).collect_vec();
        if most == 1 {
            return vec![whole];
        }
        let part_rows = whole.iter().map(Part::rows).sum::<u64>() / (most as u64 * PARTS_PER_SHARE);
        let mut shares: Vec<(u64, Vec<Part>)> = vec![Default::default(); most];
        for Part { file, mut groups } in whole {
            while !groups.is_empty() {
                let mut part = Part { file: file.clone(), groups: groups.start..groups.start };
                let mut rows = 0;
                while rows <= part_rows
                    && let Some(group) = groups.next()
                {
                    (rows, part.groups.end) = (rows + file.group_rows[group], group + 1);
                }
                let share = shares.iter_mut().min_by_key(|(rows, _)| *rows).expect("there is at least one");
                share.0 += rows;
                share.1.push(part);
            }
        }
        shares.into_iter().map(|(_, parts)| parts).collect()
    }
}

/// In a list, an object that may be a directory is looked for first.
async fn named_files(visit: &Visit, path: &str, key: Option<&Key>, is_alone: bool) -> Result<Vec<Found>> {
    // An obsolete option of BoilingData's.
    let path = path.strip_suffix(":m=0").unwrap_or(path);
    let files = match key.zip(path.rfind(KEY)) {
        Some((key, last)) => {
            let text = path.replace(KEY, &key.text);
            find(visit, &text, text.len() - (path.len() - last - KEY.len())).await?
        }
        None if path.starts_with(KEY) => {
            bail!(BadRequest, "{KEY} stands for each of a statement's keys, and it has none")
        }
        None => find(visit, path, 0).await?,
    };
    if let [Found { name, place: Place::Object { bucket, key, listed: None }, .. }] = &files[..]
        && !is_alone
        && !key.rsplit('/').next().is_some_and(|name| name.contains('.'))
        && matches!(bucket.find(key).await, Ok(None))
    {
        return find(visit, &format!("{name}/"), name.len()).await;
    }
    Ok(files)
}

pub(crate) async fn open_all(visit: &Arc<Visit>, mut files: Vec<Found>) -> Result<Vec<Arc<OpenFile>>> {
    if let Some(only) = (files.len() == 1).then(|| files.remove(0)) {
        return Ok(vec![only.open(visit).await?.into()]);
    }
    let open = |file: Found| {
        let visit = visit.clone();
        AbortOnDropHandle::new(tokio::spawn(async move { file.open(&visit).await.map(Arc::new) }))
    };
    let opened = stream::iter(files).map(open).buffered(OPENS_AT_ONCE);
    opened.map(|joined| joined.map_err(Error::internal)?).try_collect().await
}

/// Columns are matched in any case, so where a file has both `a` and `A`, all must mean the same one by that name.
fn check_twins(files: &[Arc<OpenFile>], partition_columns: &[PartitionColumn]) -> Result<()> {
    for (name, file) in
        files.iter().flat_map(|file| file.elder_twins.iter().map(move |own| (own, file))).unique_by(|own| own.0)
    {
        let schemas = files.iter().map(|own| &own.schema).dedup();
        let mut others = schemas
            .flat_map(|own| own.fields())
            .map(|own| own.name())
            .chain(partition_columns.iter().map(|own| &own.name));
        if let Some(other) = others.find(|own| *own != name && folded(own) == folded(name)) {
            bail!(
                BadRequest,
                "{} has columns that differ only in case, so `{other}` of another file or a directory could be taken for \
                 its `{name}`; scan the files apart, or import them",
                file.found.name
            );
        }
    }
    Ok(())
}

fn common_schema(files: &[Arc<OpenFile>]) -> Result<SchemaRef> {
    if let [only] = files {
        return Ok(only.schema.clone());
    }
    let mut fields = Vec::new();
    for file in files.iter().dedup_by(|left, right| left.schema == right.schema) {
        add_fields(&mut fields, file.schema.fields()).map_err(|at| clash(files, file, file.schema.field(at)))?;
    }
    Ok(Schema::new(fields).into())
}

fn clash(files: &[Arc<OpenFile>], file: &OpenFile, field: &Field) -> Error {
    let is_rival = |own: &&FieldRef| {
        folded(own.name()) == folded(field.name())
            && crate::types::common_type(own.data_type(), field.data_type()).is_none()
    };
    let rival = files.iter().find_map(|other| Some((other.schema.fields().iter().find(is_rival)?, &other.found.name)));
    let elsewhere = rival.map(|(own, name)| format!("{} in {name}", yql_type(own.data_type()).required()));
    error!(
        BadRequest,
        "column `{}` is {} in {}, but {}; scan them apart",
        field.name(),
        yql_type(field.data_type()).required(),
        file.found.name,
        elsewhere.as_deref().unwrap_or("of another type in the files before it")
    )
}

/// The path gives the values. If the files have the column too, they give its type, as long as the values fit that.
fn add_partition_column(fields: &mut Vec<FieldRef>, column: PartitionColumn, files: &[Arc<OpenFile>]) {
    let mut values = files.iter().filter_map(|file| hive::value_in(&file.found.partition, &column.name)).dedup();
    match fields.iter_mut().find(|own| folded(own.name()) == folded(&column.name)) {
        Some(own) if !column.is_declared && values.all(|value| hive::typed(value, own.data_type()).is_ok()) => {}
        Some(own) => *own = Field::new(own.name(), column.ty, true).into(),
        None => fields.push(Field::new(column.name, column.ty, true).into()),
    }
}
