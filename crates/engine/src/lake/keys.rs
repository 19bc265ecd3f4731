//! From the keys that a caller gives to those that runs get: Glue tables and, from the shell, patterns become files.

use weir_lake::{Key, Visit, glue_keys, glue_name, is_pattern, matching_keys};
use weir_types::lake::Hint;
use weir_types::{Result, bail};

const MAX_KEYS: usize = 1_000_000;

/// `hint` leaves out partitions of Glue tables. A table or a pattern that fails stays as one key, and stops no other.
pub async fn expand(visit: &Visit, given: &[String], hint: &Hint, has_patterns: bool) -> Result<Vec<Key>> {
    let mut keys = Vec::new();
    for text in given {
        let found = match glue_name(text) {
            Some((database, table)) => glue_keys(visit, database, table, hint).await,
            None if has_patterns && is_pattern(text) => matching_keys(visit, text).await,
            None => Ok(vec![Key::new(&**text)]),
        };
        keys.extend(found.unwrap_or_else(|failure| vec![Key::failed(text, failure)]));
        if keys.len() > MAX_KEYS {
            bail!(BadRequest, "a statement may have at most {MAX_KEYS} keys");
        }
    }
    Ok(keys)
}
