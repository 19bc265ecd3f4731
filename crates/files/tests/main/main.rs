//! Tests of segment files and the disks.

mod disks;
mod segments;
