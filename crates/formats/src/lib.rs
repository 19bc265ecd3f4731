//! CSV, TSV, JSON and Parquet, as users bring and take them.
