//! Finds the rows that newly written segments supersede, in each other and in a table.
//!
//! Only blocks where key ranges overlap are read, and only their key columns. The key space is
//! divided among the cores, and each streams through its share in bounded memory. Segments that small commits
//! keep overlapping are left to `probing`.

use crate::cancel::Cancel;
use crate::catalog::TypedColumn;
use crate::key::{Key, KeyRef, Keys, is_one_number};
use crate::probing::Probing;
use crate::reader::Reader;
use crate::segment::{LiveSegment, Segment};
use crate::slices::{Piece, Run, Slices, Window, depth, window_rows};
use crate::threads::{joined, threads_for};
use hashbrown::HashSet;
use itertools::Itertools;
use roaring::RoaringBitmap;
use std::ops::Range;
use std::sync::Arc;
use std::thread;
use weir_types::Result;

const SLICE_ROWS: usize = 16 << 10;
const LEAST_STEP_ROWS: usize = 256;
/// Numbers that average less than this apart are marked in a bitmap instead of being hashed.
const DENSE_GAP: u64 = 128;
/// Fewer blocks than this are not worth a thread.
const BLOCKS_PER_THREAD: usize = 16;

/// The superseded rows of each new segment, and the newly superseded rows of each old one.
/// Later new segments win over earlier ones, and all of them over the old.
pub fn supersede(
    reader: &Reader,
    key: &[TypedColumn],
    new: &[Arc<Segment>],
    old: &[LiveSegment],
    budget_bytes: usize,
    cancel: &Cancel,
) -> Result<(Vec<RoaringBitmap>, Vec<RoaringBitmap>)> {
    let segments = new.iter().rev().chain(old.iter().map(|live| &live.segment)).collect_vec();
    let contested = contested_ranges(&segments, new.len());
    let mut blocks = segments.iter().map(|segment| contested_blocks(segment, &contested)).collect_vec();
    let probed = Probing { reader, key, new, cancel }.take_over(old, &mut blocks[new.len()..], budget_bytes)?;
    let fences =
        segments.iter().zip(&blocks).flat_map(|(segment, blocks)| blocks.iter().map(|&at| &segment.fences[at]));
    let fences = fences.sorted().collect_vec();

    let threads = threads_for(fences.len() / BLOCKS_PER_THREAD);
    let key_bytes = match is_one_number(key) {
        true => size_of::<u64>(),
        false => 2 * size_of::<u64>() + fences.iter().map(|fence| fence.len()).sum::<usize>() / fences.len().max(1),
    };
    let window_rows = window_rows(budget_bytes / threads, depth(segments.iter().map(|segment| &***segment)), key_bytes);
    let key: Arc<[TypedColumn]> = key.into();
    let share = |index: usize| {
        let bound = |index: usize| fences.get(index * fences.len() / threads);
        let run = |(segment, blocks): (&&Arc<Segment>, &Vec<usize>)| {
            let first = bound(index).map_or(0, |key| segment.block_of(key));
            let last = bound(index + 1).map_or(usize::MAX, |key| segment.block_of(key));
            let blocks = blocks.iter().copied().filter(|block| (first..=last).contains(block)).collect();
            run_of_keys(reader.clone(), Arc::clone(segment), key.clone(), blocks, window_rows)
        };
        find_repeats(segments.iter().zip(&blocks).map(run).collect(), new.len(), cancel)
    };
    let mut dead = thread::scope(|scope| {
        let others = (1..threads).map(|index| scope.spawn(move || share(index))).collect_vec();
        others.into_iter().try_fold(share(0)?, |mut dead, other| {
            let more = joined(other)?;
            dead.iter_mut().zip(more).for_each(|(dead, more)| *dead |= more);
            Result::<_>::Ok(dead)
        })
    })?;

    probed.into_iter().for_each(|(at, rows)| dead[new.len() + at] = rows);
    dead[new.len()..].iter_mut().zip(old).for_each(|(rows, live)| *rows -= &*live.dead);
    dead.iter_mut().for_each(|rows| _ = rows.optimize());
    let dead_old = dead.split_off(new.len());
    dead.reverse();
    Ok((dead, dead_old))
}

/// The ascending ranges, ends included, in which one of the first `new` segments overlaps another segment.
fn contested_ranges<'a>(segments: &[&'a Arc<Segment>], new: usize) -> Vec<(&'a Key, &'a Key)> {
    let ends = segments.iter().enumerate().flat_map(|(index, segment)| {
        [(segment.first_key(), false, index < new), (&segment.last_key, true, index < new)]
    });
    let (mut ranges, mut start, mut depth, mut new_depth) = (Vec::new(), None, 0, 0);
    for (key, is_last, is_new) in ends.sorted() {
        let change = if is_last { -1 } else { 1 };
        depth += change;
        new_depth += change * i32::from(is_new);
        if depth > 1 && new_depth > 0 {
            start.get_or_insert(key);
        } else {
            ranges.extend(start.take().map(|start| (start, key)));
        }
    }
    ranges
}

fn contested_blocks(segment: &Segment, contested: &[(&Key, &Key)]) -> Vec<usize> {
    let reached = contested[contested.partition_point(|(_, last)| *last < segment.first_key())..].iter();
    let overlapping = reached.take_while(|(first, _)| **first <= segment.last_key);
    overlapping.flat_map(|(first, last)| segment.block_of(first)..=segment.block_of(last)).dedup().collect()
}

fn run_of_keys(reader: Reader, segment: Arc<Segment>, key: Arc<[TypedColumn]>, blocks: Vec<usize>, step: u32) -> Run {
    let start = blocks.first().map(|&block| segment.fences[block].clone()).unwrap_or_default();
    let blocks = blocks.into_iter().map(|block| segment.block_rows(block)).collect_vec();
    let windows = blocks.into_iter().flat_map(move |rows| rows.step_by(step as usize)).map(move |first_row| {
        let arrays = reader.window(&segment, &key, first_row..(first_row + step).min(segment.rows() as u32))?;
        Ok(Window { keys: Keys::encode(&arrays), arrays: Vec::new(), first_row })
    });
    Run { start, windows: Box::new(windows) }
}

/// For each run, the rows whose key is also in one of the first `new` runs, before it.
fn find_repeats(runs: Vec<Run>, new: usize, cancel: &Cancel) -> Result<Vec<RoaringBitmap>> {
    let mut dead = vec![RoaringBitmap::new(); runs.len()];
    let mut slices = Slices::new(runs, SLICE_ROWS, LEAST_STEP_ROWS);
    let (mut bits, mut words) = (Vec::new(), HashSet::new());
    loop {
        cancel.check()?;
        let pieces = slices.next_slice()?;
        match &pieces[..] {
            [] => return Ok(dead),
            [_] => continue,
            [first, ..] if first.run >= new => continue,
            _ => {}
        }
        let numbers: Option<Vec<_>> =
            pieces.iter().map(|piece| Some(&piece.window.keys.words()?[piece.rows.clone()])).collect();
        let Some(numbers) = numbers else {
            mark_repeated_bytes(&mut dead, &pieces, new);
            continue;
        };
        let (low, high) = numbers
            .iter()
            .fold((u64::MAX, 0), |(low, high), numbers| (low.min(numbers[0]), high.max(numbers[numbers.len() - 1])));
        bits.clear();
        words.clear();
        if (high - low) / DENSE_GAP < numbers.iter().map(|numbers| numbers.len() as u64).sum() {
            bits.resize((high - low) as usize / 64 + 1, 0u64);
        }
        for (piece, numbers) in pieces.iter().zip(numbers) {
            let is_new = piece.run < new;
            if bits.is_empty() {
                let is_repeat = |&number| if is_new { !words.insert(number) } else { words.contains(&number) };
                mark(&mut dead, piece, numbers.iter().map(is_repeat));
            } else {
                let is_repeat = |&number: &u64| {
                    let (word, bit) = (&mut bits[(number - low) as usize / 64], (number - low) % 64);
                    std::mem::replace(word, *word | u64::from(is_new) << bit) >> bit & 1 == 1
                };
                mark(&mut dead, piece, numbers.iter().map(is_repeat));
            }
        }
    }
}

fn mark_repeated_bytes(dead: &mut [RoaringBitmap], pieces: &[Piece], new: usize) {
    let mut seen: HashSet<KeyRef> = HashSet::with_capacity(pieces.iter().map(|piece| piece.rows.len()).sum());
    for piece in pieces {
        let is_repeat = |key| if piece.run < new { !seen.insert(key) } else { seen.contains(&key) };
        mark(dead, piece, piece.rows.clone().map(|row| piece.window.keys.get(row)).map(is_repeat));
    }
}

#[inline]
fn mark(dead: &mut [RoaringBitmap], piece: &Piece, is_repeat: impl Iterator<Item = bool>) {
    let mut insert = |rows: Range<u32>| match rows.len() {
        0 => {}
        1 => _ = dead[piece.run].insert(rows.start),
        _ => _ = dead[piece.run].insert_range(rows),
    };
    let mut streak = 0..0;
    for (is_repeat, row) in is_repeat.zip(piece.window.first_row + piece.rows.start as u32..) {
        if is_repeat {
            if row != streak.end {
                insert(std::mem::replace(&mut streak, row..row));
            }
            streak.end += 1;
        }
    }
    insert(streak);
}
