//! Evaluates SQL/JSON paths.

use super::compare::holds;
use super::json_text::{self as json, kind};
use super::json_walk::Step;
use itertools::Itertools;
use std::borrow::Cow;
use weir_types::text::{parse_float, push_float};
use weir_yql::{Comparison, JsonPath, Method, PathExpr};

/// A node of the document, or one that was computed.
pub type Item<'t> = Cow<'t, [u8]>;
/// What is wrong with the document, for this path.
pub type Outcome<T> = Result<T, &'static str>;

#[derive(Clone, Copy)]
struct Context<'t, 'c> {
    is_strict: bool,
    root: &'t [u8],
    variables: &'t [u8],
    current: Option<&'c Item<'t>>,
    last: Option<usize>,
}

/// Appends what the path finds.
pub fn evaluate<'t>(path: &'t JsonPath, root: &'t [u8], variables: &'t [u8], found: &mut Vec<Item<'t>>) -> Outcome<()> {
    let context = Context { is_strict: path.is_strict, root, variables, current: None, last: None };
    context.sequence(&path.expr).map(|items| found.extend(items))
}

/// The steps of the usual path, which has only names and positions.
pub fn plain_steps(mut expr: &PathExpr) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    loop {
        let (parent, step) = match expr {
            PathExpr::Root => return Some(steps),
            PathExpr::Member(parent, name) => (parent, Step::Name(name.clone())),
            PathExpr::Items(parent, ranges) => {
                let [(PathExpr::Literal(position), None)] = &ranges[..] else { return None };
                (parent, Step::Position(str::from_utf8(position).ok()?.parse().ok()?))
            }
            _ => return None,
        };
        steps.insert(0, step);
        expr = parent;
    }
}

/// Parts of an item, which borrow from the document if it does.
fn parts<'t>(item: &Item<'t>, pick: impl Fn(&[u8]) -> Vec<&[u8]>) -> Vec<Item<'t>> {
    match item {
        Cow::Borrowed(node) => pick(node).into_iter().map(Cow::Borrowed).collect(),
        Cow::Owned(node) => pick(node).into_iter().map(|part| part.to_vec().into()).collect(),
    }
}

fn number(value: f64) -> Outcome<Item<'static>> {
    let mut text = Vec::new();
    push_float(&mut text, value);
    if value.is_finite() { Ok(text.into()) } else { Err("a number is too large, or is divided by zero") }
}

impl<'t> Context<'t, '_> {
    fn sequence(self, expr: &'t PathExpr) -> Outcome<Vec<Item<'t>>> {
        let mut found = Vec::new();
        match expr {
            PathExpr::Root => found.push(self.root.into()),
            PathExpr::Current => found.push(self.current.ok_or("`@` is outside a filter")?.clone()),
            PathExpr::Last => found.push(number(self.last.ok_or("`last` is outside a subscript")? as f64 - 1.0)?),
            PathExpr::Variable(name) => found.extend(json::member(self.variables, name.as_bytes()).map(Cow::Borrowed)),
            PathExpr::Literal(text) => found.push(text.into()),
            PathExpr::Member(parent, name) => {
                for item in self.unpacked(parent)? {
                    let member = parts(&item, |node| json::member(node, name).into_iter().collect());
                    self.require(!member.is_empty(), "a member is missing")?;
                    found.extend(member);
                }
            }
            PathExpr::AllMembers(parent) => {
                for item in self.unpacked(parent)? {
                    self.require(kind(&item) == b'{', "an object is expected")?;
                    found.extend(parts(&item, |node| json::members(node).map(|(_, value)| value).collect()));
                }
            }
            PathExpr::AllItems(parent) => {
                for item in self.sequence(parent)? {
                    found.extend(self.as_array(item)?);
                }
            }
            PathExpr::Items(parent, ranges) => {
                for item in self.sequence(parent)? {
                    let items = self.as_array(item)?;
                    let position = |expr| {
                        Context { last: Some(items.len()), ..self }
                            .one_number(expr)
                            .map(|position| position.floor() as i64)
                    };
                    for (first, last) in ranges {
                        let (first, last) = (position(first)?, position(last.as_ref().unwrap_or(first))?);
                        self.require(
                            0 <= first && first <= last && last < items.len() as i64,
                            "a position is outside its array",
                        )?;
                        found.extend(
                            items
                                .iter()
                                .take(last.saturating_add(1).max(0) as usize)
                                .skip(first.max(0) as usize)
                                .cloned(),
                        );
                    }
                }
            }
            PathExpr::Filter(operands) => {
                found = self.unpacked(&operands[0])?;
                found.retain(|item| Context { current: Some(item), ..self }.test(&operands[1]) == Some(true));
            }
            PathExpr::Method(parent, method @ (Method::Size | Method::Type)) => {
                found = self.sequence(parent)?.iter().map(|item| describe(item, *method)).try_collect()?
            }
            PathExpr::Method(parent, Method::KeyValue) => {
                for item in self.unpacked(parent)? {
                    (kind(&item) == b'{').then_some(()).ok_or("keyvalue() needs an object")?;
                    let pairs = json::members(&item).sorted_by_key(|(key, _)| *key);
                    found.extend(
                        pairs.map(|(key, value)| [br#"{"name":"#, key, br#","value":"#, value, b"}"].concat().into()),
                    );
                }
            }
            PathExpr::Method(parent, method) => {
                found = self.unpacked(parent)?.iter().map(|item| compute(item, *method)).try_collect()?
            }
            PathExpr::Arithmetic(operator, sides) => {
                let (a, b) = (self.one_number(&sides[0])?, self.one_number(&sides[1])?);
                found.push(number(super::arithmetic::real(*operator, a, b))?);
            }
            test => found
                .push(self.test(test).map_or("null", |holds| if holds { "true" } else { "false" }).as_bytes().into()),
        }
        Ok(found)
    }

    /// What a strict path insists on, and a lax one passes over.
    fn require(self, holds: bool, problem: &'static str) -> Outcome<()> {
        if holds || !self.is_strict { Ok(()) } else { Err(problem) }
    }

    fn as_array(self, item: Item<'t>) -> Outcome<Vec<Item<'t>>> {
        self.require(kind(&item) == b'[', "an array is expected")?;
        Ok(if kind(&item) == b'[' { parts(&item, |node| json::items(node).collect()) } else { vec![item] })
    }

    /// The sequence with, in a lax path, each array replaced by its items.
    fn unpacked(self, expr: &'t PathExpr) -> Outcome<Vec<Item<'t>>> {
        let items = self.sequence(expr)?;
        if self.is_strict {
            Ok(items)
        } else {
            items.into_iter().map(|item| self.as_array(item)).flatten_ok().collect()
        }
    }

    fn one_number(self, expr: &'t PathExpr) -> Outcome<f64> {
        self.unpacked(expr)?
            .iter()
            .exactly_one()
            .ok()
            .and_then(|item| json::number(item))
            .ok_or("one number is expected")
    }

    /// `None` is unknown, which is also what an error inside a test gives.
    fn test(self, expr: &'t PathExpr) -> Option<bool> {
        let text = |node: &[u8]| (kind(node) == b'"').then(|| json::string(node).into_owned());
        let pairs = |sides: &'t [PathExpr; 2]| Some((self.unpacked(&sides[0]).ok()?, self.unpacked(&sides[1]).ok()?));
        match expr {
            PathExpr::And(sides) | PathExpr::Or(sides) => {
                let (decisive, results) =
                    (matches!(expr, PathExpr::Or(_)), [self.test(&sides[0]), self.test(&sides[1])]);
                if results.contains(&Some(decisive)) { Some(decisive) } else { results[0].and(results[1]) }
            }
            PathExpr::Not(inner) => self.test(inner).map(|holds| !holds),
            PathExpr::IsUnknown(inner) => Some(self.test(inner).is_none()),
            PathExpr::Exists(inner) => self.sequence(inner).ok().map(|found| !found.is_empty()),
            PathExpr::LikeRegex(inner, regex) => {
                self.any(self.unpacked(inner).ok()?.iter().map(|item| Some(regex.is_match(&text(item)?))))
            }
            PathExpr::StartsWith(sides) => {
                let (left, right) = pairs(sides)?;
                self.any(left.iter().cartesian_product(&right).map(|(a, b)| Some(text(a)?.starts_with(&text(b)?))))
            }
            PathExpr::Compare(comparison, sides) => {
                let (left, right) = pairs(sides)?;
                self.any(left.iter().cartesian_product(&right).map(|(a, b)| compare(*comparison, a, b)))
            }
            value => str::from_utf8(self.sequence(value).ok()?.iter().exactly_one().ok()?).ok()?.parse().ok(),
        }
    }

    /// Whether any test holds. In a strict path an unknown one outweighs that.
    fn any(self, results: impl Iterator<Item = Option<bool>>) -> Option<bool> {
        let (holds, is_unknown) = results.fold((false, false), |(holds, unknown), result| {
            (holds || result == Some(true), unknown || result.is_none())
        });
        if is_unknown && (self.is_strict || !holds) { None } else { Some(holds) }
    }
}

fn compare(comparison: Comparison, a: &[u8], b: &[u8]) -> Option<bool> {
    let whole = |node| str::from_utf8(node).ok()?.parse::<i128>().ok();
    let ordering = match (kind(a), kind(b)) {
        (b'[' | b'{', _) | (_, b'[' | b'{') => return None,
        (b'n', b'n') => return Some(comparison == Comparison::Eq),
        (b'n', _) | (_, b'n') => return Some(comparison == Comparison::Ne),
        (b'"', b'"') => json::string(a).cmp(&json::string(b)),
        (b't' | b'f', b't' | b'f') => a.cmp(b),
        _ => whole(a)
            .zip(whole(b))
            .map(|(a, b)| a.cmp(&b))
            .or_else(|| json::number(a)?.partial_cmp(&json::number(b)?))?,
    };
    Some(holds(comparison, ordering))
}

fn describe(node: &[u8], method: Method) -> Outcome<Item<'static>> {
    let name = match (method, kind(node)) {
        (Method::Size, b'[') => return number(json::items(node).count() as f64),
        (Method::Size, _) => "1",
        (_, b'[') => r#""array""#,
        (_, b'{') => r#""object""#,
        (_, b'"') => r#""string""#,
        (_, b'0') => r#""number""#,
        (_, b'n') => r#""null""#,
        _ => r#""boolean""#,
    };
    Ok(name.as_bytes().into())
}

fn compute(node: &[u8], method: Method) -> Outcome<Item<'static>> {
    // A Double would round it.
    if let Some(whole) =
        str::from_utf8(node).ok().and_then(|text| text.parse::<i128>().ok()).filter(|_| method != Method::Double)
    {
        let whole = match method {
            Method::Abs => whole.saturating_abs(),
            Method::Negate => whole.saturating_neg(),
            _ => whole,
        };
        return Ok(whole.to_string().into_bytes().into());
    }
    let value = if method == Method::Double && kind(node) == b'"' {
        parse_float(&json::string(node)).ok()
    } else {
        json::number(node)
    };
    let value: f64 = value.ok_or("a number is expected")?;
    number(match method {
        Method::Floor => value.floor(),
        Method::Ceiling => value.ceil(),
        Method::Abs => value.abs(),
        Method::Negate => 0.0 - value,
        _ => value,
    })
}
