//! `ParallelExport`: its parameters, and the choice of the nodes that write its rows.

use super::relation::Run;
use super::{Action, Mode, ResultSink};
use crate::cluster::{ClusterExport, Spreader, UnitScan};
use crate::export::Site;
use arrow::array::{RecordBatch, StringViewArray};
use itertools::Itertools;
use std::sync::Arc;
use weir_export::{ExportOptions, ExportSpec, ParameterValue, Shape};
use weir_lower::{Direct, from_datafusion};
use weir_types::{Result, arrow_schema, error};
use weir_yql::{Export, ExportParameter, Relation, Value};

impl Run<'_> {
    pub(super) fn export(&self, export: &Export, sink: &mut dyn ResultSink) -> Result<()> {
        let (spec, schema) = (spec_of(export)?, arrow_schema([&export.result]));
        self.recorder.note_step(|| format!("Export: {spec}"));
        let result = move |lines: Vec<String>| {
            Ok(vec![RecordBatch::try_new(schema, vec![Arc::new(StringViewArray::from(lines))])?])
        };
        let line = |rows: u64, name: &str, host: &str| format!("exported [{rows}] lines on node [{name}({host})]");
        let own_rows = || self.rows(&export.input).map(|rows| rows.into_stream());
        let action: Action = match self.session.spreader().filter(|_| spec.is_for_each_node()) {
            Some(spreader) => {
                let shared = match self.export_on_each_node(&spreader, &export.input)? {
                    Some(shared) => shared,
                    None => ClusterExport::from_primary(spreader, own_rows()?),
                };
                shared.plan().into_iter().for_each(|plan| self.recorder.note_plan(plan));
                Box::new(move |session| {
                    let nodes = shared.run(session, &spec)?.into_iter();
                    result(nodes.map(|(node, rows)| line(rows, node.name(), &node.profile.host)).collect())
                })
            }
            None => {
                let rows = own_rows()?;
                Box::new(move |session| {
                    let site = Site::of(session);
                    let exported = site.export_stream(&spec, rows, session.engine.runtime.handle())?;
                    let done = line(exported.rows, &site.name, &site.host_name);
                    exported.publish().and_then(|_| result(vec![done]))
                })
            }
        };
        if self.recorder.mode.only_plans() { Ok(()) } else { sink.action(std::slice::from_ref(&export.result), action) }
    }

    fn export_on_each_node(&self, spreader: &Spreader, input: &Relation) -> Result<Option<ClusterExport>> {
        let planner = self.session.planner()?;
        if self.recorder.mode == Mode::ExplainUnoptimized {
            return Ok(None);
        }
        let is_plain = |direct: &Direct| direct.is_row_wise() && direct.limit() == (0, None);
        if let Some(direct) = Direct::new(input, self.bindings)?.filter(is_plain)
            && let Some(scan) = direct.scan()
        {
            let (source, scanned) = self.scan(&direct, scan)?;
            self.note_direct(&source, &scanned);
            let plan = Arc::new(UnitScan::in_order(scanned.units, direct.into()));
            return self.wait(ClusterExport::of_plan(spreader, &planner, plan));
        }
        let logical = planner.optimize(&self.logical(input)?.0).map_err(from_datafusion)?;
        if !self.may_plan_for_cluster(&logical) {
            return Ok(None);
        }
        let noted = self.recorder.accesses();
        let shared = self.wait(async {
            ClusterExport::of_plan(spreader, &planner, spreader.plan(&planner, &logical).await?).await
        })?;
        if shared.is_none() {
            self.recorder.restore(noted);
        }
        Ok(shared)
    }
}

/// Checks a statement's parameters, so that a script can be refused before any of it has run.
pub fn spec_of(export: &Export) -> Result<ExportSpec> {
    let mut options = ExportOptions::default();
    for ExportParameter { name, value, place } in &export.parameters {
        let value = match value {
            Value::Bool(is_on) => Some(ParameterValue::Bool(*is_on)),
            Value::Int(number) => Some(ParameterValue::Integer(*number)),
            Value::Bytes(bytes) => std::str::from_utf8(bytes).ok().map(|text| ParameterValue::Text(text.into())),
            Value::Null | Value::Real(_) => None,
        };
        let value = value.ok_or_else(|| error!(BadRequest, "`{name}` must be text, a whole number, true or false"));
        value
            .and_then(|value| options.set_parameter(name, value))
            .map_err(|error| place.error(error.kind, error.message))?;
    }
    let shape = Shape {
        columns: export.input.columns(),
        written: (0..export.columns.len()).collect(),
        partition_by: export.partition_by.clone(),
        quoted_by_hand: export.quoted_by_hand.iter().positions(|&is_quoted| is_quoted).collect(),
    };
    ExportSpec::new(options, shape).map_err(|error| export.place.error(error.kind, error.message))
}
