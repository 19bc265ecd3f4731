//! Expressions that hold no operator at their top: literals, names, lambdas and the forms with keywords inside.

use super::ast::{Aliased, Binding, Expr, ExprKind, Lambda, Name};
use super::expr::builtin;
use super::lexer::Kind;
use super::{Parser, Result, fail};
use crate::Value;
use crate::check::parse_value;
use itertools::Either;
use std::sync::Arc;
use weir_types::YqlType;

impl Parser<'_> {
    pub(super) fn primary(&mut self) -> Result<Expr> {
        let start = self.span();
        let kind = match self.kind() {
            Kind::Number => self.number(false)?,
            Kind::String if self.token(0).in_export => self.export_string()?,
            Kind::String => match self.string()? {
                (bytes, Some(ty)) => ExprKind::Literal(parse_value(&ty, &bytes, start)?, ty),
                (bytes, None) => ExprKind::Text(bytes.into()),
            },
            Kind::Binding => ExprKind::Binding(self.read_binding()?.text),
            Kind::Word | Kind::QuotedName => self.word()?,
            _ if self.sees(".") && self.token(1).kind == Kind::Number => self.number(false)?,
            _ if self.sees_lambda() => self.lambda()?,
            _ if self.eat("(") => {
                if self.sees_any(&["SELECT", "FROM"]) || self.sees_set_operation() {
                    let query = self.query()?;
                    self.expect(")")?;
                    ExprKind::Subquery(query)
                } else {
                    let mut items = self.until(")", Self::expr)?;
                    let comma = self.tokens[self.at - 2].span;
                    if items.len() == 1 && &self.text[comma.start as usize..comma.end as usize] != "," {
                        return Ok(items.remove(0));
                    }
                    ExprKind::Tuple(items)
                }
            }
            _ if self.eat("[") => builtin("AsList", self.until("]", Self::expr)?),
            _ if self.eat("<|") => self.struct_literal()?,
            _ if self.eat("{") => self.dict()?,
            _ => return Err(self.expected("an expression")),
        };
        Ok(self.node(start, kind))
    }

    /// As in standard SQL, a string is text, and a name may be in double quotes.
    fn export_string(&mut self) -> Result<ExprKind> {
        let (span, may_be_name) = (self.span(), self.source(0).starts_with('"'));
        let (bytes, ty) = self.string()?;
        Ok(match (str::from_utf8(&bytes), ty) {
            (Ok(text), None) if may_be_name => ExprKind::NameOrText(text.into()),
            (text, ty) => {
                let ty = ty.unwrap_or(if text.is_ok() { YqlType::Utf8 } else { YqlType::String });
                ExprKind::Literal(parse_value(&ty, &bytes, span)?, ty)
            }
        })
    }

    fn word(&mut self) -> Result<ExprKind> {
        if let Some(value) = self.choose(&[("TRUE", true), ("FALSE", false)]) {
            return Ok(ExprKind::Literal(Value::Bool(value), YqlType::Bool));
        } else if self.eat("NULL") {
            return Ok(ExprKind::Literal(Value::Null, YqlType::Null));
        } else if self.eat("CASE") {
            return self.case();
        } else if self.sees_call("EXISTS") {
            self.advance();
            return Ok(ExprKind::Exists(Box::new(self.nested(Self::primary)?)));
        }
        let forms = ["CAST", "BITCAST", "DECIMAL", "JSON_VALUE", "JSON_EXISTS", "JSON_QUERY"];
        if let Some(form) = forms.into_iter().find(|form| self.sees_call(form)) {
            self.at += 2;
            let kind = match form {
                "CAST" | "BITCAST" => {
                    let value = self.expr()?;
                    self.expect("AS")?;
                    builtin(form, [value, self.type_expr()?])
                }
                "DECIMAL" => {
                    let (span, (text, _)) = (self.span(), self.string()?);
                    self.expect(",")?;
                    let ty = self.decimal_parameters()?;
                    ExprKind::Literal(parse_value(&ty, &text, span)?, ty)
                }
                _ => self.json_form(form)?,
            };
            self.expect(")")?;
            return Ok(kind);
        }
        if !self.sees_name() {
            return Err(self.expected("an expression"));
        }
        if self.sees_call("EXTRACT") && self.source(3).eq_ignore_ascii_case("FROM") {
            fail!(self.span(), "YQL has no EXTRACT; use DateTime::GetYear(t), DateTime::GetMonth(t) and so on");
        } else if self.sees_any(&["DATE", "TIMESTAMP", "INTERVAL"]) && self.token(1).kind == Kind::String {
            let examples = r#"Date("2024-05-06"), Timestamp("2024-05-06T07:00:00Z") or Interval("P7D")"#;
            fail!(self.span(), "write a time or an interval as a call, such as {examples}");
        }
        let name = self.name()?.text;
        if self.sees("::") && self.source(3) == "(" {
            self.at += 2;
            return Ok(ExprKind::Name(format!("{name}::{}", self.advance())));
        }
        if self.sees("::") && crate::library::is_module(&name) {
            self.at += 2;
            return Ok(ExprKind::Name(format!("{name}::{}", self.any_name()?.text)));
        }
        Ok(ExprKind::Name(name))
    }

    fn case(&mut self) -> Result<ExprKind> {
        let subject = if self.sees("WHEN") { None } else { Some(Box::new(self.expr()?)) };
        let mut branches = Vec::new();
        while branches.is_empty() || self.sees("WHEN") {
            self.expect("WHEN")?;
            let test = self.expr()?;
            self.expect("THEN")?;
            branches.push((test, self.expr()?));
        }
        if self.sees("END") {
            fail!(self.span(), "CASE needs an ELSE; write ELSE NULL if there is no other value");
        }
        self.expect("ELSE")?;
        let otherwise = Box::new(self.expr()?);
        self.expect("END")?;
        Ok(ExprKind::Case { subject, branches, otherwise })
    }

    fn struct_literal(&mut self) -> Result<ExprKind> {
        let members = self.until("|>", |parser| {
            let is_plain = matches!(parser.kind(), Kind::Word | Kind::QuotedName | Kind::String)
                && parser.source(1) == ":"
                && parser.source(2) != ":";
            let name = if is_plain { Either::Left(parser.name_or_string()?) } else { Either::Right(parser.expr()?) };
            parser.expect(":")?;
            Ok((name, parser.expr()?))
        })?;
        if members.iter().all(|(name, _)| name.is_left()) {
            let members = members.into_iter().map(|(name, expr)| Aliased { expr, alias: name.left() });
            return Ok(ExprKind::Builtin("AsStruct", members.collect()));
        }
        let text = |name: Name| Expr { kind: ExprKind::Text(name.text.as_bytes().into()), span: name.span };
        Ok(builtin("_Struct", members.into_iter().flat_map(|(name, value)| [name.right_or_else(text), value])))
    }

    fn dict(&mut self) -> Result<ExprKind> {
        let mut has_values = None;
        let items = self.until("}", |parser| {
            let (start, key) = (parser.span(), parser.expr()?);
            if !*has_values.get_or_insert(parser.sees(":")) {
                return Ok(key);
            }
            parser.expect(":")?;
            let pair = ExprKind::Tuple(vec![key, parser.expr()?]);
            Ok(parser.node(start, pair))
        })?;
        Ok(builtin(if has_values == Some(false) { "AsSet" } else { "AsDict" }, items))
    }

    fn sees_lambda(&self) -> bool {
        let in_head =
            |ahead: &usize| self.token(*ahead).kind == Kind::Binding || matches!(self.source(*ahead), "," | "?");
        let close = 1 + (1..).take_while(in_head).count();
        self.sees("(") && [")", "-", ">"].iter().zip(close..).all(|(symbol, ahead)| self.source(ahead) == *symbol)
    }

    fn lambda(&mut self) -> Result<ExprKind> {
        self.advance();
        let head = self.until(")", |parser| Ok((parser.binding_name()?, parser.eat("?"))))?;
        let required = head.iter().take_while(|(_, optional)| !optional).count();
        if let Some((name, _)) = head[required..].iter().find(|(_, optional)| !optional) {
            fail!(name.span, "a required parameter cannot follow an optional one");
        }
        self.expect("->")?;
        let (mut bindings, outer_locals) = (Vec::new(), self.locals.len());
        self.locals.extend(head.iter().map(|(name, _)| name.text.clone()));
        let close = if self.eat("{") {
            while !self.eat("RETURN") {
                if self.kind() != Kind::Binding {
                    return Err(self.expected("`$name = ...;` or RETURN"));
                }
                let binding = self.binding()?;
                self.locals.extend(binding.names.iter().map(|name| name.text.clone()));
                if self.locals.len() > crate::limits::EXPRESSION_DEPTH as usize {
                    fail!(binding.value.span, "a lambda has more than {} names", crate::limits::EXPRESSION_DEPTH);
                }
                bindings.push(binding);
                self.expect(";")?;
            }
            "}"
        } else {
            self.expect("(")?;
            ")"
        };
        let body = self.expr()?;
        self.locals.truncate(outer_locals);
        while close == "}" && self.eat(";") {}
        self.expect(close)?;
        let parameters = head.into_iter().map(|(name, _)| name).collect();
        Ok(ExprKind::Lambda(Arc::new(Lambda { parameters, required, bindings, body })))
    }

    pub(super) fn binding(&mut self) -> Result<Binding> {
        let names = self.commas(Self::binding_name)?;
        self.expect("=")?;
        let start = self.span();
        let value = if self.sees_any(&["SELECT", "FROM"]) || self.sees_set_operation() {
            let query = self.query()?;
            self.node(start, ExprKind::Subquery(query))
        } else if self.source(1) == "<" && self.sees_any(&["STRUCT", "LIST", "TUPLE", "DICT", "SET", "OPTIONAL"]) {
            self.type_expr()?
        } else {
            self.expr()?
        };
        Ok(Binding { names, value, is_repeated: false })
    }

    /// Whether a query in parentheses comes next, and is then joined to another.
    fn sees_set_operation(&self) -> bool {
        if !self.sees("(") || !self.source(1).eq_ignore_ascii_case("SELECT") {
            return false;
        }
        let mut depth = 0;
        let close = (0..self.tokens.len() - self.at).find(|ahead| {
            depth += i32::from(self.source(*ahead) == "(") - i32::from(self.source(*ahead) == ")");
            depth == 0
        });
        close.is_some_and(|close| {
            ["UNION", "INTERSECT", "EXCEPT"].iter().any(|word| self.source(close + 1).eq_ignore_ascii_case(word))
        })
    }

    /// The inside of a SQL/JSON form. Its clauses become named arguments, and its variables a struct.
    fn json_form(&mut self, form: &'static str) -> Result<ExprKind> {
        let start = self.span();
        let mut args = vec![Aliased::from(self.expr()?)];
        self.expect(",")?;
        args.push(self.expr()?.into());
        let variables = self.after("PASSING", |parser| parser.commas(Self::aliased))?.unwrap_or_default();
        args.push(self.node(start, ExprKind::Builtin("AsStruct", variables)).into());
        while !self.sees(")") {
            let span = self.span();
            let word = |text: &str| Expr { kind: ExprKind::Text(text.as_bytes().into()), span };
            let (clause, expr) = if self.eat("RETURNING") {
                ("RETURNING", self.type_expr()?)
            } else if let Some(wrapper) = self.choose(&[
                ("WITHOUT", "WITHOUT"),
                ("WITH CONDITIONAL", "CONDITIONAL"),
                ("WITH UNCONDITIONAL", "UNCONDITIONAL"),
                ("WITH", "UNCONDITIONAL"),
            ]) {
                self.eat("ARRAY");
                self.expect("WRAPPER")?;
                ("WRAPPER", word(wrapper))
            } else {
                let actions = ["NULL", "ERROR", "TRUE", "FALSE", "UNKNOWN", "EMPTY ARRAY", "EMPTY OBJECT", "DEFAULT"];
                let action =
                    self.choose(&actions.map(|action| (action, action))).ok_or_else(|| self.expected("`)`"))?;
                let mut parts = vec![word(action)];
                if action == "DEFAULT" {
                    parts.push(self.expr()?);
                }
                let event = self.choose(&[("ON EMPTY", "ON EMPTY"), ("ON ERROR", "ON ERROR")]);
                (event.ok_or_else(|| self.expected("ON EMPTY or ON ERROR"))?, self.node(span, ExprKind::Tuple(parts)))
            };
            args.push(Aliased { expr, alias: Some(Name { text: clause.to_owned(), span }) });
        }
        Ok(ExprKind::Builtin(form, args))
    }
}
