//! An input's bytes, decompressed and in UTF-8. Each layer is chosen by the first bytes below it.
//!
//! Every reader here lets `WouldBlock` through and carries on where it was.

use super::spool::FileRange;
use super::{Progress, Source};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::atomic::Ordering::Relaxed;
use weir_types::{Result, bail, error};

pub(super) type Reader<'a> = Box<dyn Read + Send + 'a>;

const BUFFER_BYTES: usize = 128 << 10;
const GZIP: &[u8] = b"\x1F\x8B";
const ZSTD: &[u8] = b"\x28\xB5\x2F\xFD";
/// The frame that `pzstd` puts first.
const ZSTD_SKIPPABLE: &[u8] = b"\x50\x2A\x4D\x18";
const PARQUET: &[u8] = b"PAR1\x15";
const OTHER_ARCHIVES: [(&[u8], &str); 4] = [
    (b"PK\x03\x04", "a zip archive or a spreadsheet; unpack it or save it as CSV"),
    (b"\xFD7zXZ", "compressed with xz; pipe it through `xz -dc`"),
    (b"BZh91AY&SY", "compressed with bzip2; pipe it through `bzip2 -dc`"),
    (b"\x04\x22\x4D\x18", "compressed with lz4; pipe it through `lz4 -dc`"),
];

const COMPRESSED: [&[u8]; 3] = [GZIP, ZSTD, ZSTD_SKIPPABLE];
const TEXT_STARTS: [&[u8]; 4] = [b"\xEF\xBB\xBF", b"\xFF\xFE", b"\xFE\xFF", PARQUET];

fn archive_signatures() -> impl Iterator<Item = &'static [u8]> {
    COMPRESSED.into_iter().chain(OTHER_ARCHIVES.map(|(magic, _)| magic))
}

/// Whether a reader would take a file that starts so for one of another kind, or drop a byte order mark from it.
pub(crate) fn starts_like_a_signature(bytes: &[u8]) -> bool {
    archive_signatures().chain(TEXT_STARTS).any(|signature| bytes.starts_with(signature))
}

pub(super) enum Opened {
    File(FileRange),
    Stream(Reader<'static>),
}

impl Opened {
    pub fn new(source: Source) -> Result<Self> {
        let (file, offset) = match source {
            Source::Path(path) => (File::open(path)?, 0),
            Source::File { file, offset } => (file, offset),
            Source::Stream(stream) => return Ok(Self::Stream(stream)),
        };
        let metadata = file.metadata()?;
        // Files of the /proc kind have content but no length.
        Ok(if metadata.is_file() && metadata.len() > 0 {
            Self::File(FileRange::new(file.into(), offset..metadata.len().max(offset)))
        } else {
            Self::Stream(Box::new(file))
        })
    }

    /// The file, if it can be read in place.
    pub fn plain_file(&self) -> Option<&FileRange> {
        let Self::File(file) = self else { return None };
        let mut head = Vec::new();
        file.clone().take(4).read_to_end(&mut head).ok()?;
        (!COMPRESSED.iter().any(|magic| head.starts_with(magic))).then_some(file)
    }

    pub fn into_reader(self) -> Reader<'static> {
        match self {
            Self::File(file) => Box::new(file),
            Self::Stream(stream) => stream,
        }
    }

    pub fn decompressed(self, progress: &Progress) -> Reader<'_> {
        let inner = self.into_reader();
        sniff(Box::new(Counted { inner, progress }), archive_signatures().collect(), |magic, inner| {
            let buffered = |inner| BufReader::with_capacity(BUFFER_BYTES, inner);
            Ok(match magic {
                Some(GZIP) => Box::new(Named("gzip", flate2::bufread::MultiGzDecoder::new(buffered(inner)))),
                Some(ZSTD | ZSTD_SKIPPABLE) => Box::new(Named("zstd", zstd::Decoder::with_buffer(buffered(inner))?)),
                _ => match OTHER_ARCHIVES.iter().find(|(own, _)| Some(*own) == magic) {
                    Some((_, what)) => bail!(BadRequest, "the input is {what}"),
                    None => inner,
                },
            })
        })
    }
}

/// Text as UTF-8 with no byte order mark. A mark outranks the `named` encoding.
pub(super) fn as_utf8<'a>(inner: Reader<'a>, named: Option<&'static Encoding>) -> Reader<'a> {
    sniff(inner, TEXT_STARTS.into(), move |magic, mut inner| {
        if magic == Some(PARQUET) {
            bail!(BadRequest, "the input is a Parquet file; use `import file parquet`");
        }
        let marked = magic.and_then(Encoding::for_bom);
        inner.read_exact(&mut [0; 3][..marked.map_or(0, |(_, mark_bytes)| mark_bytes)])?;
        Ok(match marked.map(|(encoding, _)| encoding).or(named).filter(|&encoding| encoding != UTF_8) {
            None => inner,
            Some(encoding) => Box::new(Transcoded {
                inner: BufReader::with_capacity(BUFFER_BYTES, inner),
                decoder: encoding.new_decoder_without_bom_handling(),
                ready: Cursor::default(),
                state: DecoderResult::OutputFull,
            }),
        })
    })
}

type Choose<'a> = Box<dyn FnOnce(Option<&'static [u8]>, Reader<'a>) -> Result<Reader<'a>> + Send + 'a>;

/// A reader that looks at no more of its input than it needs to tell which magic starts it, if any.
struct Sniffer<'a> {
    inner: Reader<'a>,
    head: Vec<u8>,
    magics: Vec<&'static [u8]>,
    choose: Option<Choose<'a>>,
}

fn sniff<'a>(
    inner: Reader<'a>,
    magics: Vec<&'static [u8]>,
    choose: impl FnOnce(Option<&'static [u8]>, Reader<'a>) -> Result<Reader<'a>> + Send + 'a,
) -> Reader<'a> {
    Box::new(Sniffer { inner, head: Vec::new(), magics, choose: Some(Box::new(choose)) })
}

impl Read for Sniffer<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.choose.is_some() {
            let mut bytes = [0; 16];
            let count = self.inner.read(&mut bytes)?;
            self.head.extend_from_slice(&bytes[..count]);
            let is_undecided =
                self.magics.iter().any(|magic| magic.len() > self.head.len() && magic.starts_with(&self.head));
            if let Some(choose) = self.choose.take_if(|_| count == 0 || !is_undecided) {
                let magic = self.magics.iter().copied().find(|magic| self.head.starts_with(magic));
                let rest = std::mem::replace(&mut self.inner, Box::new(io::empty()));
                self.inner = choose(magic, Box::new(Cursor::new(std::mem::take(&mut self.head)).chain(rest)))?;
            }
        }
        self.inner.read(out)
    }
}

struct Counted<'a> {
    inner: Reader<'static>,
    progress: &'a Progress,
}

impl Read for Counted<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.inner.read(out).inspect(|&count| _ = self.progress.bytes.fetch_add(count as u64, Relaxed))
    }
}

/// Says which compression a decompressor's errors are about.
struct Named<R>(&'static str, R);

impl<R: Read> Read for Named<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        use io::ErrorKind::*;
        self.1.read(out).map_err(|error| match error.kind() {
            _ if error.get_ref().is_some_and(|inner| inner.is::<weir_types::Error>()) => error,
            UnexpectedEof => error!(BadRequest, "the {} data is cut off", self.0).into(),
            InvalidInput | InvalidData | Other => error!(BadRequest, "the {} data is damaged: {error}", self.0).into(),
            _ => error,
        })
    }
}

/// Unlike the library's own reader, this fails on bytes that are not in the encoding instead of replacing them.
struct Transcoded<'a> {
    inner: BufReader<Reader<'a>>,
    decoder: Decoder,
    ready: Cursor<Vec<u8>>,
    /// `InputEmpty` once the input has ended.
    state: DecoderResult,
}

impl Read for Transcoded<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty() && self.state != DecoderResult::InputEmpty {
            if self.state != DecoderResult::OutputFull {
                return Err(error!(
                    BadRequest,
                    "the text is not valid {}; check --encoding",
                    self.decoder.encoding().name()
                )
                .into());
            }
            let source = self.inner.fill_buf()?;
            let mut text = vec![0; 3 * source.len() + 16];
            let (state, read, written) =
                self.decoder.decode_to_utf8_without_replacement(source, &mut text, source.is_empty());
            if source.is_empty() || state != DecoderResult::InputEmpty {
                self.state = state;
            }
            self.inner.consume(read);
            text.truncate(written);
            self.ready = Cursor::new(text);
        }
        self.ready.read(out)
    }
}
