//! The text of `--explain` and `--stats`.

use std::fmt::Write;
use weir_server::protocol::Report;

pub fn plans(report: &Report) -> String {
    report.plans.iter().map(|plan| format!("{}\n", plan.trim_end())).collect()
}

/// Protobuf text, with the field names of YDB's `QueryStats`.
pub fn statistics(report: &Report, with_plans: bool) -> String {
    let mut text = String::from("\nStatistics:\nquery_phases {\n");
    for (path, access) in &report.tables {
        let _ = writeln!(text, "  table_access {{\n    name: {:?}", weir_types::full_path(path));
        for (name, rows) in [("reads", access.read), ("updates", access.written), ("deletes", access.deleted)] {
            if rows > 0 {
                let _ = writeln!(text, "    {name} {{\n      rows: {rows}\n    }}");
            }
        }
        text += "  }\n";
    }
    let _ = writeln!(text, "}}\ncompilation {{\n  duration_us: {}\n}}", report.compilation.as_micros());
    let _ = writeln!(text, "executions: {}\ntotal_duration_us: {}", report.executions, report.total.as_micros());
    if with_plans {
        let _ = write!(text, "\nFull statistics:\n{}", plans(report));
    }
    text
}
