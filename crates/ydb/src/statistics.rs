//! What a script read and wrote, and its plan, in YDB's forms.

use serde_json::{Value, json};
use std::iter::Peekable;
use weir_engine::{Report, Session};
use weir_types::full_path;
use weir_wire::proto::table_stats::{CompilationStats, OperationStats, QueryPhaseStats, QueryStats, TableAccessStats};

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    None,
    Basic,
    /// With the plan.
    Full,
    /// Of a script that did not run.
    Plan,
}

/// Weir does not count a query's processor time apart from the others', so the time that it took stands in.
pub fn statistics(session: &Session<'_>, report: &Report, detail: Detail) -> Option<QueryStats> {
    let plans = match detail {
        Detail::None => return None,
        Detail::Basic => QueryStats::default(),
        Detail::Full | Detail::Plan => QueryStats {
            query_plan: plan(session, report),
            query_ast: report.plans.join("\n"),
            ..QueryStats::default()
        },
    };
    if detail == Detail::Plan {
        return Some(plans);
    }
    let [total_us, compilation_us] = [report.total, report.compilation].map(|time| (time.as_micros() as u64).max(1));
    let duration_us = total_us.saturating_sub(compilation_us).max(1);
    let rows = |rows: u64| (rows > 0).then_some(OperationStats { rows, bytes: 0 });
    let table_access = report.tables.iter().map(|(path, access)| TableAccessStats {
        name: full_path(path),
        reads: rows(access.read),
        updates: rows(access.written),
        deletes: rows(access.deleted),
        partitions_count: 1,
    });
    let phase = QueryPhaseStats {
        duration_us,
        table_access: table_access.collect(),
        cpu_time_us: duration_us,
        affected_shards: report.tables.len() as u64,
        literal_phase: report.tables.is_empty(),
    };
    Some(QueryStats {
        query_phases: vec![phase],
        compilation: Some(CompilationStats {
            from_cache: report.was_cached,
            duration_us: compilation_us,
            cpu_time_us: compilation_us,
        }),
        process_cpu_time_us: total_us,
        total_duration_us: total_us,
        total_cpu_time_us: total_us,
        ..plans
    })
}

/// The engine's steps are lines, indented by their depth. Scans get YDB's names, which tools look for.
fn plan(session: &Session<'_>, report: &Report) -> String {
    let mut tree = Tree { session, is_by_key: false, last_id: 0 };
    let mut steps = Vec::new();
    for (number, text) in report.plans.iter().enumerate() {
        tree.is_by_key = report.steps_by_key.contains(&number);
        steps.extend(tree.nodes(&mut text.lines().filter(|line| !line.trim().is_empty()).peekable(), 0));
    }
    let tables: Vec<_> = report.tables.keys().map(|path| json!({ "name": full_path(path) })).collect();
    let root = json!({ "Node Type": "Query", "PlanNodeType": "Query", "Plans": steps });
    json!({ "meta": { "version": "0.2", "type": "query" }, "tables": tables, "Plan": root }).to_string()
}

struct Tree<'a> {
    session: &'a Session<'a>,
    /// Whether the present step fixes a whole key.
    is_by_key: bool,
    last_id: u32,
}

impl Tree<'_> {
    fn nodes<'t>(&mut self, lines: &mut Peekable<impl Iterator<Item = &'t str>>, least_indent: usize) -> Vec<Value> {
        let indent = |line: &str| line.len() - line.trim_start().len();
        let mut nodes = Vec::new();
        while let Some(line) = lines.next_if(|line| indent(line) >= least_indent) {
            let (name, details) = line.trim().split_once(": ").unwrap_or((line.trim(), ""));
            let operator = self.scan(name, details).unwrap_or_else(|| json!({ "Name": name, "Details": details }));
            self.last_id += 1;
            let (id, inputs) = (self.last_id, self.nodes(lines, indent(line) + 1));
            nodes.push(
                json!({ "Node Type": operator["Name"], "PlanNodeId": id, "Operators": [operator], "Plans": inputs }),
            );
        }
        nodes
    }

    fn scan(&self, name: &str, details: &str) -> Option<Value> {
        let (source, rest) = details.split_once(", columns=[").filter(|_| name == "TableScan")?;
        let (read, rest) = rest.split_once("], pruned_by=[")?;
        let names =
            |list: &str| list.split(", ").filter(|name| !name.is_empty()).map(str::to_owned).collect::<Vec<_>>();
        let (path, index) = source.split_once(", index=").map_or((source, None), |(path, index)| (path, Some(index)));
        let key = self.session.table_definition(path, false).map(|table| table.key).unwrap_or_default();
        let tested = names(rest.split_once(']')?.0);
        let name = match index {
            Some(_) => "TableLookup",
            None if self.is_by_key => "TablePointLookup",
            None if key.first().is_some_and(|first| tested.contains(&first.name)) => "TableRangeScan",
            None => "TableFullScan",
        };
        let full_path = full_path(path);
        Some(
            json!({ "Name": name, "Table": path, "Path": full_path, "Index": index, "ReadColumns": names(read), "Details": details }),
        )
    }
}
