//! Rows into files, a command or a stream, on every core.
//!
//! An [`ExportSpec`] says what to write, and is the same on every node. [`export`] runs it on one: `cut` makes jobs
//! of the batches, `render` turns each into bytes on any thread, and `parts` gives those to the target in order.
//! So rows keep their order on any number of threads, and memory does not grow with the number of rows.
//!
//! Files are written and synced out of sight. They take their names only in [`Exported::publish`].

mod cut;
mod hive;
mod options;
mod parameters;
mod parts;
mod pipeline;
mod render;
mod spec;
mod target;

pub use cut::pieces;
pub use options::{Compression, ExportOptions, Format, Spelling, Target};
pub use parameters::ParameterValue;
pub use pipeline::Threads;
pub use spec::{ExportSpec, Shape};
pub use target::{
    BucketTarget, CallerDisk, Hold, Kind, LISTING_NAME, Shell, Staging, Survey, Tree, check_whole, is_unfinished,
};

use arrow::array::RecordBatch;
use parts::Parts;
use render::Renderer;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use target::{Command, Files, Outlet, Stream};
use weir_formats::Progress;
use weir_types::{Error, Result, bail};

/// Where an export runs, and what it may use there.
pub struct Node<'a> {
    pub name: &'a str,
    pub host_name: &'a str,
    pub tree: Arc<dyn Tree>,
    /// The place in a bucket that a path names, if it is a URL.
    pub in_bucket: &'a dyn Fn(&Path) -> Result<Option<BucketTarget>>,
    /// Makes the target's path absolute, or refuses it.
    pub locate: &'a dyn Fn(&Path) -> Result<PathBuf>,
    /// Or why no command may run.
    pub shell: Result<Shell<'a>>,
    /// For [`Target::Stream`].
    pub stream: Option<&'a mut (dyn Write + Send)>,
    pub threads: Threads,
    /// The most rows that one thread takes at a time, by their size in memory.
    pub job_bytes: usize,
    /// The most rows that are sorted into partitions at once.
    pub gathered_bytes: usize,
    pub cancel: &'a AtomicBool,
    pub progress: &'a Progress,
}

/// An export that is complete and synced. Dropped unpublished, it removes its files.
pub struct Exported {
    pub rows: u64,
    pub bytes: u64,
    staging: Option<Staging>,
}

impl Exported {
    /// Gives the files their names, and counts them.
    pub fn publish(self) -> Result<usize> {
        self.staging.map_or(Ok(0), Staging::publish)
    }
}

/// The batches have the columns of the spec's [`Shape`]. A bad target is refused before the first is asked for.
pub fn export(
    spec: &ExportSpec,
    node: Node,
    batches: impl Iterator<Item = Result<RecordBatch>> + Send,
) -> Result<Exported> {
    let spec = &spec.on_node(node.name, node.host_name);
    let (options, renderer) = (&spec.options, Renderer::new(spec)?);
    let (mut outlet, is_set): (Box<dyn Outlet>, _) = match (&options.target, node.stream) {
        (Target::Path(path), _) => {
            let way_out = format!("{} replaces an earlier export", options.spelling.switch("overwrite"));
            let refusal = (!options.overwrite).then_some(way_out);
            let (staging, is_set) = match (node.in_bucket)(path.as_ref())? {
                Some(place) => {
                    let is_set = spec.needs_directory() || place.address.is_directory();
                    (Staging::in_bucket(place, is_set, refusal)?, is_set)
                }
                None => {
                    let place = (node.locate)(path.as_ref())?;
                    let is_set = spec.needs_directory() || target::is_directory(&*node.tree, &place);
                    (Staging::new(node.tree, &place, is_set, refusal)?, is_set)
                }
            };
            (Box::new(Files::new(staging)), is_set)
        }
        (Target::Command(text), _) => (Box::new(Command::start(text, &node.shell?, node.cancel)?), false),
        (Target::Stream, Some(stream)) => (Box::new(Stream(stream)), false),
        (Target::Stream, None) => bail!(Internal, "this export has no stream to write to"),
    };
    let mut parts = Parts::new(spec, &renderer, &mut *outlet, is_set, node.progress);
    let jobs = cut::jobs(spec, node.job_bytes, node.gathered_bytes, batches)?;
    let check_cancel = || if node.cancel.load(Relaxed) { Err(Error::cancelled()) } else { Ok(()) };
    node.threads.map_in_order(
        jobs,
        |job| Ok((job.directory.clone(), renderer.render(&job.into_batches()?)?)),
        |(directory, pieces)| {
            check_cancel()?;
            pieces.into_iter().try_for_each(|piece| parts.add(&directory, piece))
        },
    )?;
    let (rows, bytes) = parts.finish()?;
    let staging = outlet.finish()?;
    check_cancel()?;
    Ok(Exported { rows, bytes, staging })
}
