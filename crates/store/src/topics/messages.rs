//! Messages in memory, and their stored form.
//!
//! Every body is followed by one `\n`, so lines are stored and given back without being copied one by one.
//! The stored form is `codec: u8 | header | end of each body: u32 | bodies`, compressed after its first byte.

use arrow::buffer::ScalarBuffer;
use bytes::Bytes;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::cell::RefCell;
use std::io::{Read, Write};
use std::ops::Range;
use std::sync::Arc;
use weir_types::topic::{Codec, MAX_MESSAGE_BYTES};
use weir_types::{Error, Result, bail, error};

const CODECS: [Codec; 3] = [Codec::Raw, Codec::Gzip, Codec::Zstd];
const ZSTD_LEVEL: i32 = 1;
/// What an attribute costs in memory besides its name and value.
const ATTRIBUTE_OVERHEAD_BYTES: usize = 64;

thread_local! {
    /// Making one costs far more than a short message does.
    static ZSTD_CONTEXT: RefCell<zstd::zstd_safe::DCtx<'static>> = RefCell::default();
}

/// A message's metadata. No two names are the same.
pub type Attributes = Vec<(String, Vec<u8>)>;

/// Messages of one producer, in order. Cheap to clone and to slice.
#[derive(Debug, Clone)]
pub struct Messages {
    data: Bytes,
    /// Where each body starts in `data`, and where one more would.
    starts: ScalarBuffer<u32>,
    create_time: Option<i64>,
    create_times: Option<ScalarBuffer<i64>>,
    seq_nos: Option<ScalarBuffer<u64>>,
    /// With the position of the first message's.
    attributes: Option<(Arc<[Attributes]>, usize)>,
}

#[derive(Serialize, Deserialize)]
struct Header<'a> {
    count: usize,
    create_time: Option<i64>,
    create_times: Option<Cow<'a, [i64]>>,
    seq_nos: Option<Cow<'a, [u64]>>,
    attributes: Option<Cow<'a, [Attributes]>>,
}

impl Default for Messages {
    fn default() -> Self {
        Self::plain(Bytes::new(), vec![0])
    }
}

impl Messages {
    fn plain(data: Bytes, starts: Vec<u32>) -> Self {
        Self { data, starts: starts.into(), create_time: None, create_times: None, seq_nos: None, attributes: None }
    }

    /// `data` has each body followed by `\n`, and `starts` where each begins and where one more would.
    pub fn from_parts(data: Bytes, starts: Vec<u32>) -> Result<Self> {
        if u32::try_from(data.len()).is_err() {
            bail!(BadRequest, "one write may hold at most 4 GB of messages; divide it");
        }
        let messages = Self::plain(data, starts);
        if messages.data.len() > MAX_MESSAGE_BYTES {
            messages.bodies().try_for_each(|body| check_size(body.len()))?;
        }
        Ok(messages)
    }

    /// One message for each line. Nothing is copied unless the last line lacks its `\n`.
    pub fn from_lines(mut lines: Bytes) -> Result<Self> {
        if lines.last().is_some_and(|&last| last != b'\n') {
            lines = [&lines[..], b"\n"].concat().into();
        }
        let starts = [0].into_iter().chain(memchr::memchr_iter(b'\n', &lines).map(|end| (end + 1) as u32)).collect();
        Self::from_parts(lines, starts)
    }

    pub fn from_bodies(bodies: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<Self> {
        let (mut data, mut starts) = (Vec::new(), vec![0]);
        for body in bodies {
            let body = body.as_ref();
            check_size(body.len())?;
            data.reserve(body.len() + 1);
            data.extend_from_slice(body);
            data.push(b'\n');
            starts.push(data.len() as u32);
        }
        Self::from_parts(data.into(), starts)
    }

    /// Adds to `output` what one body holds that its writer compressed, if that is at most `most_bytes`.
    pub fn inflate(codec: Codec, body: &[u8], most_bytes: usize, output: &mut Vec<u8>) -> Result<()> {
        let most = most_bytes as u64 + 1;
        let inflated = match codec {
            Codec::Gzip => flate2::bufread::MultiGzDecoder::new(body).take(most).read_to_end(output),
            Codec::Zstd => ZSTD_CONTEXT.with_borrow_mut(|context| {
                _ = context.reset(zstd::zstd_safe::ResetDirective::SessionOnly);
                zstd::Decoder::with_context(body, context).take(most).read_to_end(output)
            }),
            Codec::Raw | Codec::Lzop | Codec::Custom(_) => output.write(body),
        };
        let bytes = inflated.map_err(|cause| error!(BadRequest, "it is not valid {}: {cause}", codec.name()))?;
        if bytes > most_bytes {
            bail!(BadRequest, "it has more than the limit of {most_bytes} bytes, uncompressed");
        }
        Ok(())
    }

    /// Without a time of creation, a message has the time at which it was written.
    pub fn with_create_time(self, time: i64) -> Self {
        Self { create_time: Some(time), create_times: None, ..self }
    }

    pub fn with_create_times(self, times: Vec<i64>) -> Result<Self> {
        self.check_count(times.len())?;
        Ok(match times.iter().all_equal_value() {
            Ok(&time) => self.with_create_time(time),
            Err(_) => Self { create_times: Some(times.into()), ..self },
        })
    }

    pub fn with_attributes(self, attributes: Vec<Attributes>) -> Result<Self> {
        self.check_count(attributes.len())?;
        for (pairs, body) in attributes.iter().zip(self.bodies()).filter(|(pairs, _)| !pairs.is_empty()) {
            check_size(body.len() + pairs.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>())?;
            if let Some(name) = pairs.iter().map(|(name, _)| name).duplicates().next() {
                bail!(BadRequest, "a message has the attribute {name:?} twice");
            }
        }
        let has_any = attributes.iter().any(|pairs| !pairs.is_empty());
        Ok(Self { attributes: has_any.then(|| (attributes.into(), 0)), ..self })
    }

    /// These take the place of the numbers that an append would give.
    pub fn with_seq_nos(self, seq_nos: Vec<u64>) -> Result<Self> {
        self.check_count(seq_nos.len())?;
        if seq_nos.first() == Some(&0) || !seq_nos.is_sorted_by(|left, right| left < right) {
            bail!(BadRequest, "sequence numbers must be at least 1, and rise from each message to the next");
        }
        Ok(Self { seq_nos: Some(seq_nos.into()), ..self })
    }

    fn check_count(&self, count: usize) -> Result<()> {
        if count != self.len() {
            bail!(Internal, "{count} values were given for {} messages", self.len());
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn body(&self, index: usize) -> &[u8] {
        &self.data[self.starts[index] as usize..self.starts[index + 1] as usize - 1]
    }

    pub fn bodies(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.body(index))
    }

    pub fn attributes(&self, index: usize) -> &[(String, Vec<u8>)] {
        self.attributes.as_ref().map_or(&[], |(all, first)| &all[first + index])
    }

    /// Each body, followed by `\n`.
    pub fn lines(&self) -> Bytes {
        self.data.slice(self.starts[0] as usize..self.starts[self.len()] as usize)
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        Self {
            data: self.data.clone(),
            starts: self.starts.slice(range.start, range.len() + 1),
            create_time: self.create_time,
            create_times: self.create_times.as_ref().map(|times| times.slice(range.start, range.len())),
            seq_nos: self.seq_nos.as_ref().map(|seq_nos| seq_nos.slice(range.start, range.len())),
            attributes: self.attributes.as_ref().map(|(all, first)| (all.clone(), first + range.start)),
        }
    }

    /// The length of [`Self::lines`].
    pub(crate) fn bytes(&self) -> usize {
        (self.starts[self.len()] - self.starts[0]) as usize
    }

    /// That, and the memory of their attributes.
    pub(crate) fn plain_bytes(&self) -> usize {
        self.bytes()
            + self.attributes.as_ref().map_or(0, |_| (0..self.len()).map(|index| self.attribute_bytes(index)).sum())
    }

    fn attribute_bytes(&self, index: usize) -> usize {
        self.attributes(index).iter().map(|(name, value)| name.len() + value.len() + ATTRIBUTE_OVERHEAD_BYTES).sum()
    }

    /// The start of each body in [`Self::lines`], and its length.
    pub(crate) fn spans(&self) -> impl Iterator<Item = (u32, u32)> {
        self.starts.windows(2).map(|pair| (pair[0] - self.starts[0], pair[1] - pair[0] - 1))
    }

    pub(crate) fn create_time(&self, index: usize) -> Option<i64> {
        self.create_times.as_ref().map(|times| times[index]).or(self.create_time)
    }

    pub(crate) fn seq_nos(&self) -> Option<&[u64]> {
        self.seq_nos.as_deref()
    }

    /// How many messages, from the first on, take at most `bytes` with their attributes.
    pub(crate) fn fitting(&self, bytes: usize) -> usize {
        if self.attributes.is_none() {
            return self.starts[1..].partition_point(|end| (end - self.starts[0]) as usize <= bytes);
        }
        let totals = (0..self.len()).scan(0, |total, index| {
            *total += self.body(index).len() + 1 + self.attribute_bytes(index);
            Some(*total)
        });
        totals.take_while(|&total| total <= bytes).count()
    }

    /// Runs of at most `bytes`, or else of one message.
    pub(crate) fn chunks(&self, bytes: usize) -> impl Iterator<Item = Self> {
        let mut done = 0;
        std::iter::from_fn(move || {
            let rest = (done < self.len()).then(|| self.slice(done..self.len()))?;
            let count = rest.fitting(bytes).max(1);
            done += count;
            Some(rest.slice(0..count))
        })
    }

    /// The stored form, in two parts.
    pub(crate) fn encode(&self, codec: Codec) -> Result<[Bytes; 2]> {
        let header = Header {
            count: self.len(),
            create_time: self.create_time,
            create_times: self.create_times.as_deref().map(Cow::from),
            seq_nos: self.seq_nos.as_deref().map(Cow::from),
            attributes: self.attributes.as_ref().map(|(all, first)| all[*first..][..self.len()].into()),
        };
        let tag = vec![CODECS.iter().position(|&known| known == codec).unwrap_or(0) as u8];
        let mut head = postcard::to_extend(&header, tag.clone()).map_err(Error::internal)?;
        head.extend(self.starts[1..].iter().flat_map(|end| (end - self.starts[0]).to_le_bytes()));
        let fill = |output: &mut dyn Write| output.write_all(&head[1..]).and_then(|()| output.write_all(&self.lines()));
        let compressed = match codec {
            Codec::Raw | Codec::Lzop | Codec::Custom(_) => return Ok([head.into(), self.lines()]),
            Codec::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(tag, flate2::Compression::new(2));
                fill(&mut encoder).and_then(|()| encoder.finish())
            }
            Codec::Zstd => {
                let mut encoder = zstd::Encoder::new(tag, ZSTD_LEVEL)?;
                encoder.set_pledged_src_size(Some((head.len() - 1 + self.bytes()) as u64))?;
                fill(&mut encoder).and_then(|()| encoder.finish())
            }
        };
        Ok([compressed?.into(), Bytes::new()])
    }

    pub(crate) fn decode(stored: &Bytes) -> Option<Self> {
        let (&tag, rest) = stored.split_first()?;
        let mut inflated = Vec::new();
        let plain = match CODECS.get(usize::from(tag))? {
            Codec::Raw | Codec::Lzop | Codec::Custom(_) => stored.slice(1..),
            Codec::Gzip => {
                flate2::bufread::GzDecoder::new(rest).read_to_end(&mut inflated).ok().map(|_| inflated)?.into()
            }
            Codec::Zstd => {
                let len = zstd::zstd_safe::get_frame_content_size(rest).ok()??;
                zstd::bulk::decompress(rest, usize::try_from(len).ok()?).ok()?.into()
            }
        };
        let (header, rest) = postcard::take_from_bytes::<Header>(&plain).ok()?;
        let (ends, data) = rest.split_at_checked(header.count.checked_mul(size_of::<u32>())?)?;
        let starts = [0].into_iter().chain(ends.as_chunks().0.iter().map(|end| u32::from_le_bytes(*end))).collect_vec();
        (starts[header.count] as usize == data.len()).then(|| Self {
            create_time: header.create_time,
            create_times: header.create_times.map(|times| times.into_owned().into()),
            seq_nos: header.seq_nos.map(|seq_nos| seq_nos.into_owned().into()),
            attributes: header.attributes.map(|all| (all.into_owned().into(), 0)),
            ..Self::plain(plain.slice(plain.len() - data.len()..), starts)
        })
    }
}

fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_MESSAGE_BYTES {
        bail!(BadRequest, "a message has {bytes} bytes, and the limit is {} MB", MAX_MESSAGE_BYTES >> 20);
    }
    Ok(())
}
