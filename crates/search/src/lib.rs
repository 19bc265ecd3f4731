//! Finding a literal in the text of values, and an index that says where it cannot be.
//!
//! A value's text is what `weir_types::text::Formatter` prints. [`Needle`] decides what matches;
//! [`SubstringIndex`] only narrows the rows to try. Nothing here reads or writes a file.

mod builder;
mod grams;
mod index;
mod matching;
mod needle;

pub use builder::IndexBuilder;
pub use index::SubstringIndex;
pub use needle::Needle;
