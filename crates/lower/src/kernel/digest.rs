//! Hashes and checksums.

use super::Call;
use super::arithmetic::bit_cast;
use super::string::rewrite;
use arrow::array::{ArrayRef, AsArray, UInt64Array};
use arrow::datatypes::UInt64Type;
use crc::{Algorithm, CRC_32_ISCSI, CRC_64_WE, Crc, Table};
use sha2::Digest;
use std::sync::Arc;
use weir_types::Result;
use weir_yql::DigestFn::{self, *};

const YDB_CRC_64: Algorithm<u64> = Algorithm { poly: 0xe543_2797_6592_7881, xorout: 0, ..CRC_64_WE };

static CRC_32C: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&CRC_32_ISCSI);
static CRC_64: Crc<u64, Table<16>> = Crc::<u64, Table<16>>::new(&YDB_CRC_64);

fn raw<D: Digest>(call: &Call) -> Result<ArrayRef> {
    rewrite(call, |bytes, out| out.extend_from_slice(&D::digest(bytes)))
}

/// The low bits of a product depend only on those of its factors, so this serves both widths.
fn fnv(bytes: &[u8], basis: u64, prime: u64) -> u64 {
    bytes.iter().fold(basis, |hash, byte| hash.wrapping_mul(prime) ^ u64::from(*byte))
}

fn mix(number: u64) -> u64 {
    let rounds = [(32, u64::MAX, 22), (13, u64::MAX, 8), (3, 0, 15), (27, u64::MAX, 31)];
    rounds.into_iter().fold(number, |bits, (up, inversion, down)| {
        let sum = bits.wrapping_add(bits << up ^ inversion);
        sum ^ sum >> down
    })
}

pub fn run(call: &Call, function: DigestFn) -> Result<ArrayRef> {
    let hash: fn(&[u8]) -> u64 = match function {
        Md5 => return raw::<md5::Md5>(call),
        Sha1 => return raw::<sha1::Sha1>(call),
        Sha256 => return raw::<sha2::Sha256>(call),
        Sha512 => return raw::<sha2::Sha512>(call),
        Numeric => return Ok(Arc::new(call.array(0)?.as_primitive::<UInt64Type>().unary::<_, UInt64Type>(mix))),
        Crc32c => |bytes| CRC_32C.checksum(bytes).into(),
        Crc64 => |bytes| CRC_64.checksum(bytes),
        Fnv32 => |bytes| fnv(bytes, 0x811c_9dc5, 0x0100_0193),
        Fnv64 => |bytes| fnv(bytes, 0xcbf2_9ce4_8422_2325, 0x0100_0000_01b3),
        Xxh3 => xxhash_rust::xxh3::xxh3_64,
    };
    let texts = call.args[0].bytes();
    let hashes: ArrayRef = Arc::new((0..call.rows).map(|row| texts.get(row).map(hash)).collect::<UInt64Array>());
    bit_cast(&hashes, call.layout)
}
