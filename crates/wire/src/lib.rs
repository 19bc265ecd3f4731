//! YDB's messages, as Weir's types and Arrow batches.
