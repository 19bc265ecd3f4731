//! The commands about topics and transfers.

use crate::protocol::{InputName, Output};
use serde::{Deserialize, Serialize};
use std::time::Duration;
pub use weir_engine::topics::{
    ConsumerDescription, FileCursor, ReadEnd, Seek, TopicDescription, TopicRead, TopicWrite,
};
pub use weir_engine::{TransferDescription, TransferState};
use weir_types::topic::{MessageField, TopicChange};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum TopicCommand {
    Create { path: String, changes: Vec<TopicChange> },
    Alter { path: String, changes: Vec<TopicChange> },
    Drop { path: String },
    Seek { path: String, consumer: String, partition: Option<u32>, to: Seek },
    Write { options: TopicWrite, input: InputName },
    GetCursor { path: String, producer: String },
    Read { options: TopicRead, layout: Layout, is_base64: bool, output: Output },
    DropTransfer { path: String },
    WaitForTransfer { path: String, timeout: Option<Duration> },
}

/// How messages are written out.
#[derive(Serialize, Deserialize)]
pub enum Layout {
    /// Each body, and a line break.
    Lines,
    Concatenated,
    /// These fields under these names, in the output's format.
    Rows(Vec<(String, MessageField)>),
}

/// What a reader hears besides messages.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum ReadNotice {
    /// The consumer's offset before this read moves it.
    Started { partition: u32, offset: u64 },
    /// Retention took these before they were read.
    Expired { partition: u32, messages: u64 },
}
