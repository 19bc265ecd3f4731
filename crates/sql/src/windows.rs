//! Spells out the windows that have names. DataFusion would take `OVER (w ORDER BY x)` for `OVER (ORDER BY x)`.

use crate::{flow, outcome};
use datafusion::sql::sqlparser::ast::WindowFrameBound::{Following, Preceding};
use datafusion::sql::sqlparser::ast::{
    self, Expr, Ident, NamedWindowDefinition, NamedWindowExpr, VisitMut, VisitorMut, WindowFrameUnits, WindowSpec,
    WindowType,
};
use std::ops::ControlFlow::{self, Continue};
use weir_types::{Error, Result, bail};

pub fn spell_out(query: &mut ast::Query) -> Result<()> {
    outcome(query.visit(&mut Scopes(Vec::new())))
}

/// The WINDOW clause of each open query and SELECT.
struct Scopes(Vec<Vec<NamedWindowDefinition>>);

impl VisitorMut for Scopes {
    type Break = Error;

    /// Its ORDER BY is outside its SELECT.
    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        self.0.push(query.body.as_select().map(|select| select.named_window.clone()).unwrap_or_default());
        Continue(())
    }

    fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<Error> {
        self.0.pop();
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        self.0.push(std::mem::take(&mut select.named_window));
        Continue(())
    }

    fn post_visit_select(&mut self, _: &mut ast::Select) -> ControlFlow<Error> {
        self.0.pop();
        Continue(())
    }

    /// What is copied in is not visited, so a window that names itself cannot go on for ever.
    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        let (Expr::Function(ast::Function { over: Some(over), .. }), Some(known)) = (expr, self.0.last()) else {
            return Continue(());
        };
        let whole = match &*over {
            WindowType::NamedWindow(name) => named(name, known),
            WindowType::WindowSpec(own) => completed(own, known),
        };
        flow(whole.and_then(with_sane_frame).map(|whole| *over = WindowType::WindowSpec(whole)))
    }
}

/// DataFusion adds a bound to a row's number, which may wrap.
fn with_sane_frame(window: WindowSpec) -> Result<WindowSpec> {
    let frames = window.window_frame.iter().filter(|frame| frame.units != WindowFrameUnits::Range);
    for bound in frames.flat_map(|frame| [&frame.start_bound].into_iter().chain(&frame.end_bound)) {
        if let Preceding(Some(count)) | Following(Some(count)) = bound
            && count.to_string().trim_matches('\'').parse::<u64>().is_ok_and(|count| count > i64::MAX as u64)
        {
            bail!(Query, "a frame cannot reach {count} rows; write UNBOUNDED");
        }
    }
    Ok(window)
}

/// A window may build on those before it.
fn named(name: &Ident, known: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    let Some(at) = known.iter().position(|own| own.0.value.eq_ignore_ascii_case(&name.value)) else {
        bail!(Query, "there is no window {name}");
    };
    match &known[at].1 {
        NamedWindowExpr::NamedWindow(other) => named(other, &known[..at]),
        NamedWindowExpr::WindowSpec(own) => completed(own, &known[..at]),
    }
}

fn completed(own: &WindowSpec, known: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    let Some(name) = &own.window_name else { return Ok(own.clone()) };
    let mut whole = named(name, known)?;
    let repeats_order = !own.order_by.is_empty() && !whole.order_by.is_empty();
    if !own.partition_by.is_empty() || repeats_order || whole.window_frame.is_some() {
        bail!(Query, "the window {name} can be given only an ORDER BY that it lacks and a frame, if it has no frame");
    }
    whole.order_by.extend(own.order_by.iter().cloned());
    Ok(WindowSpec { window_frame: own.window_frame.clone(), ..whole })
}
