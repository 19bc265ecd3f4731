//! The rows of `.sys/nodes`.

use super::{LONE_NODE, Side, host_name};
use crate::Session;
use crate::system_tables::{Row, number, text};
use std::time::SystemTime;
use weir_cluster::{Report, Status};
use weir_store::Transaction;
use weir_types::YqlType;

/// The first three are YDB's.
pub fn columns() -> Vec<(&'static str, YqlType)> {
    use YqlType::*;
    let counts = ["ShareSegments", "ShareBytes", "HeldBytes", "MissedBytes", "Tasks", "Rows", "Keys"];
    let mut columns = vec![("NodeId", Uint32), ("Host", Utf8.nullable()), ("CpuThreads", Uint32)];
    columns.extend([("Name", Utf8), ("Role", Utf8), ("State", Utf8), ("Address", Utf8.nullable())]);
    columns.extend([("Version", Utf8.nullable()), ("JoinedAt", Timestamp.nullable())]);
    columns.into_iter().chain(counts.map(|name| (name, Uint64.nullable()))).collect()
}

/// What a node holds and has done says something of every table, so it is only for administrators.
pub fn rows(session: &Session<'_>, transaction: &Transaction) -> Vec<Row> {
    let padded = |mut row: Row| {
        row.resize(columns().len(), None);
        row
    };
    let Some(Side::Primary { primary, .. }) = session.engine.cluster.get().map(|cluster| &cluster.side) else {
        let machine = [number(1), text(host_name()), number(session.engine.cores as u64)];
        return vec![padded(machine.into_iter().chain([LONE_NODE, "primary", "ready"].map(text)).collect())];
    };
    let sees_all = transaction.is_administrator() || session.caller.principal == weir_store::Principal::Anonymous;
    let row = |Status { node, state, share_segments, share_bytes, report: Report { held, work, .. } }: Status| {
        let (profile, role) = (&node.profile, if node.number == 1 { "primary" } else { "worker" });
        let mut row = vec![number(node.number), text(&profile.host), number(profile.cores as u64)];
        row.extend([node.name(), role, &format!("{state:?}").to_lowercase()].map(text));
        if sees_all {
            let joined_at = node.joined_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros();
            row.extend([text(&profile.address), text(primary.version()), number(joined_at as u64)]);
            let counts = [share_segments, share_bytes, held.bytes, held.missed_bytes, work.tasks, work.rows, work.keys];
            row.extend(counts.map(number));
        }
        padded(row)
    };
    primary.status().into_iter().map(row).collect()
}
