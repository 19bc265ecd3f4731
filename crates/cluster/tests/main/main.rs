//! Placement. Nodes themselves are tested as processes, in the repository's `tests/cluster`.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use weir_cluster::Address;
use weir_cluster::placement::{place, seed_of};

fn seeds(count: usize) -> Vec<u64> {
    (0..count).map(|node| seed_of(&format!("node{node}"))).collect()
}

fn tables(count: std::ops::Range<usize>) -> impl Strategy<Value = Vec<(u64, u64)>> {
    let sizes = prop::collection::vec(prop_oneof![8 => 20u64..32, 1 => 1u64..20], count);
    (0u64..1 << 40, sizes).prop_map(|(first, sizes)| (first..).zip(sizes.into_iter().map(|size| size << 20)).collect())
}

fn moved(before: &[usize], after: &[usize]) -> f64 {
    before.iter().zip(after).filter(|(left, right)| left != right).count() as f64 / before.len() as f64
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_node_is_far_above_an_even_share(table in tables(1..200), nodes in 1usize..12) {
        let mut loads = vec![0; nodes];
        place(&table, &seeds(nodes)).into_iter().zip(&table).for_each(|(node, (_, bytes))| loads[node] += bytes);
        let even = loads.iter().sum::<u64>() / nodes as u64;
        prop_assert!(loads.iter().all(|&load| load <= (even + even / 49).max(even + (32 << 20))), "{loads:?}");
    }

    #[test]
    fn a_join_or_a_loss_moves_about_one_share(table in tables(600..900), nodes in 2usize..9) {
        let share = 1.0 / (nodes + 1) as f64;
        let moved = moved(&place(&table, &seeds(nodes)), &place(&table, &seeds(nodes + 1)));
        prop_assert!((0.8 * share..share + 0.09).contains(&moved), "{moved} of the segments, for {nodes} nodes");
    }

    #[test]
    fn a_new_segment_moves_few_others(table in tables(300..400)) {
        prop_assert!(moved(&place(&table[..table.len() - 1], &seeds(5)), &place(&table, &seeds(5))) < 0.04);
    }

    #[test]
    fn the_order_of_segments_does_not_count(table in tables(1..60)) {
        let reversed: Vec<_> = table.iter().rev().copied().collect();
        prop_assert!(place(&table, &seeds(3)).into_iter().rev().eq(place(&reversed, &seeds(3))));
    }
}

#[test]
fn an_address_has_a_scheme_and_a_port() {
    for url in ["grpc://db.example:2136", "grpcs://[::1]:2135"] {
        assert_eq!(format!("{url}/").parse::<Address>().unwrap().to_string(), url);
    }
    for url in ["db.example:2136", "grpc://db.example", "http://db.example:80", "grpc://db.example:2136/local"] {
        assert!(url.parse::<Address>().is_err(), "{url}");
    }
}
