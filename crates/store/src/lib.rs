//! Catalog, log, segments and transactions.
