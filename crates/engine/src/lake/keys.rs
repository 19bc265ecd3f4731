//! From the keys that a caller gives to those that runs get: Glue tables and, from the shell, patterns become files.

use weir_lake::{Key, Visit, glue_keys, glue_name, is_pattern, matching_keys};
use weir_types::lake::Hint;
use weir_types::{Result, bail};

const MAX_KEYS: usize = 1_000_000;

/// `hint` leaves out partitions of Glue tables.
pub async fn expand(visit: &Visit, given: &[String], hint: &Hint, has_patterns: bool) -> Result<Vec<Key>> {
    let mut keys = Vec::new();
    for text in given {
        match glue_name(text) {
            Some((database, table)) => keys.extend(glue_keys(visit, database, table, hint).await?),
            None if has_patterns && is_pattern(text) => keys.extend(matching_keys(visit, text).await?),
            None => keys.push(Key::new(&**text)),
        }
        if keys.len() > MAX_KEYS {
            bail!(BadRequest, "a statement may have at most {MAX_KEYS} keys");
        }
    }
    Ok(keys)
}
