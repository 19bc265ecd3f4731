//! Comparing two versions of a map.

use imbl::OrdMap;
use itertools::Itertools;

/// Each key that was added, removed or given another value, in order, with its value before and after.
///
/// `OrdMap::diff` cannot be used: in imbl 6.1 it passes over the entry that follows a shared node.
pub fn differences<'a, K: Ord, V>(
    before: &'a OrdMap<K, V>,
    after: &'a OrdMap<K, V>,
    is_same: impl Fn(&V, &V) -> bool,
) -> impl Iterator<Item = (&'a K, Option<&'a V>, Option<&'a V>)> {
    let pairs = (!before.ptr_eq(after)).then(|| before.iter().merge_join_by(after, |old, new| old.0.cmp(new.0)));
    pairs.into_iter().flatten().filter_map(move |pair| {
        let (old, new) = pair.left_and_right();
        let is_changed = old.zip(new).is_none_or(|(old, new)| !is_same(old.1, new.1));
        is_changed.then_some((old.or(new)?.0, old.map(|(_, value)| value), new.map(|(_, value)| value)))
    })
}
