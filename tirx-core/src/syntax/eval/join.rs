//! Merges the values that reach one point along several paths.

use std::cell::OnceCell;

use super::flow::Start;
use super::prelude::*;

/// A path out of some control flow.
pub struct Edge {
    /// The region that it ends.
    pub region: Region,
    /// The variables that changed on the way.
    pub changed: BTreeMap<usize, Val>,
    pub value: Val,
}

/// The results that some control flow needs, and what they mean.
pub struct Joined {
    pub types: Vec<Type>,
    /// For each edge, the values that it passes for the results.
    pub passed: Vec<Vec<Value>>,
    /// For each result, the value of the one edge on which it is not absent, if there is only one.
    sole: Vec<Option<Value>>,
    /// The value and the variables afterwards, with [`Kind::Joined`] for each result.
    value: Val,
    variables: Vec<(usize, Val)>,
}

impl Evaluator {
    /// Joins edges out of what began at `start`. The variables must be as they were then.
    pub fn join(&mut self, edges: &[Edge], start: Start) -> Eval<Joined> {
        let mut types = Vec::new();
        let mut passed = vec![Vec::new(); edges.len()];
        let mut sole = Vec::new();
        let mut leaf = |ev: &mut Self, vals: &[&Val]| {
            let present = Vec::from_iter(vals.iter().copied().filter(|val| !val.is_absent()));
            let Some(&first) = present.first() else { return Ok(vals[0].clone()) };
            if present.iter().all(|val| val.same(first)) && ev.is_older(first, start) {
                return Ok(first.clone());
            }
            let values = ev.unify_chosen(&present)?.values;
            let filler = (present.len() < vals.len()).then(|| ev.zero_like(values[0]));
            let mut own = values.iter().copied();
            for (edge, val) in passed.iter_mut().zip(vals) {
                edge.extend(if val.is_absent() { filler } else { own.next() });
            }
            sole.push(filler.and(values.first().copied()).filter(|_| values.len() == 1));
            types.push(ev.ty(values[0]).clone());
            Ok(Kind::Joined(types.len() - 1).at(first.span))
        };
        let value =
            self.merge(&edges.iter().map(|edge| &edge.value).collect::<Vec<_>>(), &mut leaf)?;
        let mut variables = Vec::new();
        for id in edges.iter().flat_map(|edge| edge.changed.keys()).collect::<BTreeSet<_>>() {
            // An error then falls on an assignment, and not on the declaration.
            let assigned = edges.iter().find_map(|edge| edge.changed.get(id));
            let old = &self.variables[*id].val;
            let old = old.at(assigned.unwrap_or(old).span);
            let vals: Vec<_> =
                edges.iter().map(|edge| edge.changed.get(id).unwrap_or(&old)).collect();
            if !vals.iter().any(|val| matches!(val.kind, Kind::Unset)) {
                variables.push((*id, self.merge(&vals, &mut leaf)?));
            }
        }
        Ok(Joined { types, passed, sole, value, variables })
    }

    /// Goes on after control flow with these results, and returns its value.
    pub fn resume(&mut self, joined: &Joined, results: &[Value], span: Span) -> Eval<Val> {
        let mut fill = |val: &Val| match val.kind {
            Kind::Joined(at) => Ok(Val::ir(results[at], val.span)),
            _ => Ok(val.clone()),
        };
        for (id, val) in &joined.variables {
            let val = self.closed(&val.map_leaves(&mut fill)?)?;
            self.write(*id, val);
        }
        Ok(self.closed(&joined.value.map_leaves(&mut fill)?)?.at(span))
    }

    /// The `results` of a branch. If its arms have become selections, what only one has made is there
    /// on every path, and needs none.
    pub fn without_selections(&self, joined: &Joined, results: Vec<Value>) -> Vec<Value> {
        let is_selected = |it: Value| !matches!(self.ir.function.op(it), Some(Op::If { .. }));
        let pairs = results.into_iter().zip(&joined.sole);
        pairs.map(|(result, sole)| sole.filter(|_| is_selected(result)).unwrap_or(result)).collect()
    }

    /// A zero with the type of `value`, a scalar or a tile.
    pub fn zero_like(&mut self, value: Value) -> Value {
        let shape = self.shape(value).to_vec();
        self.zeros(self.dtype(value), &shape)
    }

    /// `yes` where the scalar `condition` holds, and `no` elsewhere.
    pub fn select(&mut self, condition: Value, yes: &Val, no: &Val, span: Span) -> Eval<Val> {
        let selected = self.merge(&[yes, no], &mut |ev, vals| {
            if vals[0].same(vals[1]) || vals[1].is_absent() {
                return Ok(vals[0].at(span));
            } else if vals[0].is_absent() {
                return Ok(vals[1].at(span));
            }
            let unified = ev.unify_chosen(&[&vals[0].at(span), &vals[1].at(span)])?;
            let operands = [condition, unified.values[0], unified.values[1]];
            Ok(Val::ir(ev.ir.map(Select, &operands), span))
        })?;
        self.closed(&selected)
    }

    /// Walks lists of one form together, and has `leaf` merge their other parts, of which some may
    /// be absent. References and slices in the result may be [opened](super::opened).
    pub fn merge(
        &mut self,
        vals: &[&Val],
        leaf: &mut impl FnMut(&mut Self, &[&Val]) -> Eval<Val>,
    ) -> Eval<Val> {
        fn form(val: &Val) -> Option<(List, &[Val])> {
            if let Kind::List(list, items) = &val.kind { Some((*list, items)) } else { None }
        }
        let opened = self.opened(vals)?;
        let opened = opened.as_ref().map(Vec::from_iter);
        let vals = opened.as_deref().unwrap_or(vals);
        let outline = |val| form(val).map(|(list, items)| (list, items.len()));
        self.steps += vals.len();
        let mut present = vals.iter().copied().filter(|val| !val.is_absent());
        let model = present.next().unwrap_or(vals[0]);
        if let Some(other) = present.find(|val| outline(val) != outline(model)) {
            let is_opened = |val| matches!(form(val), Some((List::Reference | List::Closure, _)));
            let is_slice = |val| self.is_slice(val) || matches!(form(val), Some((List::Member, _)));
            if is_opened(model) && is_opened(other) || is_slice(model) && is_slice(other) {
                return self.not_data(other);
            }
            return self.reject_paths(model, other);
        }
        let Some((list, length)) = outline(model) else { return leaf(self, vals) };
        let column = |at: usize| {
            Vec::from_iter(vals.iter().map(|&val| form(val).map_or(val, |it| &it.1[at])))
        };
        let span = vals.iter().rfind(|val| !val.is_absent()).map_or(model.span, |val| val.span);
        let outer = self.merged;
        self.merged = outer.or(Some(span));
        let items =
            self.blaming(span, |ev| (0..length).map(|at| ev.merge(&column(at), leaf)).collect());
        self.merged = outer;
        let items = items?;
        let is_read_only = vals.iter().any(|val| val.is_read_only);
        Ok(Val { is_read_only, ..Kind::List(list, Rc::new(items)).at(model.span) })
    }

    /// The value of an arm of a `match` or an `else if` chain, checked against the `first` arm's.
    /// Arms merge from the last one back, which would blame the one after a mistake.
    pub fn arm_value(&mut self, arm: &Expr, first: &OnceCell<Val>) -> Eval<Val> {
        let val = self.expr(arm)?;
        let is_number =
            |val: &Val| matches!(self.type_of(val), Some(Type::Scalar(_) | Type::Tile(_)));
        if !is_number(&val) && !val.is_unit() {
            return Ok(val);
        }
        let first = first.get_or_init(|| val.clone());
        match (self.dtype_of(first), self.dtype_of(&val)) {
            (own, other) if own == other => Ok(val),
            (Some(dtype), Some(_)) => self.coerce(&val, dtype).map(|_| val),
            _ => self.reject_paths(first, &val),
        }
    }

    fn reject_paths<T>(&mut self, first: &Val, other: &Val) -> Eval<T> {
        let [first, second] = [first, other].map(|it| self.describe(it));
        bail!(self, other.span, "one path yields {first}, and this one yields {second}")
    }

    /// Unifies values of which one is chosen at run time.
    fn unify_chosen(&mut self, vals: &[&Val]) -> Eval<super::typing::Unified> {
        match vals.iter().rfind(|val| !self.is_data(val)) {
            Some(val) => self.not_data(val),
            None => self.unify_exactly(vals),
        }
    }

    /// Rejects the choice of `val`. The choice is of the whole list that it may be a part of.
    pub fn not_data<T>(&mut self, val: &Val) -> Eval<T> {
        bail!(
            self,
            self.merged.unwrap_or(val.span),
            "{} cannot be chosen at run time",
            self.describe(val),
            help = self.choice_help(val)
        )
    }

    /// Whether `val` needs nothing that was made since `start`.
    pub fn is_older(&self, val: &Val, start: Start) -> bool {
        let is_older =
            |value: &Value| value.index() < start.values || self.ir.as_constant(*value).is_some();
        match &val.kind {
            Kind::Ir(value) => is_older(value),
            Kind::Callable(Callee::Function(closure), _) => {
                closure.captures.iter().all(|it| it.variable < start.variables)
            }
            Kind::Code(code) => code.variables().all(|it| it < start.variables),
            // One that depends on anything but its variable has been opened.
            Kind::Ref(place) | Kind::Blank(place) => match **place {
                Place::Variable { id, .. } => id < start.variables,
                Place::Element { .. } => true,
                Place::Temporary(_) => false,
            },
            Kind::Positions(_) => false,
            _ => true,
        }
    }
}
