//! A piece of text as one gzip member or one zstd frame, each with its checksum.

use crate::options::Compression;
use libdeflater::{CompressionLvl, Compressor as Deflater};
use std::cell::RefCell;
use weir_types::{Error, Result};
use zstd::bulk::Compressor as Zstd;

/// The quickest levels that still look for repeats. Higher ones take twice the time to save a twentieth.
const GZIP_LEVEL: i32 = 1;
const ZSTD_LEVEL: i32 = 1;

thread_local! {
    static DEFLATER: RefCell<Deflater> = Deflater::new(CompressionLvl::new(GZIP_LEVEL).expect("it is a level")).into();
    static ZSTD: RefCell<Zstd<'static>> = RefCell::default();
}

pub fn whole(compression: Compression, text: Vec<u8>) -> Result<Vec<u8>> {
    match compression {
        Compression::None | Compression::Snappy => Ok(text),
        Compression::Gzip => DEFLATER.with_borrow_mut(|deflater| {
            let mut member = vec![0; deflater.gzip_compress_bound(text.len())];
            let bytes = deflater.gzip_compress(&text, &mut member).map_err(Error::internal)?;
            member.truncate(bytes);
            Ok(member)
        }),
        Compression::Zstd => ZSTD.with_borrow_mut(|zstd| {
            zstd.set_compression_level(ZSTD_LEVEL)?;
            zstd.include_checksum(true)?;
            Ok(zstd.compress(&text)?)
        }),
    }
}
