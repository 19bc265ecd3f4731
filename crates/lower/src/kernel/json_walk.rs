//! Follows one path of names and positions in each document of a batch, without allocating.

use super::Call;
use super::datum::Cells;
use super::json_index::{Index, Member};
use super::json_text::{self as json, kind};
use super::views::Text;
use crate::known::lock;
use arrow::array::BinaryViewArray;
use std::sync::Arc;
use weir_types::YqlType;
use weir_yql::TypeClass;

pub enum Step {
    Name(Vec<u8>),
    Position(usize),
}

pub struct Walk<'s> {
    pub documents: Cells<BinaryViewArray>,
    index: Option<Arc<Index>>,
    /// `None` for a path of another kind.
    steps: Option<&'s [Step]>,
}

impl<'s> Walk<'s> {
    /// In the first argument.
    pub fn new(call: &Call, steps: Option<&'s [Step]>) -> Self {
        let (documents, starts_with_name) = (call.args[0].bytes(), matches!(steps, Some([Step::Name(_), ..])));
        let index =
            (starts_with_name && !call.args[0].is_scalar).then(|| lock(&call.known.json).for_search(&documents.array));
        Self { documents, index: index.flatten(), steps }
    }

    /// What the path leads to in each row. `None` where it meets a node of the wrong kind, or there is no document.
    #[inline(always)]
    pub fn members<'t>(&'t self) -> impl FnMut(usize) -> Option<Member<'t>> {
        let mut indexed = match (&self.index, self.steps) {
            (Some(index), Some([Step::Name(name), rest @ ..])) => Some((index.members(name), rest)),
            _ => None,
        };
        move |row| {
            if let Some((members, rest)) = indexed.as_mut().filter(|_| self.documents.is_valid(row)) {
                match members(row) {
                    Some(Member::Node { node, .. }) if !rest.is_empty() => return follow(node, rest),
                    Some(member) => return Some(member),
                    None => {}
                }
            }
            follow(self.documents.text(row)?, self.steps?)
        }
    }
}

#[inline]
fn follow<'t>(document: Text<'t>, steps: &[Step]) -> Option<Member<'t>> {
    let mut rest = document.bytes().trim_ascii();
    for step in steps {
        let next = match (step, kind(rest)) {
            (Step::Name(name), b'{') => json::from_member(rest, name),
            (Step::Position(position), b'[') => json::items(rest).nth(*position),
            _ => return None,
        };
        let Some(next) = next else { return Some(Member::Absent) };
        rest = next;
    }
    let node = if steps.is_empty() { rest } else { json::first_node(rest) };
    Some(Member::Node { node: document.locate(node)?, has_escapes: true })
}

/// Gives the text of a node that is of the usual kind for a type, and that CAST would read in the same way.
#[inline(always)]
pub fn plain_text(ty: &YqlType) -> impl for<'t> Fn(Member<'t>) -> Option<Text<'t>> + use<> {
    let (takes_any, takes_string) = (ty.is_json(), ty.is_string() || ty.is_time());
    let (takes_number, takes_bool) = (ty.rank().is_some(), *ty == YqlType::Bool);
    move |member| {
        let Member::Node { node, has_escapes } = member else { return None };
        match kind(node.bytes()) {
            _ if takes_any => Some(node),
            b'"' if takes_string && node.length >= 2 => Some(node.part(1..node.length - 1))
                .filter(|text| !has_escapes || memchr::memchr(b'\\', text.bytes()).is_none()),
            b'0' if takes_number => Some(node),
            b't' | b'f' if takes_bool => Some(node),
            _ => None,
        }
    }
}
