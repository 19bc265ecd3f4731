//! Rules about types alone: their classes, what converts to what, and the type that two have in common.

use crate::limits;
use crate::syntax::{Result, Span, fail};
use weir_types::Column;
use weir_types::YqlType::{self, *};

/// Arithmetic gives the later of two types.
const RANKS: [YqlType; 10] = [Uint8, Int8, Uint16, Int16, Uint32, Int32, Uint64, Int64, Float, Double];

/// The families of types. None of these looks through a `?`.
pub trait TypeClass {
    fn rank(&self) -> Option<usize>;
    fn is_integer(&self) -> bool;
    fn is_float(&self) -> bool;
    fn is_decimal(&self) -> bool;
    /// String or Utf8.
    fn is_string(&self) -> bool;
    fn is_json(&self) -> bool;
    /// A date or an instant, with or without a zone.
    fn is_time(&self) -> bool;
    fn is_zoned(&self) -> bool;
    fn is_interval(&self) -> bool;
    /// A time or interval type that reaches before 1970 and past 2105.
    fn is_wide(&self) -> bool;
    fn is_primitive(&self) -> bool;
    /// The type of the instant in a type with a zone; any other type as it is.
    fn unzoned(&self) -> YqlType;
    /// The types of a tuple's items or a struct's members.
    fn parts(&self) -> Option<Vec<&YqlType>>;
    /// What a list holds; for a dict, a tuple of key and value.
    fn item(&self) -> Option<YqlType>;
    /// How many `?` there are.
    fn optional_depth(&self) -> usize;
}

impl TypeClass for YqlType {
    fn rank(&self) -> Option<usize> {
        RANKS.iter().position(|ty| ty == self)
    }

    fn is_integer(&self) -> bool {
        matches!(self, Int8 | Int16 | Int32 | Int64 | Uint8 | Uint16 | Uint32 | Uint64)
    }

    fn is_float(&self) -> bool {
        matches!(self, Float | Double)
    }

    fn is_decimal(&self) -> bool {
        matches!(self, Decimal { .. })
    }

    fn is_string(&self) -> bool {
        matches!(self, String | Utf8)
    }

    fn is_json(&self) -> bool {
        matches!(self, Json | JsonDocument)
    }

    fn is_time(&self) -> bool {
        self.unit_micros().is_some() && !self.is_interval()
    }

    fn is_zoned(&self) -> bool {
        matches!(self, TzDate | TzDatetime | TzTimestamp)
    }

    fn is_interval(&self) -> bool {
        matches!(self, Interval | Interval64)
    }

    fn is_wide(&self) -> bool {
        matches!(self, Date32 | Datetime64 | Timestamp64 | Interval64)
    }

    fn is_primitive(&self) -> bool {
        !matches!(self, Optional(_) | List(_) | Tuple(_) | Struct(_) | Dict(..) | Null | Void | EmptyList | EmptyDict)
    }

    fn unzoned(&self) -> YqlType {
        match self {
            TzDate => Date,
            TzDatetime => Datetime,
            TzTimestamp => Timestamp,
            other => other.clone(),
        }
    }

    fn parts(&self) -> Option<Vec<&YqlType>> {
        match self {
            Tuple(items) => Some(items.iter().collect()),
            Struct(members) => Some(members.iter().map(|member| &member.ty).collect()),
            _ => None,
        }
    }

    fn item(&self) -> Option<YqlType> {
        match self {
            List(item) => Some((**item).clone()),
            Dict(key, value) => Some(Tuple(vec![(**key).clone(), (**value).clone()])),
            EmptyList | EmptyDict => Some(Null),
            _ => None,
        }
    }

    fn optional_depth(&self) -> usize {
        match self {
            Optional(item) => 1 + item.optional_depth(),
            other => usize::from(*other == Null),
        }
    }
}

pub(crate) fn optional_if(optional: bool, ty: YqlType) -> YqlType {
    if optional { ty.nullable() } else { ty }
}

pub(super) fn children(ty: &YqlType) -> Vec<&YqlType> {
    match ty {
        Optional(item) | List(item) => vec![item],
        Dict(key, value) => vec![key, value],
        other => other.parts().unwrap_or_default(),
    }
}

pub(crate) fn check_type_size(ty: &YqlType, span: Span) -> Result<()> {
    fn fits(ty: &YqlType, depth: u32, size: &mut u32) -> bool {
        *size += 1;
        *size <= limits::TYPE_SIZE
            && depth <= limits::TYPE_DEPTH
            && children(ty).iter().all(|ty| fits(ty, depth + 1, size))
    }
    if !ty.required().is_primitive() && !fits(ty, 0, &mut 0) {
        fail!(span, "this type has more than {} levels or {} parts", limits::TYPE_DEPTH, limits::TYPE_SIZE);
    }
    Ok(())
}

/// Whether values can be told equal, and, if `ordered`, put in order.
pub(super) fn is_comparable(ty: &YqlType, ordered: bool) -> bool {
    match ty {
        Json | JsonDocument | Yson | Dict(..) => false,
        DyNumber | Struct(_) if ordered => false,
        // Arrow cannot group or sort by a struct with no fields.
        _ if ty.parts().is_some_and(|parts| parts.is_empty()) => false,
        other => children(other).iter().all(|ty| is_comparable(ty, ordered)),
    }
}

/// Whether a CAST that is allowed gives a value for every input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Castable {
    Always,
    Sometimes,
}

/// What `CAST(from AS to)` can do with a value that is not NULL. `None` if it is forbidden.
pub(super) fn castable(from: &YqlType, to: &YqlType) -> Option<Castable> {
    use Castable::*;
    let always_if = |always: bool| Some(if always { Always } else { Sometimes });
    let part = |from: &YqlType, to: &YqlType| {
        let outcome = castable(from, to)?;
        always_if(to.is_nullable() || outcome == Always && !from.is_nullable())
    };
    match (from, to) {
        _ if from == to => Some(Always),
        (Null, _) | (EmptyList, List(_)) | (EmptyDict, Dict(..)) => Some(Always),
        (Optional(from), _) => {
            always_if(castable(from, to)? == Always && from.optional_depth() < to.optional_depth().max(1))
        }
        (_, Optional(to)) => castable(from, to),
        (List(from), List(to)) => castable(from, to).map(|_| Always),
        (Dict(..), Dict(..)) => castable(&from.item()?, &to.item()?).map(|_| Always),
        (Tuple(from), Tuple(to)) => to.iter().enumerate().try_fold(Always, |worst, (index, to)| {
            Some(worst.max(from.get(index).map_or(to.is_nullable().then_some(Always), |from| part(from, to))?))
        }),
        (Struct(from), Struct(to)) => to.iter().try_fold(Always, |worst, to| {
            let from = from.iter().find(|from| from.name == to.name);
            Some(worst.max(from.map_or(to.ty.is_nullable().then_some(Always), |from| part(&from.ty, &to.ty))?))
        }),
        _ if !from.is_primitive() || !to.is_primitive() => None,
        (_, String) => Some(Always),
        (_, Utf8) => always_if(!matches!(from, String | Yson)),
        (String | Utf8, _) | (Json, JsonDocument) => Some(Sometimes),
        (JsonDocument, Json) => Some(Always),
        (_, Bool) => from.rank().map(|_| Always),
        (Bool, _) => to.rank().map(|_| Always),
        (_, Float | Double) => (from.is_float() || from.range().is_some()).then_some(Always),
        (Float | Double | Decimal { .. }, _) if to.is_integer() => Some(Sometimes),
        (Decimal { precision, scale }, Decimal { precision: to_precision, scale: to_scale }) => {
            always_if(scale <= to_scale && precision - scale <= to_precision - to_scale)
        }
        _ if from.is_integer() || to.is_integer() => {
            let step = if let Decimal { scale, .. } = to { 10i128.pow((*scale).into()) } else { 1 };
            let (from, to) = (from.range()?, to.range()?);
            always_if([from.start(), from.end()].iter().all(|end| to.contains(&end.saturating_mul(step))))
        }
        _ if from.is_time() && to.is_time() || from.is_interval() && to.is_interval() => {
            always_if(to.is_wide() || !from.is_wide())
        }
        _ => None,
    }
}

/// Whether `from` converts to `to` with no CAST, and whether some values then fail the query.
pub(super) fn convertible(from: &YqlType, to: &YqlType) -> Option<Castable> {
    let worst = |pairs: &mut dyn Iterator<Item = (&YqlType, &YqlType)>| {
        pairs.map(|(from, to)| convertible(from, to)).try_fold(Castable::Always, |worst, next| Some(worst.max(next?)))
    };
    let allowed = match (from, to) {
        _ if from == to => true,
        (Null, Optional(_)) | (EmptyList, List(_)) | (EmptyDict, Dict(..)) => true,
        (Optional(from), Optional(to)) => return convertible(from, to),
        (Optional(_) | Null, _) => false,
        (_, Optional(to)) => return convertible(from, to),
        (List(from), List(to)) => return convertible(from, to),
        (Dict(..), Dict(..)) => return convertible(&from.item()?, &to.item()?),
        (Tuple(from), Tuple(to)) if from.len() == to.len() => return worst(&mut from.iter().zip(to)),
        (Struct(from), Struct(to)) if from.iter().all(|from| to.iter().any(|to| to.name == from.name)) => {
            let given = |to: &Column| from.iter().find(|from| from.name == to.name).map_or(&Null, |from| &from.ty);
            return worst(&mut to.iter().map(|to| (given(to), &to.ty)));
        }
        (Utf8, String) | (Json | JsonDocument, Utf8 | String) | (Json, JsonDocument) | (JsonDocument, Json) => true,
        (_, Timestamp | Timestamp64) if from.is_integer() => true,
        (_, Decimal { .. }) => from.is_integer() || castable(from, to) == Some(Castable::Always),
        // Signed and unsigned types of one width count as one rank here: `n + 1` must fit the Uint32 column `n`.
        _ if from.is_integer() && to.is_integer() => from.rank()? / 2 <= to.rank()? / 2,
        _ if from.rank().is_some() => from.rank() < to.rank(),
        _ if from.is_time() && to.is_time() || from.is_interval() && to.is_interval() => {
            from.unit_micros() >= to.unit_micros() && from.is_wide() <= to.is_wide()
        }
        _ => false,
    };
    castable(from, to).filter(|_| allowed)
}

/// The type that values of both convert to. With `exact`, as for a comparison, the conversion never fails.
pub(super) fn common_type(a: &YqlType, b: &YqlType, exact: bool) -> Option<YqlType> {
    let both = |a: &YqlType, b: &YqlType| common_type(a, b, exact);
    Some(match (a, b) {
        _ if exact && (a.is_zoned() || b.is_zoned()) => both(&a.unzoned(), &b.unzoned())?,
        _ if a == b && (!exact || children(a).is_empty()) => a.clone(),
        (Null, other) | (other, Null) => other.clone().nullable(),
        (Optional(_), _) | (_, Optional(_)) => Optional(Box::new(both(a.required(), b.required())?)),
        (EmptyList, other @ List(_)) | (other @ List(_), EmptyList) => other.clone(),
        (EmptyDict, other @ Dict(..)) | (other @ Dict(..), EmptyDict) => other.clone(),
        (List(a), List(b)) => List(Box::new(both(a, b)?)),
        (Dict(a, a_value), Dict(b, b_value)) => Dict(Box::new(both(a, b)?), Box::new(both(a_value, b_value)?)),
        (Tuple(a), Tuple(b)) if a.len() == b.len() => {
            Tuple(a.iter().zip(b).map(|(a, b)| both(a, b)).collect::<Option<_>>()?)
        }
        (Struct(a), Struct(b)) => {
            let names: std::collections::BTreeSet<_> = a.iter().chain(b).map(|member| &member.name).collect();
            let member = |name: &std::string::String| {
                let [a, b] = [a, b].map(|side| side.iter().find(|own| own.name == *name).map_or(&Null, |own| &own.ty));
                Some(Column::new(name, both(a, b)?))
            };
            Struct(names.into_iter().map(member).collect::<Option<_>>()?)
        }
        _ if a.is_integer() && b.is_integer() => {
            let holds = |ty: &&YqlType| [a, b].iter().all(|own| castable(own, ty) == Some(Castable::Always));
            match RANKS[..8].iter().find(holds) {
                Some(ty) => ty.clone(),
                None if exact => Decimal { precision: 20, scale: 0 },
                None => higher_rank(a, b)?,
            }
        }
        _ if a.rank().is_some() && b.rank().is_some() => {
            if exact {
                Double
            } else {
                higher_rank(a, b)?
            }
        }
        (Decimal { .. }, Float | Double) | (Float | Double, Decimal { .. }) if exact => Double,
        (Decimal { .. }, _) | (_, Decimal { .. }) => {
            let ((a_whole, a_scale), (b_whole, b_scale)) = (decimal_digits(a)?, decimal_digits(b)?);
            let (whole, scale) = (a_whole.max(b_whole), a_scale.max(b_scale));
            (whole + scale <= 35).then_some(Decimal { precision: whole + scale, scale })?
        }
        (String | Utf8, String | Utf8) => String,
        (Json | JsonDocument, Json | JsonDocument) => Json,
        (Json | JsonDocument, text @ (String | Utf8)) | (text @ (String | Utf8), Json | JsonDocument) if !exact => {
            text.clone()
        }
        _ if a.is_interval() && b.is_interval() => Interval64,
        _ if a.is_time() && b.is_time() => {
            let fits = |ty: &YqlType| convertible(a, ty).and(convertible(b, ty)).is_some();
            let zoned = [TzDatetime, TzTimestamp].into_iter().filter(|_| a.is_zoned() && b.is_zoned());
            zoned.chain([Date, Datetime, Timestamp, Date32, Datetime64, Timestamp64]).find(fits)?
        }
        _ => return None,
    })
}

pub(super) fn higher_rank(a: &YqlType, b: &YqlType) -> Option<YqlType> {
    Some(RANKS[a.rank()?.max(b.rank()?)].clone())
}

/// The digits before and after the point that hold every value of a Decimal or integer type.
fn decimal_digits(ty: &YqlType) -> Option<(u8, u8)> {
    match ty {
        Decimal { precision, scale } => Some((precision - scale, *scale)),
        _ if ty.is_integer() => Some((ty.range()?.end().ilog10() as u8 + 1, 0)),
        _ => None,
    }
}
