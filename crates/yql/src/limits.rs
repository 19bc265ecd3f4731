//! How large a script may be. Past these it is refused, before it can exhaust the stack or the memory.

/// Bytes of text.
pub const TEXT_BYTES: usize = 256 << 20;
/// Levels of an expression. A chain of AND or of OR counts as one.
pub const EXPRESSION_DEPTH: u32 = 1000;
/// Operations in one expression, once its lambdas are expanded.
pub const EXPRESSION_SIZE: u32 = 2_000_000;
/// Expressions checked inside lambdas, over all their calls.
pub const LAMBDA_STEPS: u32 = 500_000;
/// Steps of a query that feed one another: scans, filters, joins and so on.
pub const QUERY_DEPTH: u32 = 256;
/// Steps of a query, once its named subqueries are expanded.
pub const QUERY_SIZE: u32 = 5000;
/// Levels of containers in a type.
pub const TYPE_DEPTH: u32 = 32;
/// Members and items in a type, at all levels.
pub const TYPE_SIZE: u32 = 10_000;
/// Bytes in one computed string.
pub const STRING_BYTES: usize = 256 << 20;
/// Items in the lists that one function computes for a batch of rows.
pub const LIST_ITEMS: usize = 1 << 26;

/// Runs one level of a recursion, on a new stack segment if this one is nearly used up.
pub fn with_stack<T>(level: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(512 << 10, 4 << 20, level)
}
