//! Exports as this node runs them, and the export of a whole table or query.

use crate::cluster::{LONE_NODE, host_name};
use crate::lake::Buckets;
use crate::memory::ImportShare;
use crate::query::Batches;
use crate::{
    Access, CallerContext, Cancel, ClientFiles, Outline, QueryOptions, Reach, ResultSink, Rows, Session, TableRange,
};
use arrow::array::RecordBatch;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use std::io::Write;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio::runtime::Handle;
use weir_export::{ExportOptions, ExportSpec, Exported, Node, Shape, Shell, Threads, Tree};
use weir_formats::{ParameterOptions, Progress};
use weir_types::{Column, Result, bail, error, suggestion};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileExport {
    pub source: ExportSource,
    pub options: ExportOptions,
    pub partition_by: Vec<String>,
    /// Leaves their values to the names of the directories.
    pub omit_partition_columns: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum ExportSource {
    /// With no `columns`, all of them.
    Table {
        path: String,
        columns: Vec<String>,
        ordered: bool,
    },
    Query {
        text: String,
        parameters: ParameterOptions,
    },
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct ExportSummary {
    pub rows: u64,
    pub bytes: u64,
    pub files: usize,
}

/// What an export or a dump may use on this node, for as long as this is held.
pub(crate) struct Site {
    pub name: String,
    pub host_name: String,
    pub cancel: Cancel,
    pub buckets: Buckets,
    caller: Arc<CallerContext>,
    reach: Reach,
    client_files: Option<ClientFiles>,
    may_run_commands: Result<()>,
    share: ImportShare,
}

pub(crate) fn is_url(path: &Path) -> bool {
    path.to_str().is_some_and(weir_buckets::is_url)
}

impl Site {
    pub fn of(session: &Session<'_>) -> Self {
        Self::stopped_by(session, session.cancel.clone())
    }

    pub fn stopped_by(session: &Session<'_>, cancel: Cancel) -> Self {
        Self {
            name: session.engine.cluster.get().map_or(LONE_NODE, |cluster| &cluster.name).into(),
            host_name: host_name(),
            buckets: session.buckets(cancel.clone()),
            cancel,
            caller: session.caller.context.clone(),
            reach: session.reach(),
            client_files: session.client_files.clone(),
            may_run_commands: session.check_commands(),
            // One thread at a time is writing, and mostly waits.
            share: session.engine.memory.import_share(session.engine.cores + 1),
        }
    }

    pub fn threads(&self) -> Threads {
        crate::threads(self.share.threads)
    }

    pub fn job_bytes(&self) -> usize {
        self.share.chunk_bytes
    }

    pub fn tree(&self) -> Arc<dyn Tree> {
        self.client_files.as_ref().map_or_else(|| Arc::new(self.caller.disk()) as _, |client| client.tree.clone())
    }

    /// The place that the caller means by a path, if it may be used.
    pub fn locate(&self, given: &Path) -> Result<PathBuf> {
        self.client_files.as_ref().map_or_else(|| self.reach.locate(given), |client| client.context.resolve(given))
    }

    /// Fails if this node may not run the export at all, for a caller to whom `s3://` means this server.
    pub fn check(&self, spec: &ExportSpec, s3_endpoint: Option<String>) -> Result<()> {
        match spec.on_node(&self.name, &self.host_name).path() {
            None => self.may_run_commands.clone(),
            Some(path) if self.buckets.target(path)?.is_none() => self.locate(path).map(drop),
            Some(_) if self.buckets.s3_endpoint() == s3_endpoint => Ok(()),
            Some(path) => bail!(BadRequest, "its AWS settings name another server for {}", path.display()),
        }
    }

    pub fn export_stream(&self, spec: &ExportSpec, mut batches: Batches, runtime: &Handle) -> Result<Exported> {
        let mut next = || runtime.block_on(self.cancel.guard(batches.try_next())).flatten().transpose();
        self.export(spec, std::iter::from_fn(&mut next), None, &Progress::default())
    }

    pub fn export(
        &self,
        spec: &ExportSpec,
        batches: impl Iterator<Item = Result<RecordBatch>> + Send,
        stream: Option<&mut (dyn Write + Send)>,
        progress: &Progress,
    ) -> Result<Exported> {
        let CallerContext { directory, umask, environment } = &*self.caller;
        let shell = Shell { directory: directory.as_ref().map(Path::new), umask: *umask, environment };
        let gathering = spec.has_partitions().then(|| self.share.gather());
        let node = Node {
            name: &self.name,
            host_name: &self.host_name,
            tree: self.tree(),
            in_bucket: &|path| self.buckets.target(path),
            locate: &|path| self.locate(path),
            shell: self.may_run_commands.clone().map(|()| shell),
            stream: stream.map(|stream| stream as _),
            threads: self.threads(),
            job_bytes: self.job_bytes(),
            gathered_bytes: gathering.as_ref().map_or(self.job_bytes(), |(bytes, _)| *bytes),
            cancel: self.cancel.flag(),
            progress,
        };
        weir_export::export(spec, node, batches)
    }
}

impl Session<'_> {
    /// `stream` takes the bytes if the export names no other target.
    pub fn export(
        &self,
        request: &FileExport,
        stream: &mut (dyn Write + Send),
        progress: &Progress,
    ) -> Result<ExportSummary> {
        let mut sink = Exporter { session: self, request, stream, progress, exported: None };
        match &request.source {
            ExportSource::Table { path, columns, ordered } => {
                let (from, to, binary_strings) = (Bound::Unbounded, Bound::Unbounded, Default::default());
                let range = TableRange { table: path.clone(), from, to, binary_strings, limit: None };
                self.read_table(&range, columns, *ordered, &mut sink)?;
            }
            ExportSource::Query { text, parameters } => {
                let options = QueryOptions { access: Access::ReadOnly, ..QueryOptions::default() };
                self.execute(text, options, parameters, None, &mut sink)?;
            }
        }
        let exported = sink.exported.ok_or_else(|| error!(BadRequest, "the query has no SELECT to export"))?;
        Ok(ExportSummary { rows: exported.rows, bytes: exported.bytes, files: exported.publish()? })
    }
}

struct Exporter<'a> {
    session: &'a Session<'a>,
    request: &'a FileExport,
    stream: &'a mut (dyn Write + Send),
    progress: &'a Progress,
    exported: Option<Exported>,
}

impl ResultSink for Exporter<'_> {
    fn expect(&mut self, outline: Outline) -> Result<()> {
        if outline.has_several_results || outline.has_changes {
            bail!(BadRequest, "an export takes one plain SELECT; run the other statements with `weir sql`");
        }
        Ok(())
    }

    fn result_set(&mut self, columns: &[Column], rows: Rows) -> Result<()> {
        let position = |name: &String| {
            let unknown = || {
                let hint = suggestion(name, columns.iter().map(|column| &column.name));
                error!(BadRequest, "--partition-by names `{name}`, which is not among the exported columns{hint}")
            };
            columns.iter().position(|column| column.name == *name).ok_or_else(unknown)
        };
        let partition_by = self.request.partition_by.iter().map(position).collect::<Result<Vec<_>>>()?;
        let is_written = |at: &usize| !(self.request.omit_partition_columns && partition_by.contains(at));
        let written = (0..columns.len()).filter(is_written).collect();
        let shape = Shape { columns: columns.to_vec(), written, partition_by, quoted_by_hand: Vec::new() };
        let spec = ExportSpec::new(self.request.options.clone(), shape)?;
        self.exported = Some(Site::of(self.session).export(&spec, rows, Some(self.stream), self.progress)?);
        Ok(())
    }
}
