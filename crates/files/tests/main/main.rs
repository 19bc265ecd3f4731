//! Tests of segment files, the disks, and forged files of other writers.

mod disks;
mod forged;
mod segments;
