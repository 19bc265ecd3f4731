//! Which node gets what, by rendezvous hashing: each thing ranks the nodes by a hash of both names.
//!
//! So a node that joins takes a little from every other, and one that leaves gives its share to all of them.

use itertools::Itertools;
use std::cmp::Reverse;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// How far above an even share a node may go. With less, more segments move when the nodes change.
const SLACK: f64 = 0.02;

pub fn seed_of(node_name: &str) -> u64 {
    xxh3_64(node_name.as_bytes())
}

/// The first choice of a file, among nodes that are given with their seeds. It depends on no other file.
pub fn favourite<Node>(file: &[u8], nodes: impl Iterator<Item = (Node, u64)>) -> Option<Node> {
    nodes.max_by_key(|(_, seed)| xxh3_64_with_seed(file, *seed)).map(|(node, _)| node)
}

/// For each id and size, a position in `seeds`: its first choice among the nodes that still have room.
pub fn place(segments: &[(u64, u64)], seeds: &[u64]) -> Vec<usize> {
    let total: u64 = segments.iter().map(|(_, bytes)| bytes).sum();
    let room = total as f64 / seeds.len() as f64 * (1.0 + SLACK);
    let (mut loads, mut owners) = (vec![0; seeds.len()], vec![0; segments.len()]);
    // Small ones come last, and even the shares out. Among the rest the oldest come first, and so stay put.
    let turn = |&at: &usize| (Reverse(segments[at].1.max(1).ilog2()), segments[at].0);
    for at in (0..segments.len()).sorted_by_key(turn) {
        let (id, bytes) = segments[at];
        let with_room = seeds.iter().copied().enumerate().filter(|(node, _)| (loads[*node] + bytes) as f64 <= room);
        let least = loads.iter().min().copied();
        let emptiest = seeds.iter().copied().enumerate().filter(|(node, _)| Some(loads[*node]) == least);
        let owner = favourite(&id.to_le_bytes(), with_room).or_else(|| favourite(&id.to_le_bytes(), emptiest));
        owners[at] = owner.expect("there is a node");
        loads[owners[at]] += bytes;
    }
    owners
}
