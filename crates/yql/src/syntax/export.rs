//! `SELECT ParallelExport(values USING PARAMETERS name = value, ...) OVER (...) FROM ...`

use super::ast::{Aliased, Export, Expr, ExprKind, Item, Select};
use super::{Parser, Result, fail};
use crate::library::is_export;

impl Parser<'_> {
    pub(super) fn sees_export(&self) -> bool {
        self.sees("SELECT") && is_export(self.source(1)) && self.source(2) == "("
    }

    pub(super) fn export(&mut self) -> Result<Export> {
        let mut select = Select { span: self.span(), ..Select::default() };
        self.advance();
        let name = self.name()?;
        self.advance();
        if self.sees_any(&["USING PARAMETERS", ")"]) {
            return Err(self.expected("the values to export, or `*`"));
        }
        select.items = self.commas(Self::exported)?;
        select.without = self.after("WITHOUT", |parser| parser.commas(Self::expr))?.unwrap_or_default();
        let parameters = self.after("USING PARAMETERS", |parser| parser.commas(Self::setting))?.unwrap_or_default();
        self.expect(")")?;

        let (mut partition, mut order) = (Vec::new(), Vec::new());
        if self.eat("OVER") {
            self.expect("(")?;
            if self.eat("PARTITION BY") {
                partition = self.commas(Self::aliased)?;
            } else {
                self.choose(&[("PARTITION AUTO", ()), ("PARTITION BEST", ()), ("PARTITION NODES", ())]);
            }
            order = self.order_by()?;
            if !self.eat(")") {
                return Err(self.expected("PARTITION AUTO, PARTITION BY, ORDER BY or `)`"));
            }
        }
        let alias = self.alias()?;
        if self.sees(",") {
            fail!(self.span(), "{} must be alone in its select list", name.text);
        }
        self.clauses(&mut select)?;
        if self.sees("ORDER BY") {
            fail!(self.span(), "to export rows in order, write OVER (ORDER BY ...)");
        } else if self.sees_any(&["LIMIT", "OFFSET", "UNION", "INTERSECT", "EXCEPT"]) {
            fail!(self.span(), "an export takes no {}; put it in a subquery in FROM", self.source(0).to_uppercase());
        }
        Ok(Export { name, select, parameters, partition, order, alias })
    }

    fn exported(&mut self) -> Result<Item> {
        Ok(match self.item()? {
            // By itself, a misspelt name would be exported as a string.
            Item::One(Aliased { expr: Expr { kind: ExprKind::NameOrText(name), span }, alias }) => {
                Item::One(Aliased { expr: Expr { kind: ExprKind::Name(name), span }, alias })
            }
            item => item,
        })
    }
}
