//! Topics, their consumers and producers, and the catalog entries of transfers.
//!
//! A partition is a chain of blocks of messages. A block is either held by the log, and so in memory, or is a range
//! of an immutable file. Blocks hold no offsets until a commit gives them some, so a large write is staged once.

mod batch;
mod columns;
mod definition;
mod messages;
mod partition;
mod reader;
mod staging;
mod state;
mod transaction;
mod transfer;
mod upkeep;

pub use batch::Batch;
pub use columns::message_columns;
pub use definition::{Changefeed, Consumer, Topic, TopicId};
pub use messages::{Attributes, Messages};
pub use reader::{Position, TopicReader, TopicScan, TopicStatistics, TopicUnit};
pub use staging::{Restored, Staged};
pub use state::{Append, CursorMove, Event, Producer, Receipt, Written};
pub use transfer::{Transfer, TransferFailure, TransferId, TransferStatus};

pub(crate) use partition::Piece;
pub(crate) use state::{TopicEdit, Topics, Touched};
pub(crate) use transaction::TopicDraft;
pub(crate) use transfer::TransferEdit;
pub(crate) use upkeep::Upkeep;
