//! A command's inputs: opened here if the client could hand them over, and else streamed by it.

use super::link::Link;
use crate::local::{Opened, PipeEnd, TrustedHandle};
use crate::protocol::{InputName, Reply, Upload};
use bytes::{Buf, Bytes};
use std::io::{self, Read, Seek};
use std::sync::Arc;
use std::time::Duration;
use weir_engine::Session;
use weir_formats::{Input, Source};
use weir_types::{Result, error};

const PATIENCE: Duration = Duration::from_millis(20);

/// Opens each input only when its turn comes.
pub fn open(names: Vec<InputName>, link: &Arc<Link>) -> impl Iterator<Item = Result<Input>> + Send {
    names.into_iter().enumerate().map(|(index, name)| open_one(vec![index], name, link))
}

/// As [`open`], but a URL stands for its objects, which are all found before any is read.
pub fn open_with_buckets<'a>(
    session: &Session<'_>,
    names: Vec<InputName>,
    link: &'a Arc<Link>,
) -> Result<impl Iterator<Item = Result<Input>> + Send + use<'a>> {
    // A remote client is asked for all its files at once, since a round trip for each would outweigh small ones.
    let own = names.iter().enumerate().filter(|(_, input)| !weir_engine::is_url(&input.name));
    let mut unasked: Vec<_> = own.map(|(index, _)| index).collect();
    let inputs_of = |(index, input): (usize, InputName)| -> Result<Box<dyn Iterator<Item = _> + Send>> {
        Ok(match weir_engine::is_url(&input.name) {
            true => Box::new(session.bucket_inputs(&input.name)?.map(Ok)),
            false => {
                let asks = if link.is_local { vec![index] } else { std::mem::take(&mut unasked) };
                Box::new(std::iter::once_with(move || open_one(asks, input, link)))
            }
        })
    };
    Ok(names.into_iter().enumerate().map(inputs_of).collect::<Result<Vec<_>>>()?.into_iter().flatten())
}

/// `asks` are the inputs that the client is asked for, if this one has to be streamed.
fn open_one(asks: Vec<usize>, InputName { name, handle }: InputName, link: &Arc<Link>) -> Result<Input> {
    let handle = link.trusted(handle);
    let source = match handle.as_ref().and_then(TrustedHandle::open_for_reading) {
        Some(Opened::Pipe(pipe)) => Source::Stream(Box::new(Handed { pipe, link: link.clone() })),
        Some(Opened::File(mut file)) => match (file.stream_position()?, handle) {
            // By path, a reader that must come back to 10,000 files need not keep them all open.
            (0, Some(handle)) => Source::Path(handle.into_path()),
            (offset, _) => Source::File { file, offset },
        },
        None => Source::Stream(Box::new(Uploaded { link: link.clone(), asks, piece: Bytes::new(), ended: false })),
    };
    Ok(Input { name, source })
}

/// Ctrl+C ends a pipe's producer as well as the client, so the end of input counts only if the client is still there.
struct Handed {
    pipe: PipeEnd,
    link: Arc<Link>,
}

impl Read for Handed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.pipe.read(buffer)?;
        if length == 0 {
            self.link.confirm()?;
        }
        Ok(length)
    }
}

struct Uploaded {
    link: Arc<Link>,
    asks: Vec<usize>,
    piece: Bytes,
    ended: bool,
}

impl Read for Uploaded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.asks.drain(..).try_for_each(|index| self.link.send(Reply::SendInput(index)))?;
        while self.piece.is_empty() && !self.ended {
            match self.link.receive(PATIENCE)?.ok_or(io::ErrorKind::WouldBlock)? {
                Upload::Input(piece) => self.piece = piece,
                Upload::InputEnd(ending) => self.ended = ending.map(|()| true)?,
                _ => return Err(error!(BadRequest, "the client broke off an input").into()),
            }
        }
        (&mut self.piece).reader().read(buffer)
    }
}
