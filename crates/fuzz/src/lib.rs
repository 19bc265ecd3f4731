//! What must hold of each parser, whatever bytes it is given: it answers or refuses, and never blames itself.
//!
//! `scripts/fuzz` explores from the files in `seeds`. An input that once failed is kept there, and the test replays it.

mod files;
mod language;
mod log;
mod wire;

use arrow::array::ArrayRef;
use weir_types::{ErrorKind, Result, YqlType};

pub type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 9] = [
    ("yql", language::script),
    ("patterns", language::patterns),
    ("csv", files::csv),
    ("json", files::json),
    ("parquet", files::parquet),
    ("parameters", files::parameters),
    ("values", wire::values),
    ("messages", wire::messages),
    ("log", log::records),
];

fn accepted<T>(outcome: Result<T>) -> Option<T> {
    outcome.inspect_err(|error| assert_ne!(error.kind, ErrorKind::Internal, "{error}")).ok()
}

fn check_array(array: &ArrayRef, ty: &YqlType) {
    assert_eq!(*array.data_type(), ty.arrow_type());
    array.to_data().validate_full().expect("the array is well formed");
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use std::path::Path;

    #[test]
    fn every_seed_and_some_of_its_mutations_pass() {
        let mut random = StdRng::seed_from_u64(11);
        for (name, target) in super::TARGETS {
            for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(name).read_dir().unwrap() {
                let seed = std::fs::read(entry.unwrap().path()).unwrap();
                target(&seed);
                for _ in 0..20 {
                    let mut changed = seed.clone();
                    changed[random.random_range(0..seed.len())] = *seed.choose(&mut random).unwrap();
                    target(&changed);
                    target(&changed[..random.random_range(0..seed.len())]);
                }
            }
        }
    }
}
