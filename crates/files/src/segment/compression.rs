//! Decides from samples which of a column's pages are worth compressing, and with what.
//!
//! Compression is most of the cost of writing text, so the aim is about the size that LZ4 gives, in less time:
//! a quicker coder that shrinks text further, used on only as many pages as that size needs.

use super::pages::Purpose;
use parquet::basic::Compression;
use std::io;
use zstd::bulk::Compressor as Zstd;
use zstd::zstd_safe::{self, CParameter};

const MIN_BYTES: usize = 128;
const NUMBER_SAMPLE_BYTES: usize = 2 << 10;
const TEXT_SAMPLE_BYTES: usize = 64 << 10;
/// After a page that did not shrink enough, this many are stored without trying.
const SKIPPED_PAGES: usize = 7;
/// Text that LZ4 shrinks to this many percent is repetitive, and LZ4 is quick on it.
const REPETITIVE_PERCENT: usize = 35;
/// Text is shrunk to this many percent if it can be, even where LZ4 would not manage that.
const MAX_TARGET_PERCENT: usize = 80;
/// A smaller column is not worth saving time on.
const MIN_SPARED_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Numbers,
    Text,
}

impl Content {
    /// The most that a page may keep of its size and still repay the work.
    fn worthwhile_percent(self) -> usize {
        match self {
            Self::Numbers => 70,
            Self::Text => 88,
        }
    }
}

#[derive(Default)]
pub struct Compressor {
    output: Vec<u8>,
    entropy_coder: Option<Zstd<'static>>,
    matching_coder: Option<Zstd<'static>>,
}

/// What has been learnt about one column.
pub struct Policy {
    content: Content,
    /// The codec that looks for repeats.
    matching: Codec,
    /// Parquet has one codec for a column, so the first compressed page settles it.
    codec: Option<Codec>,
    /// `None` while pages are compressing well.
    pages_to_skip: Option<usize>,
    /// Pages are stored as they are while the column stays under this share of its size.
    target_percent: usize,
    column_bytes: usize,
    seen_bytes: usize,
    saved_bytes: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Codec {
    Lz4,
    /// In place of LZ4 for other programs, not all of which read that.
    Zstd,
    /// Zstandard that hardly looks for matches and leaves the work to its Huffman stage. On prose and
    /// on digits that is as small as LZ4 or smaller, and several times as quick to write.
    Entropy,
}

impl Policy {
    pub fn new(content: Content, column_bytes: usize, purpose: Purpose) -> Self {
        let (pages_to_skip, matching) = (Some(0), if purpose == Purpose::Export { Codec::Zstd } else { Codec::Lz4 });
        Self {
            content,
            matching,
            codec: None,
            pages_to_skip,
            target_percent: 0,
            column_bytes,
            seen_bytes: 0,
            saved_bytes: 0,
        }
    }

    pub fn parquet_codec(&self) -> Compression {
        match self.codec {
            None => Compression::UNCOMPRESSED,
            Some(Codec::Lz4) => Compression::LZ4_RAW,
            Some(Codec::Zstd | Codec::Entropy) => Compression::ZSTD(Default::default()),
        }
    }
}

impl Compressor {
    /// A dictionary page has no flag to say that it is stored as it is.
    pub fn compress_dictionary(&mut self, policy: &mut Policy, page: &[u8]) -> io::Result<&[u8]> {
        self.run(*policy.codec.insert(policy.matching), page)
    }

    /// The compressed page, or `None` if it should be stored as it is.
    pub fn compress(&mut self, policy: &mut Policy, page: &[u8]) -> io::Result<Option<&[u8]>> {
        policy.seen_bytes += page.len();
        let is_on_target = (policy.seen_bytes - policy.saved_bytes) * 100 <= policy.seen_bytes * policy.target_percent;
        if page.len() < MIN_BYTES || is_on_target {
            return Ok(None);
        }
        let codec = match &mut policy.pages_to_skip {
            None => policy.codec,
            Some(0) => self.try_sample(policy, page)?,
            Some(pages) => {
                *pages -= 1;
                return Ok(None);
            }
        };
        policy.pages_to_skip = Some(SKIPPED_PAGES);
        let Some(codec) = codec else { return Ok(None) };
        let compressed = self.run(codec, page)?;
        if compressed.len() * 100 > page.len() * policy.content.worthwhile_percent() {
            return Ok(None);
        }
        (policy.codec, policy.pages_to_skip) = (Some(codec), None);
        policy.saved_bytes += page.len() - compressed.len();
        Ok(Some(compressed))
    }

    fn try_sample(&mut self, policy: &mut Policy, page: &[u8]) -> io::Result<Option<Codec>> {
        let len = match policy.content {
            Content::Numbers => NUMBER_SAMPLE_BYTES,
            Content::Text => (policy.column_bytes / 16).clamp(NUMBER_SAMPLE_BYTES, TEXT_SAMPLE_BYTES),
        };
        let sample = &page[page.len().saturating_sub(len)..];
        let mut percent = |codec| self.run(codec, sample).map(|output| output.len() * 100 / sample.len());
        let mut codec = policy.codec.unwrap_or(policy.matching);
        let mut kept = percent(codec)?;
        if policy.content == Content::Text && policy.codec.is_none() && kept > REPETITIVE_PERCENT {
            let entropy = percent(Codec::Entropy)?;
            // LZ4 leaves about half as much again as zstd does.
            if entropy <= if codec == Codec::Lz4 { kept } else { kept * 3 / 2 } {
                if codec == Codec::Lz4 && policy.column_bytes >= MIN_SPARED_BYTES {
                    policy.target_percent = (kept + kept / 8).min(MAX_TARGET_PERCENT);
                }
                (codec, kept) = (Codec::Entropy, entropy);
            }
        }
        Ok((kept <= policy.content.worthwhile_percent()).then_some(codec))
    }

    fn run(&mut self, codec: Codec, input: &[u8]) -> io::Result<&[u8]> {
        let bound = zstd_safe::compress_bound(input.len()) + 64;
        if self.output.len() < bound {
            self.output.resize(bound, 0);
        }
        let len = match codec {
            Codec::Lz4 => lz4::block::compress_to_buffer(input, None, false, &mut self.output)?,
            Codec::Zstd | Codec::Entropy => {
                let coder = match if codec == Codec::Zstd { &mut self.matching_coder } else { &mut self.entropy_coder }
                {
                    Some(coder) => coder,
                    empty => empty.insert(zstd_coder(codec)?),
                };
                coder.compress_to_buffer(input, &mut self.output[..])?
            }
        };
        Ok(&self.output[..len])
    }
}

fn zstd_coder(codec: Codec) -> io::Result<Zstd<'static>> {
    let mut coder = Zstd::new(1)?;
    if codec == Codec::Entropy {
        coder.set_parameter(CParameter::HashLog(6))?;
        coder.set_parameter(CParameter::MinMatch(7))?;
    }
    Ok(coder)
}
