//! SELECT, and the rows that other statements take.

use super::ast::*;
use super::lexer::Kind;
use super::{Parser, Result, fail, suggestion};
use crate::JoinKind;
use itertools::Itertools;

const MAX_GROUPING_SETS: usize = 64;

/// Words that end a select item or a source, and so are not an alias written without AS.
#[rustfmt::skip]
const CLAUSE_WORDS: [&str; 27] = [
    "ASSUME", "CROSS", "EXCEPT", "EXCLUSION", "FLATTEN", "FULL", "GROUP", "INNER", "INTERSECT", "INTO", "JOIN", "LEFT",
    "NATURAL", "OFFSET", "ON", "ORDER", "RETURNING", "RIGHT", "SAMPLE", "TABLESAMPLE", "USING", "VIEW", "WINDOW", "WITH",
    "WITHOUT", "MATCH_RECOGNIZE", "SET",
];

const JOINS: [(&str, JoinKind); 13] = [
    ("JOIN", JoinKind::Inner),
    ("INNER JOIN", JoinKind::Inner),
    ("LEFT JOIN", JoinKind::Left),
    ("LEFT OUTER JOIN", JoinKind::Left),
    ("LEFT SEMI JOIN", JoinKind::LeftSemi),
    ("LEFT ONLY JOIN", JoinKind::LeftOnly),
    ("RIGHT JOIN", JoinKind::Right),
    ("RIGHT OUTER JOIN", JoinKind::Right),
    ("RIGHT SEMI JOIN", JoinKind::RightSemi),
    ("RIGHT ONLY JOIN", JoinKind::RightOnly),
    ("FULL JOIN", JoinKind::Full),
    ("FULL OUTER JOIN", JoinKind::Full),
    ("EXCLUSION JOIN", JoinKind::Full),
];

const SET_OPERATORS: [(&str, SetOperator); 7] = [
    ("UNION ALL", SetOperator::UnionAll),
    ("UNION DISTINCT", SetOperator::Union),
    ("UNION", SetOperator::Union),
    ("INTERSECT DISTINCT", SetOperator::Intersect),
    ("INTERSECT", SetOperator::Intersect),
    ("EXCEPT DISTINCT", SetOperator::Except),
    ("EXCEPT", SetOperator::Except),
];

pub(super) const FILE_SOURCES: [&str; 3] = ["PARQUET_SCAN", "READ_PARQUET", "GLUE"];

impl Parser<'_> {
    pub(super) fn query(&mut self) -> Result<Box<Query>> {
        self.nested(|parser| {
            let span = parser.span();
            let (first, mut rest) = (parser.operand()?, Vec::new());
            loop {
                parser.refuse(&["INTERSECT ALL", "EXCEPT ALL"])?;
                let Some(operator) = parser.choose(&SET_OPERATORS) else { break };
                rest.push((operator, parser.operand()?));
            }
            parser.refuse(&["ASSUME ORDER BY"])?;
            let order = parser.order_by()?;
            let (mut limit, mut offset) = (parser.after("LIMIT", Self::expr)?, parser.after("OFFSET", Self::expr)?);
            if limit.is_some() && offset.is_none() && parser.eat(",") {
                offset = limit.replace(parser.expr()?);
            }
            if parser.sees("UNION") {
                fail!(parser.span(), "ORDER BY and LIMIT go after the last SELECT of a UNION, or in parentheses");
            }
            parser.refuse(&["INTO RESULT"])?;
            Ok(Box::new(Query { first, rest, order, limit, offset, span }))
        })
    }

    pub(super) fn rows(&mut self) -> Result<Rows> {
        if !self.eat("VALUES") {
            return Ok(Rows::Query(self.query()?));
        }
        Ok(Rows::Values(self.commas(|parser| {
            let start = parser.span();
            Ok(Row { values: parser.parenthesized(Self::expr)?, span: parser.since(start) })
        })?))
    }

    /// `VALUES ...` as `SELECT * FROM (VALUES ...)`.
    pub(super) fn values_query(&mut self) -> Result<Box<Query>> {
        let (span, kind) = (self.span(), SourceKind::Rows(self.rows()?));
        let source =
            Source { kind, index: None, alias: None, column_names: Vec::new(), flatten: None, any: false, span };
        let select =
            Select { items: vec![Item::All(None, span)], from: Some((source, Vec::new())), span, ..Select::default() };
        let first = Operand::Select(Box::new(select));
        Ok(Box::new(Query { first, rest: Vec::new(), order: Vec::new(), limit: None, offset: None, span }))
    }

    fn operand(&mut self) -> Result<Operand> {
        if !self.eat("(") {
            return Ok(Operand::Select(Box::new(self.select()?)));
        }
        let query = self.query()?;
        self.expect(")")?;
        Ok(Operand::Nested(query))
    }

    fn select(&mut self) -> Result<Select> {
        let mut select = Select { span: self.span(), from: self.after("FROM", Self::sources)?, ..Select::default() };
        self.expect("SELECT")?;
        select.distinct = self.choose(&[("DISTINCT", true), ("ALL", false)]).unwrap_or(false);
        loop {
            select.items.push(self.item()?);
            let ends = ["FROM", "WITHOUT", "UNION", "WHERE", "ORDER BY", "GROUP BY", "LIMIT", ";", ")"];
            if !self.eat(",") || self.kind() == Kind::End || self.sees_any(&ends) {
                break;
            }
        }
        select.without = self.after("WITHOUT", |parser| parser.commas(Self::expr))?.unwrap_or_default();
        self.clauses(&mut select)?;
        Ok(select)
    }

    /// All that follows the select list.
    pub(super) fn clauses(&mut self, select: &mut Select) -> Result<()> {
        if select.from.is_none() {
            select.from = self.after("FROM", Self::sources)?;
        }
        select.filter = self.after("WHERE", Self::expr)?;
        if self.eat("GROUP BY") || self.eat("GROUP COMPACT BY") {
            select.group = Some(self.group()?);
        }
        select.having = self.after("HAVING", Self::expr)?;
        if self.eat("WINDOW") {
            select.windows = self.commas(|parser| {
                let name = parser.name()?;
                parser.expect("AS")?;
                Ok((name, parser.window()?))
            })?;
        }
        Ok(())
    }

    pub(super) fn item(&mut self) -> Result<Item> {
        let start = self.span();
        if self.eat("*") {
            return Ok(Item::All(None, start));
        }
        if self.source(1) == "." && self.source(2) == "*" {
            let table = self.name()?;
            self.at += 2;
            return Ok(Item::All(Some(table), self.since(start)));
        }
        Ok(Item::One(Aliased { expr: self.expr()?, alias: self.alias()? }))
    }

    pub(super) fn alias(&mut self) -> Result<Option<Name>> {
        if self.eat("AS") {
            return self.name_or_string().map(Some);
        }
        if !self.sees_name() || self.sees_any(&CLAUSE_WORDS) {
            return Ok(None);
        }
        if !self.optional_as {
            return Err(self.expected("a comma, or AS before an alias (PRAGMA AnsiOptionalAs makes AS optional)"));
        }
        self.name().map(Some)
    }

    fn sources(&mut self) -> Result<(Source, Vec<Join>)> {
        let (first, mut joins) = (self.source_item()?, Vec::new());
        loop {
            self.refuse(&["NATURAL"])?;
            let (exclusive, cross) = (self.sees("EXCLUSION"), self.eat(",") || self.eat("CROSS JOIN"));
            let Some(kind) = (if cross { Some(JoinKind::Inner) } else { self.choose(&JOINS) }) else {
                return Ok((first, joins));
            };
            let mut join = Join { kind, exclusive, source: self.source_item()?, on: None, using: Vec::new() };
            if !cross {
                if self.eat("USING") {
                    join.using = if self.sees("(") { self.parenthesized(Self::name)? } else { vec![self.name()?] };
                } else {
                    join.on = Some(self.after("ON", Self::expr)?.ok_or_else(|| self.expected("ON or USING"))?);
                }
            }
            joins.push(join);
        }
    }

    fn source_item(&mut self) -> Result<Source> {
        let any = self.eat("ANY");
        let start = self.span();
        let kind = if self.eat("(") {
            let rows = self.rows()?;
            self.expect(")")?;
            SourceKind::Rows(rows)
        } else if self.kind() == Kind::Binding {
            SourceKind::Binding(self.primary()?)
        } else if self.sees_call("AS_TABLE") {
            self.advance();
            SourceKind::AsTable(self.primary()?)
        } else if self.sees_call("SEARCH") {
            self.at += 2;
            SourceKind::Search(self.until(")", Self::aliased)?)
        } else if FILE_SOURCES.iter().any(|name| self.sees_call(name)) {
            let is_glue = self.sees_call("GLUE");
            self.at += 2;
            SourceKind::Files { is_glue, args: self.until(")", Self::aliased)? }
        } else if self.source(1) == "(" {
            let mut fault = start.unsupported(format!("the table function `{}`", self.source(0)));
            fault.message += &suggestion(self.source(0), FILE_SOURCES.iter().chain(&["AS_TABLE", "SEARCH"]));
            return Err(fault);
        } else {
            SourceKind::Table(self.table_path()?)
        };
        let span = self.since(start);
        let is_path = matches!(kind, SourceKind::Table(_) | SourceKind::Binding(_));
        // VIEW PRIMARY KEY names the table itself.
        let index = if is_path && !self.eat("VIEW PRIMARY KEY") { self.after("VIEW", Self::name)? } else { None };
        self.refuse(&["WITH"])?;
        let (end, alias) = (self.since(start).end, self.alias()?);
        let path = match &kind {
            SourceKind::Table(path) => Some(path.text.clone()),
            SourceKind::Binding(Expr { kind: ExprKind::Binding(name), .. }) => Some(format!("{NAMED_PATH}{name}")),
            _ => None,
        };
        let alias_at = alias.is_none().then_some(end);
        self.paths_read.extend(path.map(|text| PathRead {
            path: Name { text, span },
            alias_at,
            statement: self.statements,
        }));
        let column_names = if alias.is_some() && self.sees("(") { self.parenthesized(Self::name)? } else { Vec::new() };
        self.refuse(&["SAMPLE", "TABLESAMPLE", "MATCH_RECOGNIZE"])?;
        Ok(Source { kind, index, alias, column_names, flatten: self.after("FLATTEN", Self::flatten)?, any, span })
    }

    pub(super) fn table_path(&mut self) -> Result<Name> {
        if self.kind() == Kind::Binding {
            let name = self.read_binding()?;
            return Ok(Name { text: format!("{NAMED_PATH}{}", name.text), ..name });
        }
        if self.sees("PUBLIC") && self.source(1) == "." {
            self.at += 2;
        }
        if self.kind() == Kind::String {
            fail!(self.span(), "a path goes in backquotes, not in quotes");
        }
        let path = self.name()?;
        if self.sees_any(&[".", "/", "-"]) {
            fail!(self.span(), "a path that holds `{}` goes in backquotes", self.source(0));
        }
        Ok(path)
    }

    fn flatten(&mut self) -> Result<Flatten> {
        if self.eat("COLUMNS") {
            return Ok(Flatten::Columns);
        }
        let modes = [("LIST", FlattenMode::List), ("DICT", FlattenMode::Dict), ("OPTIONAL", FlattenMode::Optional)];
        let mode = self.choose(&modes).unwrap_or(FlattenMode::Auto);
        self.expect("BY")?;
        Ok(Flatten::By(mode, if self.sees("(") { self.parenthesized(Self::aliased)? } else { vec![self.aliased()?] }))
    }

    fn group(&mut self) -> Result<Group> {
        let mut group = Group { keys: Vec::new(), sets: vec![Vec::new()] };
        self.commas(|parser| {
            let sets = parser.grouping_sets(&mut group.keys)?;
            let product = group.sets.iter().cartesian_product(&sets).take(MAX_GROUPING_SETS + 1);
            group.sets = product.map(|(a, b)| [&a[..], b].concat()).collect();
            if group.sets.len() > MAX_GROUPING_SETS {
                fail!(parser.span(), "GROUP BY has more than {MAX_GROUPING_SETS} grouping sets");
            }
            Ok(())
        })?;
        Ok(group)
    }

    /// One element of GROUP BY. Its keys are added to `keys`.
    fn grouping_sets(&mut self, keys: &mut Vec<Aliased>) -> Result<Vec<Vec<usize>>> {
        // A key, or several in parentheses that come and go together.
        let mut add = |unit: Aliased| {
            let first = keys.len();
            match unit {
                Aliased { expr: Expr { kind: ExprKind::Tuple(items), .. }, alias: None } => {
                    keys.extend(items.into_iter().map(Aliased::from))
                }
                key => keys.push(key),
            }
            (first..keys.len()).collect_vec()
        };
        if self.sees_call("ROLLUP") || self.sees_call("CUBE") {
            let is_cube = self.advance().eq_ignore_ascii_case("CUBE");
            let units = self.parenthesized(Self::aliased)?.into_iter().map(add).collect_vec();
            let enough = MAX_GROUPING_SETS + 1;
            return Ok(match is_cube {
                true => units.into_iter().powerset().take(enough).map(|set| set.concat()).collect(),
                false => (0..=units.len()).rev().take(enough).map(|length| units[..length].concat()).collect(),
            });
        }
        if self.eat("GROUPING SETS") {
            return Ok(self.nested(|parser| parser.parenthesized(|parser| parser.grouping_sets(keys)))?.concat());
        }
        Ok(vec![add(self.aliased()?)])
    }

    pub(super) fn order_by(&mut self) -> Result<Vec<OrderKey>> {
        if !self.eat("ORDER BY") {
            return Ok(Vec::new());
        }
        self.commas(|parser| {
            let expr = parser.expr()?;
            let descending = parser.choose(&[("ASC", false), ("DESC", true)]).unwrap_or(false);
            if parser.sees("NULLS") {
                fail!(parser.span(), "NULL always sorts as the smallest value; to move it, order by `x IS NULL` first");
            }
            Ok(OrderKey { expr, descending })
        })
    }

    pub(super) fn window(&mut self) -> Result<Window> {
        self.expect("(")?;
        let mut window = Window::default();
        if self.eat("PARTITION BY") || self.eat("PARTITION COMPACT BY") {
            window.partition = self.commas(Self::aliased)?;
        }
        window.order = self.order_by()?;
        self.refuse(&["GROUPS"])?;
        let span = self.span();
        if let Some(by_peers) = self.choose(&[("ROWS", false), ("RANGE", true)]) {
            let between = self.eat("BETWEEN");
            let start = self.frame_bound("UNBOUNDED PRECEDING")?;
            let end = if between {
                self.expect("AND").and_then(|()| self.frame_bound("UNBOUNDED FOLLOWING"))?
            } else {
                Bound::CurrentRow
            };
            window.frame = Some(Box::new(Frame { by_peers, start, end, span: self.since(span) }));
        }
        self.expect(")")?;
        Ok(window)
    }

    fn frame_bound(&mut self, unbounded: &str) -> Result<Bound> {
        if self.eat(unbounded) {
            return Ok(Bound::Unbounded);
        } else if self.eat("CURRENT ROW") {
            return Ok(Bound::CurrentRow);
        } else if self.sees("UNBOUNDED") {
            return Err(self.expected(unbounded));
        }
        let (rows, sign) = (self.expr()?, self.choose(&[("PRECEDING", -1), ("FOLLOWING", 1)]));
        sign.map(|sign| Bound::Rows(rows, sign)).ok_or_else(|| self.expected("PRECEDING or FOLLOWING"))
    }
}
