//! Files: the disk that every write goes through, Parquet as the store writes it, and the one decoder.
//!
//! It knows nothing of tables or keys. A segment here is numbered columns of Arrow arrays.

mod ahead;
mod cache;
mod coded;
mod decoder;
mod disk;
mod segment;
mod sim_disk;

pub use ahead::ReadAhead;
pub use cache::{Cache, CacheKey, FIRST_FOREIGN_FILE, Part};
pub use coded::{Coded, CodedBatch, Coder, as_coded, look_up, plain};
pub use decoder::{Fetched, ParquetDecoder, guarded};
pub use disk::{Disk, DiskFile, MemoryFile, OsDisk, damage_in};
pub use segment::{
    Attachment, BLOCK_ROWS, BlockStatistics, ColumnData, ColumnIndex, EncodedColumn, Form, Purpose, Rank,
    SegmentDirectory, SegmentIndex, SegmentKeeper, SegmentLayout, SegmentName, SegmentReader, SegmentSource, Verify,
    WantedColumn, encode_column, fixed_bytes, put_varint, segment_id_of, segment_path, without_unused_buffers,
    write_segment,
};
pub use sim_disk::{Loss, SimDisk, SyncSite};
