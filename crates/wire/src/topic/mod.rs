//! The frames of topic streams that carry messages or their acks, read and written in place.
//!
//! Generated types allocate several times for each message, which costs more than storing it does.

mod fields;

use crate::proto::topic::TransactionIdentity;
use crate::proto::topic::stream_write_message::write_response::WriteStatistics;
use bytes::{Buf, BufMut, Bytes};
use fields::{Field, Fields, Out, malformed, text};
use prost::encoding::{DecodeContext, WireType};
use prost::{DecodeError, Message};
use weir_types::topic::Codec;
use weir_types::{Result, bail};

const LARGE: usize = 4;
const SMALL: usize = 1;

/// Any message, left encoded.
#[derive(Debug, Clone, Default)]
pub struct Frame(pub Bytes);

impl Frame {
    pub fn of(message: &impl Message) -> Self {
        Self(message.encode_to_vec().into())
    }

    pub fn read<T: Message + Default>(&self) -> Result<T> {
        T::decode(self.0.clone()).map_err(|_| malformed())
    }

    fn part(&self, tag: u64) -> Result<Option<&[u8]>> {
        Fields(&self.0).each(tag).last().transpose()
    }

    /// A server's frame, without its status.
    fn reply(tag: u8, capacity: usize, fill: impl FnOnce(&mut Out)) -> Self {
        let mut out = Out(Vec::with_capacity(capacity));
        out.nested::<LARGE>(tag, fill);
        Self(out.0.into())
    }
}

impl Message for Frame {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        buffer.put_slice(&self.0);
    }

    fn merge(&mut self, mut buffer: impl Buf) -> Result<(), DecodeError> {
        self.0 = buffer.copy_to_bytes(buffer.remaining());
        Ok(())
    }

    fn merge_field(
        &mut self,
        tag: u32,
        kind: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        prost::encoding::skip_field(kind, tag, buffer, context)
    }

    fn encoded_len(&self) -> usize {
        self.0.len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

pub fn codec_from_wire(number: i32) -> Result<Codec> {
    Ok(match (number, u16::try_from(number)) {
        (1, _) => Codec::Raw,
        (2, _) => Codec::Gzip,
        (3, _) => Codec::Lzop,
        (4, _) => Codec::Zstd,
        (_, Ok(custom)) if Codec::CUSTOM.contains(&custom) => Codec::Custom(custom),
        _ => bail!(BadRequest, "there is no codec {number}; use 1 to 4, or 10000 to 19999 for one of your own"),
    })
}

pub fn codec_to_wire(codec: Codec) -> i32 {
    match codec {
        Codec::Raw => 1,
        Codec::Gzip => 2,
        Codec::Lzop => 3,
        Codec::Zstd => 4,
        Codec::Custom(number) => number.into(),
    }
}

pub struct WriteRequest<'a> {
    pub codec: i32,
    pub transaction: Option<TransactionIdentity>,
    fields: Fields<'a>,
}

/// A message on its way to a topic.
#[derive(Debug, Default, PartialEq)]
pub struct Written<'a> {
    pub seq_no: i64,
    /// In microseconds.
    pub created_at: Option<i64>,
    pub data: &'a [u8],
    pub uncompressed_size: i64,
    pub metadata: Vec<(String, Vec<u8>)>,
    pub group: Option<&'a str>,
    pub partition: Option<i64>,
}

impl<'a> WriteRequest<'a> {
    /// `None` if the frame is some other request.
    pub fn in_frame(frame: &'a Frame) -> Result<Option<Self>> {
        let Some(fields) = frame.part(2)?.map(Fields) else { return Ok(None) };
        let mut request = Self { codec: 0, transaction: None, fields: fields.clone() };
        for field in fields {
            match field? {
                (2, Field::Number(codec)) => request.codec = codec as i32,
                (3, Field::Bytes(bytes)) => {
                    request.transaction = Some(Message::decode(bytes).map_err(|_| malformed())?)
                }
                _ => {}
            }
        }
        Ok(Some(request))
    }

    #[inline]
    pub fn try_for_each(&self, mut take: impl FnMut(Written<'a>) -> Result<()>) -> Result<()> {
        for field in self.fields.clone() {
            let (1, Field::Bytes(bytes)) = field? else { continue };
            let mut message = Written::default();
            for field in Fields(bytes) {
                match field? {
                    (1, Field::Number(seq_no)) => message.seq_no = seq_no as i64,
                    (2, Field::Bytes(time)) => message.created_at = Some(Fields(time).micros()?),
                    (3, Field::Bytes(data)) => message.data = data,
                    (4, Field::Number(size)) => message.uncompressed_size = size as i64,
                    (5, Field::Bytes(group)) => message.group = Some(text(group)?),
                    (6, Field::Number(partition)) => message.partition = Some(partition as i64),
                    (7, Field::Bytes(item)) => {
                        let part = |tag| Fields(item).each(tag).last().unwrap_or(Ok(&[]));
                        message.metadata.push((text(part(1)?)?.into(), part(2)?.into()));
                    }
                    (8, Field::Bytes(place)) => message.partition = Some(Fields(place).number(1)? as i64),
                    _ => {}
                }
            }
            take(message)?;
        }
        Ok(())
    }

    /// For a client: raw messages, numbered from `first_seq_no`.
    pub fn encode(first_seq_no: u64, created_at: i64, bodies: impl Iterator<Item = &'a [u8]>) -> Frame {
        let mut bodies = bodies.peekable();
        let mut out = Out(Vec::with_capacity(bodies.size_hint().0 * bodies.peek().map_or(0, |body| body.len() + 48)));
        out.nested::<LARGE>(2, |out| {
            for (seq_no, body) in (first_seq_no..).zip(bodies) {
                out.nested::<LARGE>(1, |out| {
                    out.number(1, seq_no);
                    out.timestamp(2, created_at);
                    out.bytes(3, body);
                    out.number(4, body.len() as u64);
                });
            }
            out.number(2, codec_to_wire(Codec::Raw) as u64);
        });
        Frame(out.0.into())
    }
}

/// The first `repeats` were written before. The others have offsets from `offset` on, or none yet in a transaction.
pub fn encode_acks(
    seq_nos: &[u64],
    repeats: usize,
    offset: Option<u64>,
    partition: u32,
    times: &WriteStatistics,
) -> Frame {
    const ALREADY_WRITTEN: u64 = 1;
    Frame::reply(4, seq_nos.len() * 16 + 128, |out| {
        for (index, &seq_no) in seq_nos.iter().enumerate() {
            out.nested::<SMALL>(1, |out| {
                out.number(1, seq_no);
                match (index.checked_sub(repeats), offset) {
                    (None, _) => out.nested::<SMALL>(3, |out| out.number(1, ALREADY_WRITTEN)),
                    (Some(index), Some(first)) => out.nested::<SMALL>(2, |out| out.number(1, first + index as u64)),
                    (Some(_), None) => out.nested::<SMALL>(4, |_| {}),
                }
            });
        }
        out.number(2, partition.into());
        out.bytes(3, &times.encode_to_vec());
    })
}

/// For a client: the number of the last message that a frame acknowledges, if it holds acks.
pub fn last_acknowledged(frame: &Frame) -> Result<Option<u64>> {
    let last = frame.part(4)?.and_then(|acks| Fields(acks).each(1).last());
    last.map(|ack| Fields(ack?).number(1)).transpose()
}

/// Builds a read response: partitions, which hold batches, which hold messages.
pub struct ReadResponse<'a>(&'a mut Out);

/// What the messages of a batch share.
pub struct BatchHeader<'a> {
    pub producer: &'a str,
    pub session_metadata: &'a [(&'a str, &'a str)],
    pub codec: Codec,
    /// In microseconds.
    pub written_at: i64,
}

/// A message on its way to a reader.
pub struct Delivered<'a> {
    pub offset: u64,
    pub seq_no: u64,
    pub created_at: i64,
    pub data: &'a [u8],
    pub uncompressed_size: u64,
    pub group: &'a str,
}

impl ReadResponse<'_> {
    /// `bytes` is what it takes of the client's room.
    pub fn encode(bytes: u64, fill: impl FnOnce(ReadResponse<'_>)) -> Frame {
        Frame::reply(4, bytes as usize + bytes as usize / 8, |out| {
            fill(ReadResponse(out));
            out.number(2, bytes);
        })
    }

    pub fn partition(&mut self, session: u64, fill: impl FnOnce(ReadResponse<'_>)) {
        self.0.nested::<LARGE>(1, |out| {
            out.number(1, session);
            fill(ReadResponse(out));
        });
    }

    pub fn batch(&mut self, header: &BatchHeader<'_>, fill: impl FnOnce(ReadResponse<'_>)) {
        self.0.nested::<LARGE>(2, |out| {
            fill(ReadResponse(out));
            out.bytes(2, header.producer.as_bytes());
            header.session_metadata.iter().for_each(|(key, value)| out.pair(3, key, value.as_bytes()));
            out.number(4, codec_to_wire(header.codec) as u64);
            out.timestamp(5, header.written_at);
        });
    }

    #[inline]
    pub fn message<'m>(&mut self, message: &Delivered<'_>, metadata: impl Iterator<Item = &'m (String, Vec<u8>)>) {
        self.0.nested::<LARGE>(1, |out| {
            out.number(1, message.offset);
            out.number(2, message.seq_no);
            out.timestamp(3, message.created_at);
            out.bytes(5, message.data);
            out.number(6, message.uncompressed_size);
            out.bytes(7, message.group.as_bytes());
            metadata.for_each(|(key, value)| out.pair(8, key, value));
        });
    }
}

/// For a client: gives `take` each message of a read response, with its partition session.
/// Returns what the response took of the client's room, or `None` if the frame is some other reply.
#[inline]
pub fn read_messages<'a>(frame: &'a Frame, mut take: impl FnMut(u64, Delivered<'a>)) -> Result<Option<u64>> {
    let Some(response) = frame.part(4)?.map(Fields) else { return Ok(None) };
    for partition in response.clone().each(1) {
        let partition = Fields(partition?);
        let session = partition.clone().number(1)?;
        for batch in partition.each(2) {
            for field in Fields(batch?) {
                let (1, Field::Bytes(bytes)) = field? else { continue };
                let mut message =
                    Delivered { offset: 0, seq_no: 0, created_at: 0, data: &[], uncompressed_size: 0, group: "" };
                for field in Fields(bytes) {
                    match field? {
                        (1, Field::Number(offset)) => message.offset = offset,
                        (2, Field::Number(seq_no)) => message.seq_no = seq_no,
                        (3, Field::Bytes(time)) => message.created_at = Fields(time).micros()?,
                        (5, Field::Bytes(data)) => message.data = data,
                        (6, Field::Number(size)) => message.uncompressed_size = size,
                        (7, Field::Bytes(group)) => message.group = text(group)?,
                        _ => {}
                    }
                }
                take(session, message);
            }
        }
    }
    response.number(2).map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::topic::stream_write_message::{FromClient, from_client::ClientMessage};

    #[test]
    fn a_write_request_reads_the_same_by_hand_and_by_generated_code() {
        let bodies = [&b""[..], b"oar", &[7; 300]];
        let frame = WriteRequest::encode(u64::MAX >> 2, -1_500_000, bodies.into_iter());
        let generated: FromClient = frame.read().unwrap();
        let Some(ClientMessage::WriteRequest(request)) = &generated.client_message else { panic!("{generated:?}") };
        assert_eq!(request.messages.iter().map(|message| &message.data[..]).collect::<Vec<_>>(), bodies);
        for frame in [frame, Frame::of(&generated)] {
            let mut seen = Vec::new();
            let request = WriteRequest::in_frame(&frame).unwrap().unwrap();
            let note = |own| {
                seen.push(own);
                Ok(())
            };
            request.try_for_each(note).unwrap();
            assert_eq!(
                (seen[1].seq_no, seen[1].created_at, seen[1].data),
                (i64::MAX / 2 + 1, Some(-1_500_000), bodies[1])
            );
        }
    }

    #[test]
    fn a_frame_that_is_cut_short_is_refused() {
        let Frame(whole) = WriteRequest::encode(1, 0, [&b"rope"[..]].into_iter());
        (1..whole.len()).for_each(|length| assert!(WriteRequest::in_frame(&Frame(whole.slice(..length))).is_err()));
    }
}
