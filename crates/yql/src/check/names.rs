//! `$names` and lambdas.
//!
//! A lambda has no type: its body is checked anew at each call, and takes the call's place in the plan.

use super::{Arg, Checker, TypeClass, member};
use crate::library::Entry;
use crate::syntax::{Result, Span, ast, fail, parse_expr, suggestion};
use crate::{Expr, ExprKind, Function, Relation, Shared, Step, VariableId, limits};
use std::collections::{HashMap, HashSet};
use std::{mem, rc::Rc, sync::Arc};
use weir_types::{Column, YqlType};

/// What an expression of the syntax can stand for.
#[derive(Clone)]
pub(crate) enum Term {
    Value(Expr),
    Type(YqlType),
    Table(Relation),
    Lambda(Closure),
    /// A function of the library, with the first of its two argument lists if it has had it.
    Function(&'static Entry, Option<Rc<[Arg]>>),
    /// Named arguments, to be passed on together.
    Options(Rc<[Arg]>),
}

#[derive(Clone)]
pub(crate) struct Closure {
    lambda: Arc<ast::Lambda>,
    visible: Visible,
}

/// The names that can be read at some point of the script.
#[derive(Clone, Default)]
struct Visible {
    /// Global definitions are numbered; this is the first that is out of sight.
    globals: usize,
    locals: Rc<Vec<(String, Term)>>,
    /// Only a lambda that is written inside a query sees its columns.
    hides_columns: bool,
}

#[derive(Default)]
pub(super) struct Names {
    globals: HashMap<String, Vec<(usize, Term)>>,
    visible: Visible,
    /// Tables read since the last global definition began, and those that global definitions read.
    read: HashSet<String>,
    read_by_globals: HashSet<String>,
    /// Definitions before this one may read a table that has since been dropped.
    stale: usize,
    /// Whether the definition being checked is used more than once.
    pub is_repeated: bool,
    calls_open: u32,
    formulas_open: u32,
    steps: u32,
}

impl Names {
    pub fn note_read(&mut self, path: &str) {
        self.read.insert(path.to_owned());
    }

    pub fn note_drop(&mut self, path: &str) {
        if self.read_by_globals.contains(path) {
            self.stale = self.visible.globals;
        }
    }

    /// Takes over what the checking of a view has read and spent.
    pub fn absorb(&mut self, view: Self, span: Span) -> Result<()> {
        self.read.extend(view.read.into_iter().chain(view.read_by_globals));
        self.steps += view.steps + 100;
        self.count_step(span)
    }

    pub fn in_lambda(&self) -> bool {
        self.calls_open > 0
    }

    /// Whether the text being checked is the library's own.
    pub fn in_formula(&self) -> bool {
        self.formulas_open > 0
    }

    pub fn count_step(&mut self, span: Span) -> Result<()> {
        self.steps += u32::from(self.calls_open > self.formulas_open);
        if self.steps > limits::LAMBDA_STEPS {
            fail!(span, "the lambdas expand to more than {} expressions", limits::LAMBDA_STEPS);
        }
        Ok(())
    }

    pub fn hides_columns(&self) -> bool {
        self.visible.hides_columns
    }

    pub fn close_over(&self, lambda: &Arc<ast::Lambda>, in_query: bool) -> Term {
        let visible = Visible { hides_columns: self.visible.hides_columns || !in_query, ..self.visible.clone() };
        Term::Lambda(Closure { lambda: lambda.clone(), visible })
    }

    pub fn get(&self, name: &str, span: Span) -> Result<Term> {
        if name == "_" {
            fail!(span, "`$_` only discards a value, and cannot be read");
        }
        if let Some((_, term)) = self.visible.locals.iter().rfind(|(own, _)| own == name) {
            return Ok(term.clone());
        }
        let definitions = self.globals.get(name).map_or(&[][..], |definitions| definitions);
        let Some((number, term)) = definitions.iter().rfind(|(number, _)| *number < self.visible.globals) else {
            let known = self.globals.keys().chain(self.visible.locals.iter().map(|(name, _)| name));
            let hint =
                suggestion(&format!("${name}"), known.filter(|known| *known != name).map(|known| format!("${known}")));
            let hint = if hint.is_empty() { "; define it first, or DECLARE it if it is a parameter" } else { &hint };
            fail!(span, "unknown name `${name}`{hint}");
        };
        let reads_tables = matches!(term, Term::Table(_)) || matches!(term, Term::Value(value) if value.has_subquery());
        if reads_tables && *number < self.stale {
            fail!(span, "a table was dropped or altered after `${name}` was defined; define it again");
        }
        Ok(term.clone())
    }

    pub fn define(&mut self, name: &str, term: Term) {
        self.globals.entry(name.to_owned()).or_default().push((self.visible.globals, term));
        self.visible.globals += 1;
    }
}

impl Checker<'_> {
    pub(super) fn declare(&mut self, name: &ast::Name, ty: &YqlType) -> Result<()> {
        if self.parameters.iter().any(|parameter| parameter.name == name.text) {
            fail!(name.span, "`${}` is declared twice", name.text);
        }
        self.names.define(&name.text, Term::Value(Expr::new(ExprKind::Parameter(self.parameters.len()), ty.clone())));
        self.parameters.push(Column::new(&name.text, ty.clone()));
        Ok(())
    }

    pub(super) fn bind_global(&mut self, binding: &ast::Binding) -> Result<()> {
        self.names.read.clear();
        self.names.is_repeated = binding.is_repeated;
        let terms = self.unpack(binding, None);
        self.names.is_repeated = false;
        let terms = terms?;
        self.names.read_by_globals.extend(self.names.read.drain());
        binding.names.iter().zip(terms).for_each(|(name, term)| self.names.define(&name.text, term));
        Ok(())
    }

    /// A term for each name of the binding.
    fn unpack(&mut self, binding: &ast::Binding, lets: Option<&mut Vec<(VariableId, Expr)>>) -> Result<Vec<Term>> {
        let term = self.term(&binding.value)?;
        let term = self.name_once(term, lets);
        let count = binding.names.len();
        match term {
            term if count == 1 => Ok(vec![term]),
            Term::Value(tuple) if matches!(tuple.ty.required(), YqlType::Tuple(items) if items.len() == count) => {
                Ok((0..count).map(|index| Term::Value(member(&tuple, index))).collect())
            }
            _ => fail!(binding.value.span, "expected a tuple of {count} items"),
        }
    }

    /// Arranges for a value to be computed once, however often its name is used.
    fn name_once(&mut self, term: Term, lets: Option<&mut Vec<(VariableId, Expr)>>) -> Term {
        if let Term::Table(relation) = &term
            && let Step::Project { input, exprs } = &relation.step
            && matches!(input.step, Step::Values(_))
            && exprs.iter().any(Expr::is_random)
        {
            let mut shared = |value: &Expr| match value.is_random() && !value.facts.varies {
                true => {
                    Expr::new(ExprKind::Shared(Shared { id: self.variable(), value: value.clone() }), value.ty.clone())
                }
                false => value.clone(),
            };
            let step = Step::Project { input: input.clone(), exprs: exprs.iter().map(&mut shared).collect() };
            return Term::Table(Relation::new(step, relation.fields.clone()));
        }
        let Term::Value(value) = &term else { return term };
        let is_container_of_literals = value.ty.parts().is_some() && value.facts.depth == 2 && value.facts.size < 64;
        let is_leaf = value.facts.depth == 1 || matches!(value.kind, ExprKind::Shared(_));
        // Left as it is, a struct of columns reads only those of them that are used.
        let is_row = matches!(value.kind, ExprKind::Call(Function::Build, _));
        if is_leaf || is_container_of_literals && (is_row || !value.facts.varies) {
            return term;
        }
        let id = self.variable();
        let kind = match lets {
            _ if !value.facts.varies => ExprKind::Shared(Shared { id, value: value.clone() }),
            // What may fail is left in place, so that it fails only in the rows that need it.
            Some(lets) if !value.facts.may_fail || value.is_random() => {
                lets.push((id, value.clone()));
                ExprKind::Variable(id)
            }
            _ => return term,
        };
        Term::Value(Expr::new(kind, value.ty.clone()))
    }

    /// For syntax that copies an operand: if that is random, every copy has the one value.
    pub(super) fn drawing_once(
        &mut self,
        operand: Expr,
        build: impl FnOnce(&mut Self, Expr) -> Result<Expr>,
    ) -> Result<Expr> {
        let mut lets = Vec::new();
        let named = operand.is_random().then(|| self.name_once(Term::Value(operand.clone()), Some(&mut lets)));
        let operand = if let Some(Term::Value(named)) = named { named } else { operand };
        Ok(within(lets, build(self, operand)?))
    }

    pub(super) fn call_closure(&mut self, closure: &Closure, args: Vec<Arg>, span: Span) -> Result<Term> {
        let lambda = &closure.lambda;
        if !(lambda.required..=lambda.parameters.len()).contains(&args.len()) {
            let wanted = super::call::count_arguments(lambda.required, lambda.parameters.len());
            let subject = if self.names.formulas_open > self.names.calls_open { "it" } else { "the lambda" };
            fail!(span, "{subject} takes {wanted}, got {}", args.len());
        }
        if let Some(arg) = args.iter().find(|arg| arg.name.is_some()) {
            fail!(arg.span, "a lambda takes no named arguments");
        }
        let mut lets = Vec::new();
        match self.expand(closure, &args, Some(&mut lets))? {
            Term::Value(body) => Ok(Term::Value(within(lets, body))),
            other if lets.is_empty() => Ok(other),
            // A lambda that is returned outlives the call's variables.
            _ => self.expand(closure, &args, None),
        }
    }

    fn expand(
        &mut self,
        closure: &Closure,
        args: &[Arg],
        mut lets: Option<&mut Vec<(VariableId, Expr)>>,
    ) -> Result<Term> {
        let outer_names = mem::replace(&mut self.names.visible, closure.visible.clone());

        self.names.calls_open += 1;
        let mut body = || {
            for (index, name) in closure.lambda.parameters.iter().enumerate() {
                let term = args.get(index).map_or(Term::Value(Expr::null(YqlType::Null)), |arg| arg.term.clone());
                let term = self.name_once(term, lets.as_deref_mut());
                Rc::make_mut(&mut self.names.visible.locals).push((name.text.clone(), term));
            }
            for binding in &closure.lambda.bindings {
                let terms = self.unpack(binding, lets.as_deref_mut())?;
                let locals = Rc::make_mut(&mut self.names.visible.locals);
                locals.extend(binding.names.iter().map(|name| name.text.clone()).zip(terms));
                if locals.len() > limits::EXPRESSION_DEPTH as usize {
                    fail!(binding.value.span, "a lambda has more than {} names", limits::EXPRESSION_DEPTH);
                }
            }
            self.term(&closure.lambda.body)
        };
        let term = body();
        self.names.calls_open -= 1;
        self.names.visible = outer_names;
        term
    }

    /// Calls a lambda that the library spells in YQL. Its faults are reported at `span`.
    pub(crate) fn formula(&mut self, lambda: &'static str, args: Vec<Arg>, span: Span) -> Result<Expr> {
        let ast::ExprKind::Lambda(lambda) = parse_expr(lambda)?.kind else { fail!(span, "a formula must be a lambda") };
        let defaults = super::Pragmas { ansi_in: true, ..Default::default() };
        let pragmas = mem::replace(&mut self.pragmas, defaults);
        self.names.formulas_open += 1;
        let term = self.call_closure(&Closure { lambda, visible: Visible::default() }, args, span);
        self.names.formulas_open -= 1;
        self.pragmas = pragmas;
        let mut value = term.and_then(|term| Arg { name: None, term, span }.value());
        if let Err(fault) = &mut value {
            fault.span = span;
        }
        value
    }

    /// `function` as a lambda of the plan, whose parameters have these types.
    pub(crate) fn lambda(&mut self, function: &Arg, types: &[YqlType]) -> Result<Expr> {
        let parameters: Vec<_> = types.iter().map(|_| self.variable()).collect();
        let variables = parameters.iter().zip(types).map(|(id, ty)| Expr::new(ExprKind::Variable(*id), ty.clone()));
        let args = variables.map(|variable| Arg::new(variable, function.span)).collect();
        let term = self.apply(function.term.clone(), args, function.span)?;
        let body = Arg { name: None, term, span: function.span }.value()?;
        let ty = body.ty.clone();
        Ok(Expr::new(ExprKind::Lambda { parameters, body }, ty))
    }
}

fn within(lets: Vec<(VariableId, Expr)>, body: Expr) -> Expr {
    lets.into_iter().rfold(body, |body, (variable, value)| {
        let ty = body.ty.clone();
        Expr::new(ExprKind::Let { variable, value, body }, ty)
    })
}
