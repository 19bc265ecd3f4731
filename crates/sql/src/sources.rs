//! What FROM reads. Each source is taken out of the tree, and a table named by its position is left there.

use crate::hint::hint_of;
use crate::parameters::constant_text;
use crate::statement::read_only;
use crate::{flow, quoted};
use datafusion::sql::sqlparser::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, SetExpr, TableAlias, TableFactor, VisitorMut,
};
use itertools::Itertools;
use std::fmt;
use std::ops::ControlFlow;
use weir_types::lake::{FileScan, Files, Hint, KEY};
use weir_types::{Error, Result, bail, error};

/// No name in a statement's text can have this quote.
const MARK: char = '[';
const MAX_EXPRESSION_DEPTH: usize = 500;
const MAX_SOURCES: usize = 1000;

#[derive(Debug, Clone)]
pub enum Source {
    Files(FileScan),
    /// `list(url)`
    List(String),
    /// The parts of its name, joined by `/`.
    Table(String),
}

impl Source {
    pub fn has_key(&self) -> bool {
        match self {
            Self::Files(scan) => scan.has_key(),
            Self::List(url) => url.contains(KEY),
            Self::Table(_) => false,
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Files(scan) => scan.files.fmt(f),
            Self::List(text) | Self::Table(text) => f.write_str(text),
        }
    }
}

#[derive(Default)]
pub(crate) struct Sources {
    pub found: Vec<Source>,
    /// For each open query, the names of its WITH, and how many of those can be seen so far.
    scopes: Vec<(Vec<String>, usize)>,
    depth: usize,
}

/// The position of the source that a table's name stands for.
pub(crate) fn position_of(name: &str) -> Option<usize> {
    name.strip_prefix("source #")?.parse().ok()
}

impl VisitorMut for Sources {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        let named = query.with.iter().flat_map(|with| &with.cte_tables);
        let names = named.map(|own| own.alias.name.value.to_lowercase()).collect_vec();
        let is_recursive = query.with.as_ref().is_some_and(|with| with.recursive);
        self.scopes.push((names, if is_recursive { usize::MAX } else { 0 }));
        flow(check_reads(&query.body, 0))
    }

    fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<Error> {
        self.scopes.pop();
        // The first queries inside one are those of its WITH.
        self.scopes.last_mut().into_iter().for_each(|(_, seen)| *seen = seen.saturating_add(1));
        flow(Ok(()))
    }

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        if select.flavor == ast::SelectFlavor::FromFirstNoSelect {
            select.projection = vec![ast::SelectItem::Wildcard(Default::default())];
        }
        select.flavor = ast::SelectFlavor::Standard;
        flow(match (&mut select.from[..], &select.selection) {
            _ if select.into.is_some() => Err(read_only()),
            ([only], Some(filter)) if only.joins.is_empty() => self.take(&mut only.relation, Some(filter)),
            _ => Ok(()),
        })
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        flow(self.take(factor, None))
    }

    fn pre_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<Error> {
        self.depth += 1;
        flow(if self.depth > MAX_EXPRESSION_DEPTH { Err(too_deep()) } else { Ok(()) })
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<Error> {
        self.depth -= 1;
        flow(Ok(()))
    }
}

fn too_deep() -> Error {
    error!(Query, "a chain of operators may be at most {MAX_EXPRESSION_DEPTH} long; for many values, use IN")
}

fn check_reads(body: &SetExpr, depth: usize) -> Result<()> {
    match body {
        _ if depth > MAX_EXPRESSION_DEPTH => Err(too_deep()),
        // DataFusion would not count the copies of a row.
        SetExpr::SetOperation { op, set_quantifier: ast::SetQuantifier::All, .. } if *op != ast::SetOperator::Union => {
            Err(error!(Unsupported, "{op} ALL is not supported; number the copies of each row with row_number()"))
        }
        SetExpr::SetOperation { left, right, .. } => {
            check_reads(left, depth + 1).and_then(|()| check_reads(right, depth + 1))
        }
        SetExpr::Select(_) | SetExpr::Query(_) | SetExpr::Values(_) => Ok(()),
        _ => Err(read_only()),
    }
}

impl Sources {
    fn take(&mut self, factor: &mut TableFactor, filter: Option<&Expr>) -> Result<()> {
        let TableFactor::Table { name, alias, args, sample, version, .. } = factor else {
            return match factor {
                TableFactor::Derived { sample: Some(_), .. } => bail!(Unsupported, "TABLESAMPLE is not supported"),
                _ => Ok(()),
            };
        };
        if sample.is_some() || version.is_some() {
            bail!(Unsupported, "TABLESAMPLE and AT are not supported");
        }
        let parts = name.0.iter().filter_map(|part| part.as_ident()).collect_vec();
        let Some(&last) = parts.last().filter(|last| last.quote_style != Some(MARK)) else { return Ok(()) };
        let (mut shown, folded) = (last.value.clone(), last.value.to_lowercase());
        let is_named = |(names, seen): &(Vec<String>, usize)| names.iter().take(*seen).contains(&folded);
        let mut source = match (&parts[..], &args) {
            ([_], Some(_)) if matches!(&*folded, "range" | "generate_series") => {
                let column = ast::TableAliasColumnDef::from_name(&folded);
                let alias = alias.get_or_insert_with(|| alias_of(&folded));
                alias.columns.extend(alias.columns.is_empty().then_some(column));
                return Ok(());
            }
            (_, Some(args)) => {
                shown = if self.found.is_empty() { folded.clone() } else { format!("{folded}_{}", self.found.len()) };
                function(&folded, &args.args).map_err(|error| error.context(&folded))?
            }
            ([_], None) if self.scopes.iter().any(is_named) => return Ok(()),
            ([file], None) if file.quote_style == Some('\'') || folded.ends_with(".parquet") => {
                shown =
                    file.value.rsplit('/').next().and_then(|name| name.split('.').next()).unwrap_or_default().into();
                Source::Files(FileScan::of(Files::Paths(vec![file.value.clone()])))
            }
            ([glue, database, table], None) if glue.value.eq_ignore_ascii_case("glue") => {
                Source::Files(FileScan::of(Files::Glue {
                    database: database.value.clone(),
                    table: table.value.clone(),
                }))
            }
            _ => {
                shown = last.value.rsplit('/').next().unwrap_or_default().into();
                Source::Table(parts.iter().map(|part| &part.value).join("/"))
            }
        };
        let alias = alias.get_or_insert_with(|| alias_of(&shown));
        if let Source::Files(scan) = &mut source {
            let filter = filter.filter(|_| alias.columns.is_empty());
            scan.hint = filter.map_or(Hint::Unknown, |filter| hint_of(filter, &alias.name.value));
        }
        if self.found.len() == MAX_SOURCES {
            bail!(Query, "a statement may read at most {MAX_SOURCES} sources; give parquet_scan a list of files");
        }
        (*name, *args) =
            (ObjectName::from(vec![Ident::with_quote(MARK, format!("source #{}", self.found.len()))]), None);
        self.found.push(source);
        Ok(())
    }
}

fn alias_of(name: &str) -> TableAlias {
    TableAlias { explicit: true, name: quoted(name), columns: Vec::new(), at: None }
}

fn function(name: &str, args: &[FunctionArg]) -> Result<Source> {
    let first = match args.first() {
        Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(first))) => Some(first),
        _ => None,
    };
    let text =
        || first.and_then(constant_text).ok_or_else(|| error!(Query, "its first argument must be constant text"));
    let mut scan = FileScan::of(match (name, first) {
        ("parquet_scan" | "read_parquet", Some(Expr::Array(paths))) => {
            let paths: Option<Vec<_>> = paths.elem.iter().map(constant_text).collect();
            let paths = paths.filter(|paths| !paths.is_empty());
            Files::Paths(paths.ok_or_else(|| error!(Query, "its list must hold one path or more, as constant text"))?)
        }
        ("parquet_scan" | "read_parquet", _) => Files::Paths(vec![text()?]),
        ("glue", _) => Files::glue(&text()?).map_err(|message| error!(Query, "{message}"))?,
        ("list", _) if args.len() == 1 => return text().map(Source::List),
        ("list", _) => bail!(Query, "it takes one URL, such as 's3://bucket/'"),
        _ => bail!(Unsupported, "there is no such source; there are parquet_scan, read_parquet, glue, list and range"),
    });
    for arg in &args[1..] {
        let (name, value) = match arg {
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
            | FunctionArg::ExprNamed { name: Expr::Identifier(name), arg: FunctionArgExpr::Expr(value), .. } => {
                (name, value)
            }
            FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::BinaryOp {
                left,
                op: ast::BinaryOperator::Eq,
                right,
            })) if let Expr::Identifier(name) = &**left => (name, &**right),
            _ => bail!(Query, "after its first argument come only options, such as filename = true"),
        };
        let is_on = match &*value.to_string().to_lowercase() {
            "true" | "1" => true,
            "false" | "0" => false,
            _ => bail!(Query, "the option {name} must be true or false"),
        };
        scan.set_option(&name.value, is_on).map_err(|message| error!(Query, "{message}"))?;
    }
    Ok(Source::Files(scan))
}
