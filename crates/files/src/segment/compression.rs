//! Decides from samples whether a column's pages are worth compressing, and with what.

use parquet::basic::Compression;
use std::io;
use zstd::bulk::Compressor as Zstd;
use zstd::zstd_safe::{self, CParameter};

const MIN_BYTES: usize = 128;
const NUMBER_SAMPLE_BYTES: usize = 2 << 10;
const TEXT_SAMPLE_BYTES: usize = 16 << 10;
/// After a page that did not shrink enough, this many are stored without trying.
const SKIPPED_PAGES: usize = 7;
/// Text that LZ4 shrinks to this many percent is repetitive, and LZ4 is quick on it.
const REPETITIVE_PERCENT: usize = 35;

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
}

/// What has been learnt about one column.
pub struct Policy {
    content: Content,
    /// Parquet has one codec for a column, so the first compressed page settles it.
    codec: Option<Codec>,
    /// `None` while pages are compressing well.
    pages_to_skip: Option<usize>,
}

#[derive(Clone, Copy)]
enum Codec {
    Lz4,
    /// Zstandard that hardly looks for matches and leaves the work to its Huffman stage. On prose and
    /// on digits that is as small as LZ4 or smaller, and several times as quick to write.
    Entropy,
}

impl Policy {
    pub fn new(content: Content) -> Self {
        Self { content, codec: None, pages_to_skip: Some(0) }
    }

    pub fn parquet_codec(&self) -> Compression {
        match self.codec {
            None => Compression::UNCOMPRESSED,
            Some(Codec::Lz4) => Compression::LZ4_RAW,
            Some(Codec::Entropy) => Compression::ZSTD(Default::default()),
        }
    }
}

impl Compressor {
    /// A dictionary page has no flag to say that it is stored as it is.
    pub fn compress_dictionary(&mut self, policy: &mut Policy, page: &[u8]) -> io::Result<&[u8]> {
        self.run(*policy.codec.insert(Codec::Lz4), page)
    }

    /// The compressed page, or `None` if it should be stored as it is.
    pub fn compress(&mut self, policy: &mut Policy, page: &[u8]) -> io::Result<Option<&[u8]>> {
        if page.len() < MIN_BYTES {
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
        Ok(Some(compressed))
    }

    fn try_sample(&mut self, policy: &Policy, page: &[u8]) -> io::Result<Option<Codec>> {
        let is_text = policy.content == Content::Text;
        let len = if is_text { TEXT_SAMPLE_BYTES.min(page.len() / 4).max(MIN_BYTES) } else { NUMBER_SAMPLE_BYTES };
        let sample = &page[page.len().saturating_sub(len)..];
        let mut percent = |codec| self.run(codec, sample).map(|output| output.len() * 100 / sample.len());
        let mut codec = policy.codec.unwrap_or(Codec::Lz4);
        let mut kept = percent(codec)?;
        if is_text && policy.codec.is_none() && kept > REPETITIVE_PERCENT {
            // LZ4 does better on a whole page than on a sample, so a near tie goes to it only if it is ahead.
            let entropy = percent(Codec::Entropy)?;
            if entropy <= kept {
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
            Codec::Entropy => {
                let coder = match &mut self.entropy_coder {
                    Some(coder) => coder,
                    empty => empty.insert(entropy_coder()?),
                };
                coder.compress_to_buffer(input, &mut self.output[..])?
            }
        };
        Ok(&self.output[..len])
    }
}

fn entropy_coder() -> io::Result<Zstd<'static>> {
    let mut coder = Zstd::new(1)?;
    coder.set_parameter(CParameter::HashLog(6))?;
    coder.set_parameter(CParameter::MinMatch(7))?;
    Ok(coder)
}
