//! The type checker: syntax tree to typed plan.
//!
//! Names are resolved and lambdas expanded here, so the plan holds neither. An expression is checked to a [`Term`],
//! of which only values reach the plan.

mod aggregate;
mod alter;
mod call;
mod compare;
mod convert;
mod ddl;
mod export;
mod expr;
mod files;
mod join;
mod names;
mod object;
mod operator;
mod query;
mod scope;
mod search;
mod setting;
mod source;
mod topic;
mod total_order;
mod transfer;
mod transformation;
mod types;
mod view;
mod view_table;
mod write;

pub(crate) use aggregate::Aggregation;
pub(crate) use call::{Arg, Call};
pub(crate) use compare::key_form;
pub(crate) use convert::{cast, implicit, parse_value};
pub(crate) use expr::{and, build_struct, build_tuple, member, not};
pub(crate) use names::Term;
use object::Object;
pub(crate) use transformation::transformation;
pub use types::TypeClass;
pub(crate) use types::{check_type_size, optional_if};
pub(crate) use view::relocate;

use crate::syntax::{Result, Span, ast, fail, suggestion};
use crate::{Catalog, ColumnId, Dialect, Field, Script, Statement, VariableId};
use std::collections::{HashMap, HashSet};
use weir_types::{Column, YqlType};

pub(crate) struct Checker<'c> {
    text: &'c str,
    catalog: &'c dyn Catalog,
    /// What earlier statements of the script create (`Some`) or drop (`None`).
    overlay: HashMap<String, Option<Object>>,
    /// The TEMP tables of the present transaction.
    temporaries: Vec<String>,
    open_views: Vec<String>,
    pub pragmas: Pragmas,
    parameters: Vec<Column>,
    names: names::Names,
    scope: scope::Scope,
    /// The statements so far that change view tables.
    view_changes: Vec<Statement>,
    /// The columns that are `ydbview_like`, under any name.
    combined: HashSet<ColumnId>,
    /// The columns of view tables and physical tables, whose numbers may be compared with quoted ones.
    of_view_tables: HashSet<ColumnId>,
    /// Present while a transfer's lambda is checked.
    pub transfer: Option<transformation::InTransfer>,
    /// Whether an export's arguments are being checked.
    in_export: bool,
    dialect: Dialect,
    file_use: files::FileUse,
    last_id: u32,
    nesting: u32,
}

#[derive(Default)]
pub(crate) struct Pragmas {
    path_prefix: String,
    positional_union: bool,
    real_division: bool,
    pub checked_ops: bool,
    unicode_literals: bool,
    ansi_in: bool,
    ansi_current_row: bool,
    pub ansi_rank: bool,
    pub yson_lenient: bool,
    pub yson_auto_convert: bool,
}

impl Pragmas {
    fn of(dialect: Dialect) -> Self {
        let ansi = dialect == Dialect::Query;
        Self { ansi_in: ansi, ansi_current_row: ansi, ..Self::default() }
    }
}

type Switch = fn(&mut Pragmas, bool);

/// Pragmas that are on or off. Each also has a form that starts with `Disable`.
const SWITCHES: [(&str, Switch); 15] = [
    ("PositionalUnionAll", |pragmas, on| pragmas.positional_union = on),
    ("ClassicDivision", |pragmas, on| pragmas.real_division = !on),
    ("CheckedOps", |pragmas, on| pragmas.checked_ops = on),
    ("UnicodeLiterals", |pragmas, on| pragmas.unicode_literals = on),
    ("AnsiInForEmptyOrNullableItemsCollections", |pragmas, on| pragmas.ansi_in = on),
    ("AnsiCurrentRow", |pragmas, on| pragmas.ansi_current_row = on),
    ("AnsiRankForNullableKeys", |pragmas, on| pragmas.ansi_rank = on),
    ("yson.Strict", |pragmas, on| pragmas.yson_lenient = !on),
    ("yson.DisableStrict", |pragmas, on| pragmas.yson_lenient = on),
    ("yson.AutoConvert", |pragmas, on| pragmas.yson_auto_convert = on),
    // The parser acts on this one.
    ("AnsiOptionalAs", |_, _| ()),
    // These ask for what Weir always does.
    ("OrderedColumns", |_, _| ()),
    ("AnsiImplicitCrossJoin", |_, _| ()),
    ("SimpleColumns", |_, _| ()),
    ("CoalesceJoinKeysOnQualifiedAll", |_, _| ()),
];

pub(crate) fn script(
    text: &str,
    statements: &[ast::Statement],
    catalog: &dyn Catalog,
    dialect: Dialect,
    ended: usize,
    given: &[Column],
) -> Result<Script> {
    let mut checker = Checker::new(text, catalog, dialect);
    checker.file_use.may_skip = true;
    match check_all(&mut checker, statements, ended, given) {
        // The files that were left unopened may have the column.
        Err(fault) if checker.file_use.has_skipped && fault.message.contains("column") => {
            check_all(&mut Checker::new(text, catalog, dialect), statements, ended, given)
        }
        checked => checked,
    }
}

fn check_all(
    checker: &mut Checker,
    statements: &[ast::Statement],
    mut ended: usize,
    given: &[Column],
) -> Result<Script> {
    let declared = statements.iter().filter_map(|statement| match statement {
        ast::Statement::Declare { name, .. } => Some(&name.text),
        _ => None,
    });
    let declared: HashSet<_> = declared.collect();
    for Column { name, ty } in given.iter().filter(|parameter| !declared.contains(&parameter.name)) {
        checker.declare(&ast::Name { text: name.clone(), span: Span::default() }, ty)?;
    }
    let (mut checked, mut committed, mut open) = (Vec::new(), (HashMap::new(), 0), None);
    for statement in statements {
        match statement {
            ast::Statement::Boundary(..) if ended > 0 => ended -= 1,
            ast::Statement::Boundary(ast::Boundary::Begin, span) if open.is_some() => {
                fail!(*span, "a transaction is already open; end it with COMMIT or ROLLBACK")
            }
            ast::Statement::Boundary(boundary, span) => {
                checked.extend(checker.drop_temporaries());
                open = (*boundary == ast::Boundary::Begin).then_some(*span);
                if *boundary == ast::Boundary::Rollback {
                    checker.overlay.clone_from(&committed.0);
                    checker.view_changes.truncate(committed.1);
                } else {
                    committed = (checker.overlay.clone(), checker.view_changes.len());
                }
                checked.extend(checker.statement(statement)?);
            }
            // A name for a table that has since been dropped is missed only if it is used again.
            ast::Statement::Bind(_) if ended > 0 => _ = checker.statement(statement),
            ast::Statement::Pragma { .. } | ast::Statement::Declare { .. } => _ = checker.statement(statement)?,
            _ if ended > 0 => {}
            _ => checked.extend(checker.statement(statement)?),
        }
    }
    if let Some(span) = open {
        fail!(span, "this transaction has no COMMIT or ROLLBACK; a transaction cannot outlast its script");
    }
    checked.extend(checker.drop_temporaries());
    let (parameters, reads_files) = (std::mem::take(&mut checker.parameters), checker.file_use.reads_files);
    Ok(Script { statements: checked, parameters, reads_files })
}

impl<'c> Checker<'c> {
    fn new(text: &'c str, catalog: &'c dyn Catalog, dialect: Dialect) -> Self {
        Self {
            text,
            catalog,
            overlay: HashMap::new(),
            temporaries: Vec::new(),
            open_views: Vec::new(),
            pragmas: Pragmas::of(dialect),
            parameters: Vec::new(),
            names: names::Names::default(),
            scope: scope::Scope::default(),
            view_changes: Vec::new(),
            combined: HashSet::new(),
            of_view_tables: HashSet::new(),
            transfer: None,
            in_export: false,
            dialect,
            file_use: files::FileUse::default(),
            last_id: 0,
            nesting: 0,
        }
    }

    fn statement(&mut self, statement: &ast::Statement) -> Result<Option<Statement>> {
        Ok(Some(match statement {
            ast::Statement::Pragma { name, values } => return self.pragma(name, values).map(|()| None),
            ast::Statement::Declare { name, ty } => return self.declare(name, ty).map(|()| None),
            ast::Statement::Bind(binding) => return self.bind_global(binding).map(|()| None),
            ast::Statement::Boundary(ast::Boundary::Rollback, _) => Statement::Rollback,
            ast::Statement::Boundary(..) => Statement::Commit,
            ast::Statement::Select(query) => {
                let relation = self.query(query, true)?;
                Statement::Select { columns: relation.columns(), relation }
            }
            ast::Statement::Export(export) => Statement::Export(Box::new(self.export(export)?)),
            ast::Statement::Describe(name) => {
                let relation = self.describe(name)?;
                Statement::Select { columns: relation.columns(), relation }
            }
            ast::Statement::ShowView(name) => {
                let relation = self.show_view(name)?;
                Statement::Select { columns: relation.columns(), relation }
            }
            ast::Statement::Schema(statement) => return self.schema_statement(statement),
            ast::Statement::Roles(changes) => Statement::Roles(changes.clone()),
            ast::Statement::Permissions { paths, changes } => {
                let paths = paths.iter().map(|path| self.path(path)).collect::<Result<_>>()?;
                Statement::Permissions { paths, changes: changes.clone() }
            }
            ast::Statement::Write { mode, table, columns, rows, returning } => {
                Statement::Write(self.write(*mode, table, columns, rows, returning)?)
            }
            ast::Statement::Change { table, set, filter, returning } => {
                Statement::Write(self.change(table, set, filter.as_ref(), returning)?)
            }
        }))
    }

    fn pragma(&mut self, name: &ast::Name, values: &[ast::Name]) -> Result<()> {
        let wanted = name.text.to_ascii_lowercase();
        if wanted == "tablepathprefix" {
            let [prefix] = values else { fail!(name.span, "TablePathPrefix takes one path") };
            self.pragmas.path_prefix.clone_from(&prefix.text);
            return Ok(());
        }
        // Weir gives no warnings, and always allows the other.
        if wanted == "warning" || wanted == "distinctoverwindow" {
            return Ok(());
        }
        let (wanted, enables) = wanted.strip_prefix("disable").map_or((&*wanted, true), |rest| (rest, false));
        let Some((_, switch)) = SWITCHES.iter().find(|(known, _)| known.eq_ignore_ascii_case(wanted)) else {
            let mut fault = name.span.unsupported(format!("PRAGMA {}", name.text));
            fault.message += &suggestion(&name.text, SWITCHES.iter().map(|switch| switch.0).chain(["TablePathPrefix"]));
            return Err(fault);
        };
        let value = match values {
            [] => Some(true),
            [value] => value.text.to_ascii_lowercase().parse().ok(),
            _ => None,
        };
        let Some(value) = value else { fail!(name.span, "PRAGMA {} takes \"true\" or \"false\"", name.text) };
        if value != enables && SWITCHES[11..].iter().any(|(fixed, _)| fixed.eq_ignore_ascii_case(wanted)) {
            return Err(name.span.unsupported("turning this pragma off"));
        }
        switch(&mut self.pragmas, value == enables);
        Ok(())
    }

    fn field(&mut self, name: impl Into<String>, ty: YqlType) -> Field {
        Field { id: ColumnId(self.variable().0), name: name.into(), ty }
    }

    fn variable(&mut self) -> VariableId {
        self.last_id += 1;
        VariableId(self.last_id)
    }

    /// Runs one level of the recursion. Lambdas can make it deeper than the syntax tree is.
    fn nested<T>(&mut self, span: Span, level: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting > 2 * crate::limits::EXPRESSION_DEPTH {
            fail!(span, "lambdas call one another too deeply");
        }
        self.nesting += 1;
        let checked = crate::limits::with_stack(|| level(self));
        self.nesting -= 1;
        checked
    }
}
