//! JSON objects as rows: one to a line, or as whole documents and top-level arrays with any layout.

mod documents;
mod split;

pub(super) use documents::{Documents, Framing};
pub(super) use split::{JsonSplitter, UnknownKeys};
