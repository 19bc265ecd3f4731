//! Files: the disk that every write goes through, and Parquet as the store writes and reads it.
//!
//! It knows nothing of tables or keys. A segment here is numbered columns of Arrow arrays.

mod cache;
mod decoder;
mod disk;
mod segment;
mod sim_disk;

pub use cache::{Cache, CacheKey, Part};
pub use decoder::ParquetDecoder;
pub use disk::{Disk, DiskFile, OsDisk};
pub use segment::{
    Attachment, BLOCK_ROWS, BlockStatistics, Rank, SegmentIndex, SegmentLayout, SegmentReader, WantedColumn,
    encode_column, fixed_bytes, put_varint, segment_id_of, segment_path, write_segment,
};
pub use sim_disk::{Loss, SimDisk};
