//! Files that one node has found, for another to read.
//!
//! The other node reads them with its own `Reach` and credentials. A path may mean another file there, so a local
//! file is taken only if it is the very same one, as on a shared file system.

use crate::dataset::{Dataset, Key, Part, open_all};
use crate::glue::Declared;
use crate::hive::PartitionColumn;
use crate::open::{Found, Place, local_error, version_of};
use crate::scan::Scan;
use crate::types::Layout;
use crate::visit::{Reading, Visit};
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use futures::stream::BoxStream;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::fs::Metadata;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use weir_buckets::{Address, Version, is_url};
use weir_files::CodedBatch;
use weir_types::lake::Condition;
use weir_types::{Result, bail, portable};

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LentFile {
    name: Arc<str>,
    /// A full path, or a URL.
    pub place: String,
    partition: Vec<(String, Option<String>)>,
    /// Its tag and size. An object that was named, and not listed, has none yet.
    pub version: Option<(String, u64)>,
}

impl LentFile {
    fn of(found: &Found, version: Option<&Version>) -> Option<Self> {
        let place = match &found.place {
            Place::Local(path) => path.to_str()?.into(),
            Place::Object { bucket, key, .. } => bucket.url(key),
        };
        let version = version.map(|own| (own.etag.clone(), own.bytes));
        Some(Self { name: found.name.clone(), place, partition: found.partition.clone(), version })
    }

    /// `open_directory` remembers one that is within reach, so that a plain file there costs a single look.
    fn find(&self, reading: &Reading, open_directory: &mut Option<PathBuf>) -> Result<Found> {
        let place = if is_url(&self.place) {
            let address = Address::parse(&self.place)?;
            let listed = self.version.clone().map(|(etag, bytes)| Version { etag, bytes });
            Place::Object { bucket: reading.bucket(&address)?, key: address.key, listed }
        } else {
            let (given, directory) = (Path::new(&self.place), Path::new(&self.place).parent());
            if open_directory.as_deref() != directory {
                *open_directory = directory.and_then(|own| reading.reach.locate(own).ok().filter(|real| real == own));
            }
            let plain = open_directory.as_ref().and_then(|_| given.symlink_metadata().ok()).filter(Metadata::is_file);
            let path = if plain.is_some() { given.into() } else { reading.reach.locate(given)? };
            self.check(&version_of(&plain.map_or_else(|| path.metadata(), Ok).map_err(local_error)?))?;
            Place::Local(path.into())
        };
        Ok(Found { name: self.name.clone(), place, partition: self.partition.clone() })
    }

    fn check(&self, found: &Version) -> Result<()> {
        // A local tag starts with a device's number, which each machine chooses for itself.
        let shared =
            |tag: &'_ str| tag.find('-').filter(|_| !is_url(&self.place)).map_or(tag, |at| &tag[at..]).to_owned();
        if self.version.as_ref().is_none_or(|(tag, bytes)| (shared(tag), *bytes) != (shared(&found.etag), found.bytes))
        {
            bail!(Precondition, "{} is another file than on the primary", self.name);
        }
        Ok(())
    }
}

impl Key {
    /// `None` unless it names one file, which the caller may read.
    pub fn file_to_lend(&self, reading: &Reading) -> Option<LentFile> {
        let named = || {
            let place = if is_url(&self.text) {
                let address = Address::parse(&self.text).ok().filter(|address| !address.is_directory())?;
                Place::Object { bucket: reading.bucket(&address).ok()?, key: address.key, listed: None }
            } else {
                Place::Local(reading.reach.locate(self.text.as_ref().as_ref()).ok()?.into())
            };
            Some(Found { name: self.text.clone(), place, partition: Vec::new() })
        };
        let found = self.file.clone().or_else(named).filter(|_| self.failure.is_none())?;
        match &found.place {
            Place::Object { listed, .. } => LentFile::of(&found, listed.as_ref()),
            Place::Local(path) => {
                LentFile::of(&found, Some(&version_of(&path.metadata().ok().filter(|own| own.is_file())?)))
            }
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct LentKeys {
    /// With a position in `tables`, for a key of a Glue table.
    keys: Vec<(LentFile, Option<usize>)>,
    tables: Vec<LentTable>,
    #[serde(skip)]
    last_table: Option<Arc<Declared>>,
}

/// Its first fields are the partition columns.
#[derive(Serialize, Deserialize)]
struct LentTable(#[serde(with = "portable::schema")] SchemaRef, usize);

impl LentKeys {
    pub fn push(&mut self, key: &Key, file: LentFile) {
        let table = key.declared.as_ref().map(|declared| {
            if self.last_table.replace(declared.clone()).is_none_or(|last| !Arc::ptr_eq(&last, declared)) {
                let partitions =
                    declared.partition_columns.iter().map(|own| Field::new(&own.name, own.ty.clone(), true));
                let fields = partitions.map(Arc::new).chain(declared.fields.iter().cloned()).collect_vec();
                self.tables.push(LentTable(Schema::new(fields).into(), declared.partition_columns.len()));
            }
            self.tables.len() - 1
        });
        self.keys.push((file, table));
    }

    /// One that is out of reach here becomes a key that fails.
    pub fn take(self, reading: &Reading) -> Vec<Key> {
        let declared = |LentTable(schema, partitions): &LentTable| {
            let column = |own: &FieldRef| PartitionColumn {
                name: own.name().clone(),
                ty: own.data_type().clone(),
                is_declared: true,
            };
            let (partitions, fields) = schema.fields().split_at(*partitions);
            Arc::new(Declared { partition_columns: partitions.iter().map(column).collect(), fields: fields.into() })
        };
        let tables = self.tables.iter().map(declared).collect_vec();
        let mut open_directory = None;
        let key = |(file, table): (LentFile, Option<usize>)| match file.find(reading, &mut open_directory) {
            Ok(found) => Key::of_file(found, table.map(|at| tables[at].clone())),
            Err(failure) => Key::failed(&file.name, failure),
        };
        self.keys.into_iter().map(key).collect()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LentPart {
    pub file: LentFile,
    groups: Range<usize>,
}

impl Part {
    pub fn lend(&self) -> Option<LentPart> {
        let file = LentFile::of(&self.file.found, Some(&self.file.held.version))?;
        Some(LentPart { file, groups: self.groups.clone() })
    }

    /// About how much of its file it is.
    pub fn bytes(&self) -> u64 {
        self.file.held.version.bytes * self.groups.len() as u64 / self.file.group_rows.len().max(1) as u64
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LentScan {
    #[serde(with = "portable::schema")]
    table: SchemaRef,
    layout: Layout,
    wanted: Vec<usize>,
    filter: Condition<usize, portable::Array>,
    #[serde(with = "portable::schema")]
    pub schema: SchemaRef,
    has_filename: bool,
}

impl Scan {
    pub fn lend(&self, dataset: &Dataset) -> LentScan {
        LentScan {
            table: dataset.schema.clone(),
            layout: self.layout,
            wanted: self.wanted.clone(),
            filter: self.filter.clone().map_values(&portable::Array),
            schema: self.schema.clone(),
            has_filename: dataset.has_filename,
        }
    }
}

impl LentScan {
    /// It fails if a file is not the version that was lent.
    pub async fn read(self, visit: Arc<Visit>, parts: Vec<LentPart>) -> Result<BoxStream<'static, Result<CodedBatch>>> {
        let Self { table, layout, wanted, filter, schema, has_filename } = self;
        // The parts of a file are together.
        let by_file = parts.chunk_by(|left, right| left.file == right.file).collect_vec();
        let mut open_directory = None;
        let found = by_file.iter().map(|own| own[0].file.find(&visit.reading, &mut open_directory)).try_collect()?;
        let files = open_all(&visit, found).await?;
        let mut opened = Vec::new();
        for (parts, file) in by_file.into_iter().zip(&files) {
            parts[0].file.check(&file.held.version)?;
            opened.extend(parts.iter().map(|part| Part { file: file.clone(), groups: part.groups.clone() }));
        }
        let scan = Arc::new(Scan::new(&table, layout, wanted, filter.map_values(&|value| value.0), schema));
        Ok(scan.read(&Dataset { visit, schema: table, files_found: files.len(), files, has_filename }, opened, 1))
    }
}
