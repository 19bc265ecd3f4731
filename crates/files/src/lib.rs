//! The disk trait, and the Parquet encoder, decoder and cache.
