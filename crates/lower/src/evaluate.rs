//! Evaluates compiled trees over whole batches, and holds the forms that decide which rows their arguments see.
//!
//! A lambda runs once over all the items of all the lists in a batch, unless it uses long lists from outside.

use crate::compile::{Kind, Node, Slot};
use crate::kernel::{self, Call, Datum};
use crate::known::Known;
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, UInt32Array, new_empty_array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::boolean::{and_kleene, or_kleene};
use arrow::compute::{concat, interleave, kernels::zip::zip};
use foldhash::HashMap;
use itertools::Itertools;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use weir_types::footprint::{copy_bytes, is_copied_whole, unshared_bytes};
use weir_types::room::{check_room, is_much};
use weir_types::turns::computing;
use weir_types::{Result, bail, error};
use weir_yql::{Function, ListFn, limits};

/// To copy more takes longer than to evaluate a lambda for one list alone.
const MAX_COPIED_BYTES_PER_LIST: usize = 32 << 10;

/// Rows, as the values of slots.
#[derive(Clone)]
pub struct Frame {
    pub rows: usize,
    pub values: HashMap<Slot, Datum>,
    known: Arc<Known>,
}

impl Frame {
    pub fn new(rows: usize) -> Self {
        Self::of(rows, HashMap::default())
    }

    pub fn of(rows: usize, values: HashMap<Slot, Datum>) -> Self {
        Self { rows, values, known: Arc::default() }
    }

    /// The frame of `rows` rows that `pick` makes of each of these slots, where it has them.
    pub fn map(&self, slots: &[Slot], rows: usize, pick: impl Fn(&ArrayRef) -> Result<ArrayRef>) -> Result<Self> {
        let present = slots.iter().filter_map(|slot| Some((*slot, self.values.get(slot)?)));
        let values = present.map(|(slot, value)| {
            Ok((slot, if value.is_scalar { value.clone() } else { Datum::rows(pick(&value.array)?) }))
        });
        Ok(Self::of(rows, values.collect::<Result<_>>()?))
    }

    pub fn take(&self, slots: &[Slot], rows: &UInt32Array) -> Result<Self> {
        let is_each_row = |rows: &[u32]| rows.iter().zip(0..).fold(true, |so_far, (row, at)| so_far & (*row == at));
        if rows.len() == self.rows && is_each_row(rows.values()) {
            return self.narrowed(slots);
        }
        Ok(Self { known: self.known.picked(rows), ..self.map(slots, rows.len(), |array| kernel::take(array, rows))? })
    }

    /// The same rows, with only these slots.
    fn narrowed(&self, slots: &[Slot]) -> Result<Self> {
        Ok(Self { known: self.known.clone(), ..self.map(slots, self.rows, |array| Ok(array.clone()))? })
    }
}

/// Values that were computed for disjoint sets of rows.
struct Pieces {
    arrays: Vec<ArrayRef>,
    /// For each row, an array and a position in it.
    places: Vec<(usize, usize)>,
}

impl Pieces {
    /// Every row starts as NULL.
    fn new(node: &Node, rows: usize) -> Self {
        Self { arrays: vec![new_null_array(&node.layout, 1)], places: vec![(0, 0); rows] }
    }

    fn set(&mut self, rows: &[u32], value: Datum) {
        let (array, mask) = (self.arrays.len(), value.mask());
        rows.iter().enumerate().for_each(|(index, row)| self.places[*row as usize] = (array, index & mask));
        self.arrays.push(value.array);
    }

    fn finish(self) -> Result<Datum> {
        Ok(Datum::rows(interleave(&self.arrays.iter().map(AsRef::as_ref).collect_vec(), &self.places)?))
    }
}

/// The rows where `mask` is set, and the others.
fn split(rows: &[u32], mask: &BooleanBuffer) -> (Vec<u32>, Vec<u32>) {
    (mask.set_indices().map(|index| rows[index]).collect(), (!mask).set_indices().map(|index| rows[index]).collect())
}

impl Node {
    pub fn evaluate(&self, frame: &Frame) -> Result<Datum> {
        if frame.rows == 0 {
            return Ok(Datum::rows(new_empty_array(&self.layout)));
        }
        match &self.kind {
            Kind::Constant(value) => Ok(Datum::scalar(value.clone())),
            Kind::Failure(error) => Err(error.clone()),
            Kind::Slot(slot) => {
                frame.values.get(slot).cloned().ok_or_else(|| error!(Internal, "{slot:?} has no value"))
            }
            Kind::Late(node) => {
                // DataFusion tries a filter on NULL while it plans, and must learn nothing from one run's parameters.
                let node = node.lock().clone().ok_or_else(|| error!(Internal, "this expression is not bound"))?;
                node.evaluate(frame)
            }
            _ if self.is_settled() => {
                if let Some(value) = self.settled.get() {
                    return Ok(value.clone());
                }
                let value = self.compute(&frame.map(&self.slots, 1, |array| Ok(array.slice(0, 1)))?)?;
                Ok(self.settled.get_or_init(|| Datum::scalar(value.array)).clone())
            }
            _ if self.is_repeated.load(Ordering::Relaxed) => frame.known.value(self, || self.compute(frame)),
            _ => self.compute(frame),
        }
    }

    fn compute(&self, frame: &Frame) -> Result<Datum> {
        computing(|| limits::with_stack(|| self.compute_kind(frame)))
    }

    fn compute_kind(&self, frame: &Frame) -> Result<Datum> {
        match &self.kind {
            Kind::Let { variable, value, body } => {
                let mut inner = frame.narrowed(&body.slots)?;
                // A random value is another each time that it is drawn, and so is all that follows from it.
                if value.is_fragile {
                    inner.known = Arc::default();
                }
                inner.values.insert(*variable, value.evaluate(frame)?);
                body.evaluate(&inner)
            }
            Kind::Call { function: Function::And, args, .. } => connect(args, frame, false),
            Kind::Call { function: Function::Or, args, .. } => connect(args, frame, true),
            Kind::Call { function: Function::If, args, .. } => self.choose(args, frame),
            Kind::Call { function: Function::Coalesce, args, .. } => self.coalesce(args, frame),
            Kind::Call { function: Function::List(ListFn::Map), args, .. } => self.map(args, frame),
            Kind::Call { function: Function::List(ListFn::Fold), args, .. } => self.fold(args, frame),
            Kind::Call { function, args, memo } => {
                let values: Vec<_> = args.iter().map(|arg| arg.evaluate(frame)).try_collect()?;
                let is_scalar = values.iter().all(|value| value.is_scalar) && !function.is_random();
                let call = Call::new(self, args, values, if is_scalar { 1 } else { frame.rows }, memo, &frame.known);
                Ok(Datum { array: call.run(*function)?, is_scalar })
            }
            _ => bail!(Internal, "a lambda has no value"),
        }
    }

    /// Evaluates only these rows of the frame.
    fn evaluate_at(&self, frame: &Frame, rows: &[u32]) -> Result<Datum> {
        if rows.len() == frame.rows {
            self.evaluate(frame)
        } else {
            self.evaluate(&frame.take(&self.slots, &rows.to_vec().into())?)
        }
    }

    /// Whether evaluating every row costs less than picking out some.
    fn is_cheap(&self) -> bool {
        let is_arithmetic = |(function, args): (Function, &[Arc<Node>])| {
            matches!(function, Function::Arithmetic(_) | Function::Cast | Function::BitCast | Function::Negate)
                && args
                    .iter()
                    .all(|arg| arg.layout.is_primitive() && matches!(arg.kind, Kind::Constant(_) | Kind::Slot(_)))
        };
        matches!(self.kind, Kind::Constant(_) | Kind::Slot(_))
            || self.layout.is_primitive() && self.as_call().is_some_and(is_arithmetic)
    }

    fn choose(&self, args: &[Arc<Node>], frame: &Frame) -> Result<Datum> {
        if let [then, condition, otherwise] = args {
            let chosen = condition.evaluate(frame)?.truth(frame.rows)?;
            return match chosen.count_set_bits() {
                0 => otherwise.evaluate(frame),
                count if count == frame.rows => then.evaluate(frame),
                _ if then.is_cheap() && otherwise.is_cheap() && self.layout.is_primitive() => Ok(Datum::rows(zip(
                    &BooleanArray::from(chosen),
                    &then.evaluate(frame)?,
                    &otherwise.evaluate(frame)?,
                )?)),
                _ => {
                    let (mut pieces, (these, others)) =
                        (Pieces::new(self, frame.rows), split(&all_rows(frame), &chosen));
                    pieces.set(&these, then.evaluate_at(frame, &these)?);
                    pieces.set(&others, otherwise.evaluate_at(frame, &others)?);
                    pieces.finish()
                }
            };
        }
        let (mut pieces, mut open) = (Pieces::new(self, frame.rows), all_rows(frame));
        for branch in args.chunks(2) {
            let chosen;
            (chosen, open) = match branch.get(1) {
                Some(condition) => split(&open, &condition.evaluate_at(frame, &open)?.truth(open.len())?),
                None => (open, Vec::new()),
            };
            pieces.set(&chosen, branch[0].evaluate_at(frame, &chosen)?);
        }
        pieces.finish()
    }

    fn coalesce(&self, args: &[Arc<Node>], frame: &Frame) -> Result<Datum> {
        let (mut pieces, mut open) = (Pieces::new(self, frame.rows), all_rows(frame));
        for arg in args {
            let mut value = arg.evaluate_at(frame, &open)?;
            let nulls = value.array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
            if arg.layout != self.layout {
                value.array = kernel::present(&value.array, &arg.ty)?;
            }
            let Some(nulls) = nulls else {
                if open.len() == frame.rows {
                    return Ok(value);
                }
                pieces.set(&open, value);
                break;
            };
            if let [_, fallback] = args
                && open.len() == frame.rows
                && !value.is_scalar
                && fallback.is_cheap()
                && self.layout.is_primitive()
            {
                return Ok(Datum::rows(zip(
                    &BooleanArray::from(nulls.into_inner()),
                    &value,
                    &fallback.evaluate(frame)?,
                )?));
            }
            if !value.is_scalar {
                pieces.set(&open, value);
                open = split(&open, nulls.inner()).1;
            }
        }
        pieces.finish()
    }

    /// Evaluates a lambda. `rows` says which row of the frame each row of the arguments belongs to.
    fn apply(&self, frame: &Frame, rows: &UInt32Array, args: &[ArrayRef]) -> Result<ArrayRef> {
        let Kind::Lambda { parameters, body } = &self.kind else { bail!(Internal, "this is not a lambda") };
        // What is known with one set of arguments does not hold for the next, so it is kept apart from the frame's.
        let known = if rows.len() == args[0].len() { frame.known.picked(rows) } else { Arc::default() };
        let mut inner = Frame { rows: args[0].len(), known, ..frame.take(&self.slots, rows)? };
        inner.values.extend(parameters.iter().copied().zip(args.iter().cloned().map(Datum::rows)));
        body.evaluate(&inner)?.expand(inner.rows)
    }

    /// Whether it costs too much to give each item a copy of the lists that a lambda uses from outside.
    fn captures_much(&self, frame: &Frame, lists: &ListArray) -> bool {
        let captured = self.slots.iter().filter_map(|slot| frame.values.get(slot));
        let copies = captured.filter(|own| !own.is_scalar && is_copied_whole(own.array.data_type())).map(|own| {
            let bytes = copy_bytes(&own.array);
            lists.offsets().lengths().enumerate().map(|(row, items)| items * bytes(row)).sum::<usize>()
        });
        let bytes = copies.sum();
        bytes > frame.rows * MAX_COPIED_BYTES_PER_LIST || is_much(bytes)
    }

    /// What it uses from outside is then one value for all the items.
    fn apply_list_by_list(&self, frame: &Frame, lists: &ListArray) -> Result<ArrayRef> {
        let (mut results, mut bytes) = (Vec::new(), 0);
        for row in (0..frame.rows).filter(|row| lists.value_length(*row) > 0) {
            let mut own = frame.map(&self.slots, 1, |array| Ok(array.slice(row, 1)))?;
            own.values.values_mut().for_each(|value| value.is_scalar = true);
            let items = self.apply(&own, &Vec::<u32>::new().into(), &[lists.value(row)])?;
            bytes += unshared_bytes(&items);
            check_room(bytes)?;
            results.push(items);
        }
        Ok(concat(&results.iter().map(AsRef::as_ref).collect_vec())?)
    }

    fn map(&self, args: &[Arc<Node>], frame: &Frame) -> Result<Datum> {
        let lists = args[0].evaluate(frame)?;
        let captures = args[1].slots.iter().any(|slot| frame.values.get(slot).is_some_and(|value| !value.is_scalar));
        // One list for all rows stays so, unless the lambda may draw random values.
        let is_scalar = lists.is_scalar && !captures && !args[1].is_fragile;
        let lists = kernel::compact(&lists.expand(if is_scalar { 1 } else { frame.rows })?)?;
        let items = if args[1].captures_much(frame, &lists) {
            args[1].apply_list_by_list(frame, &lists)?
        } else {
            let parents = if captures { kernel::parents(&lists) } else { UInt32Array::from(Vec::<u32>::new()) };
            args[1].apply(frame, &parents, &[lists.values().clone()])?
        };
        Ok(Datum { array: kernel::with_items(&self.layout, &lists, items)?, is_scalar })
    }

    /// Takes the first item of every list, then the second, and so on.
    fn fold(&self, args: &[Arc<Node>], frame: &Frame) -> Result<Datum> {
        let lists = args[0].evaluate(frame)?.expand(frame.rows)?;
        let lists = lists.as_list::<i32>();
        let mut pieces = Pieces::new(self, frame.rows);
        let mut open = (0..frame.rows as u32).filter(|row| lists.is_valid(*row as usize)).collect_vec();
        let mut states = args[1].evaluate_at(frame, &open)?.expand(open.len())?;
        for position in 0.. {
            let goes_on =
                BooleanBuffer::collect_bool(open.len(), |index| lists.value_length(open[index] as usize) > position);
            if goes_on.count_set_bits() < open.len() {
                pieces.set(&open, Datum::rows(states.clone()));
                open = split(&open, &goes_on).0;
                states = arrow::compute::filter(&states, &goes_on.into())?;
            }
            if open.is_empty() {
                break;
            }
            let items = UInt32Array::from_iter_values(
                open.iter().map(|row| (lists.offsets()[*row as usize] + position) as u32),
            );
            states = args[2].apply(frame, &open.clone().into(), &[kernel::take(lists.values(), &items)?, states])?;
        }
        pieces.finish()
    }
}

fn all_rows(frame: &Frame) -> Vec<u32> {
    (0..frame.rows as u32).collect()
}

/// AND, or OR if `decisive` is true. An operand that may fail sees only the rows that those before it left open.
fn connect(args: &[Arc<Node>], frame: &Frame, decisive: bool) -> Result<Datum> {
    let mut so_far = BooleanArray::from(vec![!decisive; frame.rows]);
    for arg in args {
        let decided = if decisive { so_far.true_count() } else { so_far.false_count() };
        if decided == frame.rows {
            break;
        }
        let value = if arg.is_fragile && decided > 0 {
            let open = so_far.iter().positions(|value| value != Some(decisive)).map(|row| row as u32).collect_vec();
            let mut pieces = Pieces::new(arg, frame.rows);
            pieces.set(&open, arg.evaluate_at(frame, &open)?);
            pieces.finish()?
        } else {
            arg.evaluate(frame)?
        };
        so_far = if decisive { or_kleene } else { and_kleene }(&so_far, value.expand(frame.rows)?.as_boolean())?;
    }
    Ok(Datum::rows(Arc::new(so_far)))
}
