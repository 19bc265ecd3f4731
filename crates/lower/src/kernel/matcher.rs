//! Finds the groups of a simple regular expression in ASCII text, several times as fast as the general engine.
//!
//! It backtracks, a run of one class of bytes at a time. That could take long, so it has a budget, and gives up.

use regex_syntax::hir::{Class, Hir, HirKind, Look};
use std::ops::Range;

/// Also the deepest that a search recurses.
const MAX_STEPS: usize = 256;
const BUDGET_PER_BYTE: usize = 16;

enum Step {
    Literal(Box<[u8]>),
    Run {
        class: Box<[bool; 256]>,
        least: usize,
        most: usize,
        is_greedy: bool,
    },
    /// Notes the position as a group's start, in an even slot, or its end.
    Mark(usize),
    /// Tries the next step, and failing that this one.
    Fork(usize),
    Jump(usize),
    Start,
    End,
}

pub struct Matcher {
    steps: Vec<Step>,
}

pub struct GaveUp;

/// The state of a search, and then its groups.
#[derive(Default)]
pub struct Groups {
    marks: Vec<Option<usize>>,
    budget: usize,
}

impl Groups {
    #[inline]
    fn spend(&mut self, work: usize) -> Result<(), GaveUp> {
        self.budget.checked_sub(work).map(|left| self.budget = left).ok_or(GaveUp)
    }

    #[inline]
    pub fn get(&self, group: usize) -> Option<Range<usize>> {
        Some((*self.marks.get(2 * group)?)?..self.marks[2 * group + 1]?)
    }
}

impl Matcher {
    /// `None` if the pattern repeats more than one character at a time, or looks at words or lines.
    pub fn new(pattern: &str, case_sensitive: bool) -> Option<Self> {
        let tree =
            regex_syntax::ParserBuilder::new().utf8(false).case_insensitive(!case_sensitive).build().parse(pattern);
        let mut matcher = Self { steps: vec![Step::Mark(0)] };
        matcher.add(&tree.ok()?)?;
        matcher.steps.push(Step::Mark(1));
        Some(matcher)
    }

    fn add(&mut self, tree: &Hir) -> Option<()> {
        let step = match tree.kind() {
            _ if self.steps.len() > MAX_STEPS => return None,
            HirKind::Empty => return Some(()),
            HirKind::Literal(text) => Step::Literal(text.0.clone()),
            HirKind::Class(_) => Step::Run { class: class_of(tree)?, least: 1, most: 1, is_greedy: true },
            HirKind::Look(Look::Start) => Step::Start,
            HirKind::Look(Look::End) => Step::End,
            HirKind::Look(_) => return None,
            HirKind::Repetition(repeated) => match (class_of(&repeated.sub), repeated.min, repeated.max) {
                (Some(class), least, most) => {
                    let most = most.map_or(usize::MAX, |most| most as usize);
                    Step::Run { class, least: least as usize, most, is_greedy: repeated.greedy }
                }
                (None, 0, Some(1)) if repeated.greedy => {
                    return self.add_choice(&[(*repeated.sub).clone(), Hir::empty()]);
                }
                _ => return None,
            },
            HirKind::Capture(group) => {
                self.steps.push(Step::Mark(2 * group.index as usize));
                self.add(&group.sub)?;
                Step::Mark(2 * group.index as usize + 1)
            }
            HirKind::Concat(parts) => return parts.iter().try_for_each(|part| self.add(part)),
            HirKind::Alternation(choices) => return self.add_choice(choices),
        };
        self.steps.push(step);
        Some(())
    }

    fn add_choice(&mut self, choices: &[Hir]) -> Option<()> {
        let [first, others @ ..] = choices else { return None };
        if others.is_empty() {
            return self.add(first);
        }
        let fork = self.steps.len();
        self.steps.push(Step::Fork(0));
        self.add(first)?;
        let jump = self.steps.len();
        self.steps.push(Step::Jump(0));
        self.add_choice(others)?;
        (self.steps[fork], self.steps[jump]) = (Step::Fork(jump + 1), Step::Jump(self.steps.len()));
        Some(())
    }

    /// Finds the first match. With none, `groups` is left with none.
    pub fn search(&self, text: &[u8], count: usize, groups: &mut Groups) -> Result<(), GaveUp> {
        groups.marks.clear();
        groups.marks.resize(2 * count, None);
        groups.budget = if text.is_ascii() { BUDGET_PER_BYTE * text.len() + MAX_STEPS } else { return Err(GaveUp) };
        let last_start = if matches!(self.steps[1], Step::Start) { 0 } else { text.len() };
        for start in 0..=last_start {
            if self.matches(0, text, start, groups)? {
                break;
            }
        }
        Ok(())
    }

    fn matches(&self, mut next: usize, text: &[u8], mut at: usize, groups: &mut Groups) -> Result<bool, GaveUp> {
        while let Some(step) = self.steps.get(next) {
            groups.spend(1)?;
            next += 1;
            match step {
                Step::Literal(wanted) if text[at..].iter().take(wanted.len()).eq(wanted) => at += wanted.len(),
                Step::Start if at == 0 => {}
                Step::End if at == text.len() => {}
                Step::Literal(_) | Step::Start | Step::End => return Ok(false),
                Step::Jump(target) => next = *target,
                Step::Fork(_) if self.matches(next, text, at, groups)? => return Ok(true),
                Step::Fork(other) => next = *other,
                Step::Mark(slot) => {
                    // No step runs twice, so a slot has no earlier position to go back to.
                    let is_match = self.matches(next, text, at, groups)?;
                    groups.marks[*slot] = is_match.then_some(at);
                    return Ok(is_match);
                }
                Step::Run { class, least, most, is_greedy } => {
                    let rest = &text[at..][..(*most).min(text.len() - at)];
                    let is_member = |byte: u8| class[usize::from(byte)];
                    let wanted = self.first_byte(next);
                    let may_end = |length: usize| wanted.is_none() || text.get(at + length).copied() == wanted;
                    // A lazy run is measured only as far as it is tried.
                    let measured = &rest[..if *is_greedy { rest.len() } else { rest.len().min(*least) }];
                    let mut length = measured.iter().position(|byte| !is_member(*byte)).unwrap_or(measured.len());
                    groups.spend(length)?;
                    while length >= *least {
                        if may_end(length) && self.matches(next, text, at + length, groups)? {
                            return Ok(true);
                        }
                        let shorter = || (*least..length).rev().find(|length| may_end(*length));
                        let longer = || {
                            let run = rest[length..].iter().take_while(|byte| is_member(**byte));
                            (length + 1..).zip(run).map(|(length, _)| length).find(|length| may_end(*length))
                        };
                        let other = if *is_greedy { shorter() } else { longer() };
                        groups.spend(other.map_or(if *is_greedy { 0 } else { rest.len() - length }, |other| {
                            other.abs_diff(length)
                        }))?;
                        let Some(other) = other else { break };
                        length = other;
                    }
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// The byte that must come next at a step, if a literal says so.
    fn first_byte(&self, step: usize) -> Option<u8> {
        match self.steps[step..].iter().find(|step| !matches!(step, Step::Mark(_)))? {
            Step::Literal(text) => text.first().copied(),
            _ => None,
        }
    }
}

/// The ASCII bytes that a pattern of one character matches.
fn class_of(tree: &Hir) -> Option<Box<[bool; 256]>> {
    let ranges: Vec<(u32, u32)> = match tree.kind() {
        HirKind::Literal(text) if text.0.len() == 1 => vec![(text.0[0].into(), text.0[0].into())],
        HirKind::Class(Class::Unicode(class)) => {
            class.iter().map(|own| (own.start().into(), own.end().into())).collect()
        }
        HirKind::Class(Class::Bytes(class)) => class.iter().map(|own| (own.start().into(), own.end().into())).collect(),
        _ => return None,
    };
    Some(Box::new(std::array::from_fn(|byte| {
        ranges.iter().any(|(first, last)| (*first..=*last).contains(&(byte as u32)))
    })))
}
