//! S3 buckets, AWS settings and the Glue catalog.
