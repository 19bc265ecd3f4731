//! Batches of any size, as jobs of a bounded size that each belong in one directory.

use crate::hive::Partitions;
use crate::options::Format;
use crate::spec::ExportSpec;
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{BatchCoalescer, interleave_record_batch};
use arrow::datatypes::DataType;
use std::sync::Arc;
use weir_types::Result;

/// Text is quickest in pieces that stay in the processor's cache until they are written.
const TEXT_JOB_BYTES: usize = 512 << 10;
const MIN_JOB_BYTES: usize = 64 << 10;
/// Under a maximum file size, a file takes at least this many jobs, so that it ends nearly full.
const JOBS_PER_FILE: u64 = 8;
/// What a row takes while it is sorted into a partition.
const MIN_ROW_BYTES: usize = size_of::<(usize, usize)>();
/// What a string counts for besides its bytes.
const STRING_BYTES: usize = 8;
/// What an array takes besides its values, which is most of a batch of a few rows.
const ARRAY_BYTES: usize = 128;

pub struct Job {
    /// Empty, or a partition's path with a slash at its end.
    pub directory: Arc<str>,
    batches: Arc<[RecordBatch]>,
    /// Each is a batch and a row in it. `None` takes them all.
    picks: Option<Vec<(usize, usize)>>,
}

impl Job {
    pub fn into_batches(self) -> Result<Vec<RecordBatch>> {
        let Some(mut picks) = self.picks else { return Ok(self.batches.to_vec()) };
        let mut used: Vec<&RecordBatch> = Vec::new();
        for run in picks.chunk_by_mut(|left, right| left.0 == right.0) {
            used.push(&self.batches[run[0].0]);
            run.iter_mut().for_each(|pick| pick.0 = used.len() - 1);
        }
        Ok(vec![interleave_record_batch(&used, &picks)?])
    }
}

/// The jobs have only the written columns. Within a directory, they keep the order of the rows.
pub fn jobs<'a>(
    spec: &'a ExportSpec,
    most_bytes: usize,
    gathered_bytes: usize,
    batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'a,
) -> Result<impl Iterator<Item = Result<Job>> + Send + 'a> {
    let wanted_bytes = if spec.options.format == Format::Parquet { most_bytes } else { most_bytes.min(TEXT_JOB_BYTES) };
    let file_share = spec.options.max_file_bytes.map_or(usize::MAX, |bytes| (bytes / JOBS_PER_FILE) as usize);
    let job_bytes = wanted_bytes.min(file_share.max(MIN_JOB_BYTES));
    let mut partitions = Partitions::new(&spec.shape)?;
    // The more rows are sorted into partitions at once, the longer each partition's share of them.
    let gathered_bytes = if partitions.is_some() { gathered_bytes } else { job_bytes };
    let mut jobs_of = move |gathered: Vec<RecordBatch>| -> Result<Vec<Job>> {
        let written = gathered.iter().map(|batch| batch.project(&spec.shape.written));
        let batches: Arc<[_]> = written.collect::<Result<_, _>>()?;
        let Some(partitions) = &mut partitions else {
            return Ok(vec![Job { directory: "".into(), batches, picks: None }]);
        };
        let (rows, bytes) =
            gathered.iter().fold((0, 0), |sum, batch| (sum.0 + batch.num_rows(), sum.1 + weight(batch)));
        let (job_rows, mut jobs) = ((job_bytes * rows / bytes).max(1), Vec::new());
        for (directory, picks) in partitions.sort(&gathered)? {
            let job =
                |picks: &[_]| Job { directory: directory.clone(), batches: batches.clone(), picks: Some(picks.into()) };
            jobs.extend(picks.chunks(job_rows).map(job));
        }
        Ok(jobs)
    };
    Ok(pieces(batches, gathered_bytes).flat_map(move |gathered| match gathered.and_then(&mut jobs_of) {
        Ok(jobs) => jobs.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error)],
    }))
}

/// Gathers and cuts batches into pieces of about `piece_bytes`. None is empty.
pub fn pieces(
    batches: impl Iterator<Item = Result<RecordBatch>>,
    piece_bytes: usize,
) -> impl Iterator<Item = Result<Vec<RecordBatch>>> {
    let (mut batches, mut rest) = (batches.fuse(), None::<(RecordBatch, usize)>);
    let mut next_piece = move || {
        let (mut piece, mut room) = (Vec::new(), piece_bytes);
        while room > 0 {
            let (batch, row_bytes) = match rest.take() {
                Some(rest) => rest,
                None => match batches.next().transpose()? {
                    None => break,
                    Some(batch) if batch.num_rows() == 0 => continue,
                    Some(batch) => weighed(batch)?,
                },
            };
            let rows = room.div_ceil(row_bytes).min(batch.num_rows());
            rest = (rows < batch.num_rows()).then(|| (batch.slice(rows, batch.num_rows() - rows), row_bytes));
            room = room.saturating_sub(rows * row_bytes + batch.num_columns() * ARRAY_BYTES);
            piece.push(batch.slice(0, rows));
        }
        Ok((!piece.is_empty()).then_some(piece))
    };
    std::iter::from_fn(move || next_piece().transpose())
}

/// The batch with the size of its average row. What a filter left of much larger buffers is copied out of them.
fn weighed(batch: RecordBatch) -> Result<(RecordBatch, usize)> {
    let bytes = weight(&batch);
    let row_bytes = bytes.div_ceil(batch.num_rows());
    if batch.get_array_memory_size() <= 16 * bytes {
        return Ok((batch, row_bytes));
    }
    let mut copier = BatchCoalescer::new(batch.schema(), batch.num_rows());
    copier.push_batch(batch)?;
    Ok((copier.next_completed_batch().expect("it was given a whole batch"), row_bytes))
}

/// The size of the values alone, so it is the same however they are held.
fn weight(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(array_weight).sum::<usize>().max(batch.num_rows() * MIN_ROW_BYTES)
}

fn array_weight(array: &ArrayRef) -> usize {
    let of_views = |views: &[u128]| views.iter().map(|&view| view as u32 as usize + STRING_BYTES).sum();
    match array.data_type() {
        DataType::Utf8View => of_views(array.as_string_view().views()),
        DataType::BinaryView => of_views(array.as_binary_view().views()),
        DataType::Struct(_) => array.as_struct().columns().iter().map(array_weight).sum(),
        DataType::List(_) => {
            let (lists, rows) = (array.as_list::<i32>(), array.len());
            let (first, end) = (lists.offsets()[0] as usize, lists.offsets()[rows] as usize);
            4 * rows + array_weight(&lists.values().slice(first, end - first))
        }
        &DataType::FixedSizeBinary(width) => width as usize * array.len(),
        other => other.primitive_width().unwrap_or(1) * array.len(),
    }
}
