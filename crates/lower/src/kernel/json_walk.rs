//! Follows one path of names and positions in each document of a batch, without allocating.

use super::Call;
use super::datum::Cells;
use super::from_text::Plain;
use super::json_index::{Index, Member, Search};
use super::json_text::{self as json, kind};
use super::views::Text;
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
            (starts_with_name && !call.args[0].is_scalar).then(|| call.known.json.lock().for_search(&documents.array));
        Self { documents, index: index.flatten(), steps }
    }

    pub fn cursor(&self) -> Cursor<'_> {
        let search = match (&self.index, self.steps) {
            (Some(index), Some([Step::Name(name), rest @ ..])) => Some((index.search(name), rest)),
            _ => None,
        };
        Cursor { documents: &self.documents, steps: self.steps, search }
    }

    /// The text of each node that is of the usual kind for a type.
    pub fn scalars(&self, ty: &YqlType) -> Scalars<'_> {
        let takes = |byte| match kind(&[byte]) {
            _ if ty.is_json() => Take::Node,
            b'"' if ty.is_string() || ty.is_time() => Take::Inside,
            b'0' if ty.rank().is_some() => Take::Node,
            b't' | b'f' if *ty == YqlType::Bool => Take::Node,
            _ => Take::Nothing,
        };
        Scalars { cursor: self.cursor(), takes: std::array::from_fn(|byte| takes(byte as u8)) }
    }
}

pub struct Cursor<'t> {
    documents: &'t Cells<BinaryViewArray>,
    steps: Option<&'t [Step]>,
    /// With the steps after the first.
    search: Option<(Search<'t>, &'t [Step])>,
}

impl<'t> Cursor<'t> {
    /// What the path leads to. `None` where it meets a node of the wrong kind, or there is no document.
    #[inline(always)]
    pub fn member(&mut self, row: usize) -> Option<Member<'t>> {
        if let Some((search, rest)) = &mut self.search
            && self.documents.is_valid(row)
            && let Some(member) = search.member(row)
        {
            return match member {
                Member::Node { node, .. } if !rest.is_empty() => follow(node, rest),
                _ => Some(member),
            };
        }
        follow(self.documents.text(row)?, self.steps?)
    }
}

#[derive(Clone, Copy)]
enum Take {
    Node,
    Inside,
    Nothing,
}

pub struct Scalars<'t> {
    cursor: Cursor<'t>,
    /// By the first byte of a node.
    takes: [Take; 128],
}

impl<'t> Plain<'t> for Scalars<'t> {
    #[inline(always)]
    fn text(&mut self, row: usize) -> Option<Text<'t>> {
        let Member::Node { node, has_escapes } = self.cursor.member(row)? else { return None };
        match self.takes.get(usize::from(*node.bytes().first()?))? {
            Take::Node => Some(node),
            Take::Inside if node.length < 2 || has_escapes && memchr::memchr(b'\\', node.bytes()).is_some() => None,
            Take::Inside => Some(node.part(1..node.length - 1)),
            Take::Nothing => None,
        }
    }
}

#[inline]
fn follow<'t>(document: Text<'t>, steps: &[Step]) -> Option<Member<'t>> {
    // A container ends by itself, so the bytes after it do no harm, and they let its end be read in whole blocks.
    let mut rest = if steps.is_empty() { document.bytes().trim_ascii() } else { document.rest.trim_ascii_start() };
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
