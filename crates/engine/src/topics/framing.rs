//! Cutting an input into pieces of whole messages, as soon as they come.

use arrow::array::{ArrayRef, AsArray, BinaryViewArray, RecordBatch};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};
use weir_formats::Source;
use weir_store::Messages;
use weir_types::topic::{MAX_MESSAGE_BYTES, MessageField};
use weir_types::{Result, bail, error};

/// So much at once shows a fast producer, whose next bytes are worth a short wait.
const BURST_BYTES: usize = 16 << 10;
const LINGER: Duration = Duration::from_millis(10);
const FIRST_READ_BYTES: usize = 64 << 10;

pub struct Pieces {
    input: Box<dyn Read + Send>,
    /// `None` makes the whole input one piece.
    delimiter: Option<u8>,
    piece_bytes: usize,
    /// Its first `filled` bytes are input that no piece has yet.
    buffer: Vec<u8>,
    filled: usize,
    has_ended: bool,
}

impl Pieces {
    pub fn new(source: Source, delimiter: Option<u8>, piece_bytes: usize) -> Result<Self> {
        let input = match source {
            Source::Path(path) => Box::new(File::open(path)?),
            Source::File { file, .. } => Box::new(file),
            Source::Stream(stream) => stream,
        };
        Ok(Self { input, delimiter, piece_bytes, buffer: Vec::new(), filled: 0, has_ended: false })
    }

    /// Each piece but the last ends with the delimiter. `check` may end a wait for input.
    pub fn next(&mut self, check: impl Fn() -> Result<()>) -> Result<Option<Bytes>> {
        let (mut whole, mut first_came) = (0, None);
        while !self.has_ended {
            check()?;
            let start = self.filled;
            let is_idle = !self.read()?;
            let fresh = &self.buffer[start..self.filled];
            whole = self.delimiter.and_then(|end| memchr::memrchr(end, fresh)).map_or(whole, |at| start + at + 1);
            if whole > 0 {
                let lingered = first_came.get_or_insert_with(Instant::now).elapsed() >= LINGER;
                if is_idle || lingered || !(BURST_BYTES..self.piece_bytes).contains(&self.filled) {
                    return Ok(Some(self.cut(whole)));
                }
            } else if self.filled > MAX_MESSAGE_BYTES {
                bail!(BadRequest, "a message is larger than the limit of {} MiB", MAX_MESSAGE_BYTES >> 20);
            } else if self.has_ended && self.delimiter.is_none() {
                return Ok(Some(self.cut(self.filled)));
            }
        }
        Ok((self.filled > 0).then(|| self.cut(self.filled)))
    }

    /// Whether the input had anything to say.
    fn read(&mut self) -> Result<bool> {
        if self.filled == self.buffer.len() {
            let larger = if self.filled == 0 { FIRST_READ_BYTES } else { 2 * self.filled };
            let is_fast = (1..self.piece_bytes).contains(&self.filled);
            self.buffer.resize(if is_fast { self.piece_bytes } else { larger }, 0);
        }
        let end = self.buffer.len().min(self.filled + self.piece_bytes);
        match self.input.read(&mut self.buffer[self.filled..end]) {
            Ok(length) => (self.filled, self.has_ended) = (self.filled + length, length == 0),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => return Ok(false),
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }

    /// A piece that fills much of the buffer takes it along, and a smaller one is copied out.
    fn cut(&mut self, length: usize) -> Bytes {
        let rest = length..self.filled;
        self.filled -= length;
        if length < self.buffer.len() / 2 {
            let piece = Bytes::copy_from_slice(&self.buffer[..length]);
            self.buffer.copy_within(rest, 0);
            return piece;
        }
        let rest = self.buffer[rest].to_vec();
        Bytes::from(std::mem::replace(&mut self.buffer, rest)).slice(..length)
    }
}

/// The messages of a piece, as far as the first that cannot be decoded, and what is wrong with that one.
pub fn messages(piece: Bytes, delimiter: Option<u8>, is_base64: bool) -> Result<(Messages, Result<()>)> {
    if delimiter == Some(b'\n') && !is_base64 {
        return Ok((Messages::from_lines(piece)?, Ok(())));
    }
    let unterminated = delimiter.and_then(|end| piece.strip_suffix(&[end])).unwrap_or(&piece);
    let bodies =
        unterminated.split(|byte| Some(*byte) == delimiter).filter(|_| delimiter.is_none() || !piece.is_empty());
    if !is_base64 {
        return Ok((Messages::from_bodies(bodies)?, Ok(())));
    }
    let mut decoding = Ok(());
    let decoded = bodies.map_while(|text| {
        // `base64` wraps its lines, and `echo` ends them.
        let text: Vec<u8> = text.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
        BASE64_STANDARD.decode(text).map_err(|cause| decoding = Err(error!(BadRequest, "not base64: {cause}"))).ok()
    });
    Ok((Messages::from_bodies(decoded)?, decoding))
}

/// The columns of messages, with `_data` as base64.
pub fn with_base64_bodies(rows: &RecordBatch) -> Result<RecordBatch> {
    let mut columns = rows.columns().to_vec();
    if let Ok(at) = rows.schema().index_of(&MessageField::Data.column().name) {
        let texts = columns[at].as_binary_view().bytes_iter().map(|body| BASE64_STANDARD.encode(body));
        columns[at] = Arc::new(BinaryViewArray::from_iter_values(texts)) as ArrayRef;
    }
    Ok(RecordBatch::try_new(rows.schema(), columns)?)
}
