//! Functions on dicts, sets, structs and tuples. A dict is a list of pairs, so nearly all are formulas.

use super::lists::{like, list_of};
use super::{Function, Group, ListFn, Rule::*, entries};
use crate::check::{Arg, Call, Checker, TypeClass, build_struct, build_tuple, member};
use crate::syntax::{Result, fail};
use crate::{Expr, Value};
use weir_types::YqlType;

#[rustfmt::skip]
pub(super) static DICTS: Group = Group {
    title: "Dicts and sets",
    introduction: "A set is a dict with no values. Of equal keys the first is kept. The order of items is not defined.",
    entries: entries! {
        "AsDict" "(Tuple<K,V>, ...) -> Dict<K,V>" "A dict, also written `{k: v}`" => Custom(|checker, call| of_arguments(checker, call, "ToDict"));
        "AsSet" "(K, ...) -> Set<K>" "A set, also written `{a, b}`" => Custom(|checker, call| of_arguments(checker, call, "ToSet"));
        "DictCreate" "(Type, Type) -> Dict" "An empty dict" => Custom(|_, call| call.exactly().and_then(|[key, value]| Ok(empty(key.ty()?, value.ty()?))));
        "SetCreate" "(Type) -> Set" "An empty set" => Custom(|_, call| Ok(empty(call.exactly::<1>()?[0].ty()?, YqlType::Void)));
        "ToDict" "(List<Tuple<K,V>>) -> Dict<K,V>" "A dict of pairs" => Formula("($pairs) -> (_Dict(ListUniq($pairs, ($pair) -> ($pair.0))))");
        "ToMultiDict" "(List<Tuple<K,V>>) -> Dict<K,List<V>>" "All the values of each key" => Formula("($pairs) -> (_Dict(ListMap(ListUniq(ListExtract($pairs, 0)), ($key) -> (($key, ListExtract(ListFilter($pairs, ($pair) -> ($pair.0 IS NOT DISTINCT FROM $key)), 1))))))");
        "ToSet" "(List<K>) -> Set<K>" "A set of the items" => Formula("($list) -> (_Dict(ListMap(ListUniq($list), ($key) -> (($key, Void())))))");
        "Void" "() -> Void" "The value of each key of a set" => Custom(|_, call| call.arity(0, 0).map(|()| Expr::literal(Value::Null, YqlType::Void)));
        "_Dict" "" "" => Custom(from_pairs);
        "DictItems" "(Dict<K,V>) -> List<Tuple<K,V>>" "The pairs" => Custom(items);
        "DictKeys" "(Dict<K,V>) -> List<K>" "The keys" => Formula("($dict) -> (ListExtract(DictItems($dict), 0))");
        "DictPayloads" "(Dict<K,V>) -> List<V>" "The values" => Formula("($dict) -> (ListExtract(DictItems($dict), 1))");
        "DictLength" "(Dict<K,V>) -> Uint64" "The number of keys" => Formula("($dict) -> (ListLength(DictItems($dict)))");
        "DictHasItems" "(Dict<K,V>) -> Bool" "Whether there are any" => Formula("($dict) -> (DictLength($dict) > 0)");
        "DictLookup" "(Dict<K,V>, K) -> V?" "The value of a key, also written `dict[key]`" => Formula("($dict, $key) -> (_Get(DictPayloads($dict), _KeyIndex(DictKeys($dict), $key)))");
        "DictContains" "(Dict<K,V>?, K?) -> Bool" "Whether the key is there" => Formula("($dict, $key) -> (_KeyIndex(DictKeys($dict), $key) IS NOT NULL)");
        "SetUnion" "(Dict<K,V>, Dict<K,V>[, f]) -> Set<K>" "The keys in either. With `f`, a dict of `f(key, first value?, second value?)`" => Custom(|checker, call| combine(checker, call, "($a, $b) -> (ListUniq(ListExtend(DictKeys($a), DictKeys($b))))", false));
        "SetIntersection" "(Dict<K,V>, Dict<K,V>[, f]) -> Set<K>" "The keys in both. With `f`, a dict of `f(key, first value, second value)`" => Custom(|checker, call| combine(checker, call, "($a, $b) -> (ListFilter(DictKeys($a), ($key) -> (DictContains($b, $key))))", true));
        "SetDifference" "(Dict<K,V>, Dict<K,V>) -> Dict<K,V>" "The first without the keys of the second" => Formula("($a, $b) -> (_Dict(ListFilter(DictItems($a), ($pair) -> (NOT DictContains($b, $pair.0)))))");
        "SetSymmetricDifference" "(Dict<K,V>, Dict<K,V>[, f]) -> Set<K>" "The keys in just one. `f` is as for SetUnion" => Custom(|checker, call| combine(checker, call, "($a, $b) -> (ListExtend(DictKeys(SetDifference($a, $b)), DictKeys(SetDifference($b, $a))))", false));
        "SetIncludes" "(Dict<K,V>, Dict<K,V> | List<K>) -> Bool" "Whether the first has every key of the second" => Formula("($a, $b) -> (ListAll(ListMap(_Keys($b), ($key) -> (DictContains($a, $key)))))");
        "SetIsDisjoint" "(Dict<K,V>, Dict<K,V> | List<K>) -> Bool" "Whether it has none of them" => Formula("($a, $b) -> (NOT ListAny(ListMap(_Keys($b), ($key) -> (DictContains($a, $key)))))");
        "_Keys" "" "" => Custom(|checker, call| call.args[0].list().map(|(list, _)| list).or_else(|_| checker.invoke("DictKeys", [call.args[0].value()?], call.span)));
    },
};

#[rustfmt::skip]
pub(super) static STRUCTS: Group = Group {
    title: "Structs and tuples",
    introduction: "Names are constant strings. Members are kept in order of name. A name that is missing or taken is an error, \
        except in the `Force` forms.",
    entries: entries! {
        "AsTuple" "(T?, ...) -> Tuple" "A tuple, also written `(a, b)`" => Custom(|_, call| Ok(build_tuple(call.values(0)?.into_iter().map(|(value, _)| value).collect())));
        "AsStruct" "(T? AS name, ...) -> Struct" "A struct, also written `<|name: value|>`" => Custom(|_, call| build_struct(named(&call.args)?, call.span));
        "_Struct" "" "" => Custom(|checker, call| build_struct(call.args.chunks(2).map(|pair| Ok((checker.constant_text(&pair[0])?, pair[1].value()?))).collect::<Result<_>>()?, call.span));
        "TryMember" "(Struct, name, T?) -> T" "A member, or the third argument if the type has none" => Custom(try_member);
        "AddMember" "(Struct, name, T?) -> Struct" "With one more member" => Custom(add_member);
        "ReplaceMember" "(Struct, name, T?) -> Struct" "With another value for a member" => Formula("($struct, $name, $value) -> (AddMember(RemoveMember($struct, $name), $name, $value))");
        "ExpandStruct" "(Struct, T? AS name, ...) -> Struct" "With more members" => Custom(|checker, call| edit(checker, call, |members| Ok([members, named(&call.args[1..])?].concat())));
        "RemoveMember" "(Struct, name) -> Struct" "Without a member" => Formula("($struct, $name) -> (RemoveMembers($struct, [$name]))");
        "ForceRemoveMember" "(Struct, name) -> Struct" "The same, if it is there" => Formula("($struct, $name) -> (ForceRemoveMembers($struct, [$name]))");
        "RemoveMembers" "(Struct, [name, ...]) -> Struct" "Without these members" => Custom(|checker, call| keep(checker, call, false, false));
        "ForceRemoveMembers" "(Struct, [name, ...]) -> Struct" "The same, for those that are there" => Custom(|checker, call| keep(checker, call, false, true));
        "ChooseMembers" "(Struct, [name, ...]) -> Struct" "With only these members" => Custom(|checker, call| keep(checker, call, true, false));
        "RenameMembers" "(Struct, [(old, new), ...]) -> Struct" "With other names" => Custom(|checker, call| rename(checker, call, false));
        "ForceRenameMembers" "(Struct, [(old, new), ...]) -> Struct" "The same, for those that are there" => Custom(|checker, call| rename(checker, call, true));
        "CombineMembers" "(Struct?, ...) -> Struct" "The members of all" => Custom(|_, call| build_struct(call.args.iter().map(members).collect::<Result<Vec<_>>>()?.concat(), call.span));
        "StructMembers" "(Struct?) -> List<String>" "The names" => Custom(|checker, call| checker.invoke("AsList", members(call.exactly::<1>()?[0])?.iter().map(|(name, _)| Expr::string(name)), call.span));
        "GatherMembers" "(Struct?) -> List<Tuple<String,T>>" "Each name with its value" => Custom(|checker, call| checker.invoke("AsList", members(call.exactly::<1>()?[0])?.into_iter().map(|(name, value)| build_tuple(vec![Expr::string(name), value])), call.span));
    },
};

type Members = Vec<(String, Expr)>;

fn of_arguments(checker: &mut Checker, call: &Call, from_list: &str) -> Result<Expr> {
    let list = checker.invoke("AsList", call.values(0)?.into_iter().map(|(value, _)| value), call.span)?;
    checker.invoke(from_list, [list], call.span)
}

/// A set of the distinct keys that a formula picks from two dicts, or a dict of what a lambda makes of their values.
fn combine(checker: &mut Checker, call: &Call, keys: &'static str, are_in_both: bool) -> Result<Expr> {
    call.arity(2, 3)?;
    let keys = Arg::new(checker.formula(keys, call.args[..2].to_vec(), call.span)?, call.span);
    let formula = match (call.args.len(), are_in_both) {
        (2, _) => "($keys, $_, $_) -> (_Dict(ListMap($keys, ($k) -> (($k, Void())))))",
        (_, false) => {
            "($keys, $a, $b, $f) -> (_Dict(ListMap($keys, ($k) -> (($k, $f($k, DictLookup($a, $k), DictLookup($b, $k)))))))"
        }
        (_, true) => {
            "($keys, $a, $b, $f) -> (_Dict(ListMap($keys, ($k) -> (($k, $f($k, _Present(DictLookup($a, $k)), _Present(DictLookup($b, $k))))))))"
        }
    };
    checker.formula(formula, [&[keys], &call.args[..]].concat(), call.span)
}

fn empty(key: YqlType, value: YqlType) -> Expr {
    Expr::call(ListFn::Make, [], YqlType::Dict(Box::new(key), Box::new(value)))
}

fn from_pairs(_: &mut Checker, call: &Call) -> Result<Expr> {
    let (pairs, pair) = call.args[0].list()?;
    let ty = match &pair {
        YqlType::Tuple(parts) if parts.len() == 2 => {
            YqlType::Dict(Box::new(parts[0].clone()), Box::new(parts[1].clone()))
        }
        _ if *pairs.ty.required() == YqlType::EmptyList => YqlType::EmptyDict,
        _ => return Err(call.args[0].mismatch("a list of pairs")),
    };
    Ok(like(pairs, Function::Retype, [], ty))
}

fn items(_: &mut Checker, call: &Call) -> Result<Expr> {
    let [arg] = call.exactly()?;
    let dict = arg.value()?;
    match (dict.ty.required(), dict.ty.required().item()) {
        (YqlType::Dict(..), Some(pair)) => Ok(like(dict, Function::Retype, [], list_of(pair))),
        (YqlType::EmptyDict, _) => Ok(like(dict, Function::Retype, [], YqlType::EmptyList)),
        (YqlType::Null, _) => Ok(dict),
        _ => Err(arg.mismatch("a dict")),
    }
}

fn named(args: &[Arg]) -> Result<Members> {
    let member = |arg: &Arg| match &arg.name {
        Some(name) => Ok((name.clone(), arg.value()?)),
        None => fail!(arg.span, "a member needs a name: add AS"),
    };
    args.iter().map(member).collect()
}

fn members(arg: &Arg) -> Result<Members> {
    let value = arg.value()?;
    if value.ty == YqlType::Null {
        return Ok(Vec::new());
    }
    let YqlType::Struct(columns) = value.ty.required() else { return Err(arg.mismatch("a struct")) };
    Ok(columns.iter().enumerate().map(|(index, column)| (column.name.clone(), member(&value, index))).collect())
}

/// The first argument with its members changed; NULL stays NULL.
fn edit(checker: &mut Checker, call: &Call, change: impl FnOnce(Members) -> Result<Members>) -> Result<Expr> {
    let Some(arg) = call.args.first() else { fail!(call.span, "{} takes a struct", call.entry.name()) };
    let value = arg.value()?;
    if value.ty == YqlType::Null {
        return Ok(value);
    } else if !value.ty.is_nullable() {
        return build_struct(change(members(arg)?)?, call.span);
    }
    let present = Arg::new(Expr::call(Function::Present, [value.clone()], value.ty.required().clone()), arg.span);
    let changed = Arg::new(build_struct(change(members(&present)?)?, call.span)?, call.span);
    checker.formula("($old, $new) -> (IF($old IS NOT NULL, $new))", vec![arg.clone(), changed], call.span)
}

fn add_member(checker: &mut Checker, call: &Call) -> Result<Expr> {
    let [_, name, value] = call.exactly()?;
    let added = (checker.constant_text(name)?, value.value()?);
    edit(checker, call, |members| Ok([members, vec![added]].concat()))
}

fn try_member(checker: &mut Checker, call: &Call) -> Result<Expr> {
    let [value, name, default] = call.exactly()?;
    let name = checker.constant_text(name)?;
    let Some((_, found)) = members(value)?.into_iter().find(|(own, _)| *own == name) else { return default.value() };
    Ok(checker.unify(&[(found, call.span), default.spanned()?])?.0.remove(0))
}

fn position(members: &Members, name: &Arg, force: bool) -> Result<Option<usize>> {
    let text = name.text()?;
    match members.iter().position(|(own, _)| *own == text) {
        None if !force => fail!(name.span, "the struct has no member `{text}`"),
        found => Ok(found),
    }
}

fn constants(checker: &mut Checker, items: &Arg) -> Result<Vec<Arg>> {
    Ok(checker.constant_items(items)?.iter().map(|item| checker.constant(item)).collect())
}

fn keep(checker: &mut Checker, call: &Call, listed: bool, force: bool) -> Result<Expr> {
    let names = constants(checker, call.exactly::<2>()?[1])?;
    edit(checker, call, |members| {
        let found = names.iter().map(|name| position(&members, name, force)).collect::<Result<Vec<_>>>()?;
        Ok(members
            .into_iter()
            .enumerate()
            .filter(|(index, _)| found.contains(&Some(*index)) == listed)
            .map(|(_, kept)| kept)
            .collect())
    })
}

fn rename(checker: &mut Checker, call: &Call, force: bool) -> Result<Expr> {
    let pairs = checker.constant_items(call.exactly::<2>()?[1])?;
    let names = pairs.iter().map(|pair| constants(checker, pair)).collect::<Result<Vec<_>>>()?;
    edit(checker, call, |members| {
        let mut renamed = members.clone();
        for (pair, names) in pairs.iter().zip(names) {
            let [old, new] = &names[..] else { return Err(pair.mismatch("a pair of names")) };
            if let Some(index) = position(&members, old, force)? {
                renamed[index].0 = new.text()?;
            }
        }
        Ok(renamed)
    })
}
