//! Sessions, statements and imports.
