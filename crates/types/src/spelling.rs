//! Help with a misspelt name.

/// A clause that suggests the candidate nearest to a misspelt name, or nothing if none is near.
pub fn suggestion(name: &str, candidates: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let wanted = name.to_lowercase();
    let distance = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        // A function may have been given without its module, or a table without its directory.
        let is_last_part = candidate.rsplit([':', '/']).next() == Some(&wanted);
        if is_last_part { 0 } else { strsim::osa_distance(&wanted, &candidate) }
    };
    let comparable = candidates.into_iter().filter(|candidate| name.len().max(candidate.as_ref().len()) <= 256);
    match comparable.map(|candidate| (distance(candidate.as_ref()), candidate.as_ref().to_owned())).min() {
        Some((distance, nearest)) if distance <= (name.len() / 3).min(3) => format!("; did you mean `{nearest}`?"),
        _ => String::new(),
    }
}
