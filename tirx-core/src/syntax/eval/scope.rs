//! Variables, items and blocks.

use rustc_hash::FxHashMap;

use super::closure::Closure;
use super::prelude::*;
use super::storage::{Origin, Stored};
use crate::syntax::ast::{ItemKind, Statement, Type};
use crate::syntax::infer::{Instance, Ty, TyKind};
use crate::syntax::resolve::Names;

/// The position of an [`Activation`].
pub type Env = usize;

/// One run of the kernel's body, or of an inlined function or closure.
pub struct Activation {
    pub instance: Instance,
    /// The activation in which the function is declared, whose items it sees.
    parent: Option<Env>,
    /// The newest variable that each declaration has made.
    variables: FxHashMap<NodeId, usize>,
    /// The call that it is making, and whether that stands in `unsafe` code.
    pub calling: (NodeId, bool),
}

pub struct Variable {
    pub name: Rc<str>,
    pub val: Val,
    pub binding: Binding,
    /// The type in `let x: f32;`, which its first value must have.
    pub declared: Option<Rc<Type>>,
    pub origin: Origin,
    /// The local memory of each of its arrays that has any, and the fields that lead to that array.
    pub storage: Vec<(Vec<usize>, Rc<Stored>)>,
}

#[derive(Clone)]
pub enum Binding {
    Let,
    LetMut,
    /// A function, a constant whose value is known, or a generic parameter of the kernel.
    Item,
    /// Any other generic parameter, and its inferred argument. A value that is passed may settle it.
    Generic(Ty),
    /// A constant that has not been needed yet.
    Pending(Rc<(Type, Expr)>, Env),
    /// A constant whose value is being worked out.
    Evaluating,
}

impl Binding {
    pub fn local(mutable: bool) -> Binding {
        if mutable { Binding::LetMut } else { Binding::Let }
    }

    pub fn is_local(&self) -> bool {
        matches!(self, Binding::Let | Binding::LetMut)
    }
}

impl Evaluator {
    pub fn activate(
        &mut self,
        instance: Instance,
        parent: Option<Env>,
        variables: FxHashMap<NodeId, usize>,
    ) -> Env {
        let calling = Default::default();
        self.activations.push(Activation { instance, parent, variables, calling });
        self.newest.insert(instance, self.activations.len() - 1);
        self.activations.len() - 1
    }

    /// Adds an activation that sees no variables, only items and generic parameters.
    pub fn activate_apart(&mut self, instance: Instance) -> Env {
        let parent = self.types.instance(instance).parent.map(|it| self.activation_of(it));
        self.activate(instance, parent, FxHashMap::default())
    }

    /// The activation that the current one sees for `instance`, or else any.
    pub fn activation_of(&mut self, instance: Instance) -> Env {
        let enclosing = self.enclosing().find(|&env| self.activations[env].instance == instance);
        let found = enclosing.or(self.newest.get(&instance).copied());
        found.unwrap_or_else(|| self.activate_apart(instance))
    }

    /// The current activation, and those whose names it sees.
    fn enclosing(&self) -> impl Iterator<Item = Env> {
        let current = (!self.activations.is_empty()).then_some(self.env);
        std::iter::successors(current, |&env| self.activations[env].parent)
    }

    pub fn instance(&self) -> Instance {
        self.activations[self.env].instance
    }

    /// Runs `body` in `env`, and comes back to the current activation.
    pub fn within<T>(&mut self, env: Env, body: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.env, env);
        let result = body(self);
        self.env = outer;
        result
    }

    pub fn names(&self) -> &Names {
        &self.types.names
    }

    pub fn declare(&mut self, name: &Name, val: Val, binding: Binding) {
        let id = self.new_variable(name.text.clone(), val, binding, (name.id, self.instance()));
        self.activations[self.env].variables.insert(name.id, id);
    }

    /// Adds a variable that no path means yet.
    pub fn new_variable(
        &mut self,
        name: Rc<str>,
        val: Val,
        binding: Binding,
        origin: Origin,
    ) -> usize {
        self.name_value(&name, &val);
        self.variables.push(Variable {
            name,
            val,
            binding,
            declared: None,
            origin,
            storage: Vec::new(),
        });
        let id = self.variables.len() - 1;
        self.allocate_storage(id);
        id
    }

    fn name_value(&mut self, name: &str, val: &Val) {
        if let Kind::Ir(value) = val.kind
            && self.stdlib_call.is_none()
            && !name.starts_with('#')
            && self.ir.as_constant(value).is_none()
        {
            self.ir.function.values[value].name.get_or_insert_with(|| name.to_owned());
        }
    }

    /// The variable that `declaration` has made, unless an error kept it from being evaluated.
    pub fn variable(&self, declaration: NodeId) -> Option<usize> {
        self.enclosing().find_map(|env| self.activations[env].variables.get(&declaration).copied())
    }

    /// The variable of a constant or a function, which is declared when it is first needed.
    pub fn item_variable(&mut self, id: NodeId, name: &str, span: Span) -> Option<usize> {
        if let Some(variable) = self.variable(id) {
            return Some(variable);
        }
        let definition = self.names().definition(id).clone();
        let is_owner = |&env: &Env| {
            let function = &self.types.instance(self.activations[env].instance).function;
            function.as_ref().is_some_and(|it| Some(it.id) == definition.owner)
        };
        let env = self.enclosing().find(is_owner).unwrap_or(0);
        let (kind, binding) = match definition.kind {
            ItemKind::Const(it) => (Kind::Poison, Binding::Pending(it, env)),
            ItemKind::Function(it) => (Closure::of_item(&it, env), Binding::Item),
            _ => return None,
        };
        Some(self.declare_in(env, id, name, kind.at(span), binding))
    }

    /// Likewise, the variable of a generic parameter.
    pub fn generic_variable(&mut self, id: NodeId, name: &str, span: Span) -> Eval<usize> {
        if let Some(variable) = self.variable(id) {
            return Ok(variable);
        }
        let argument =
            |env: Env| Some((env, self.types.generic(id, self.activations[env].instance)?));
        let Some((env, ty)) = self.enclosing().find_map(argument) else {
            bail!(self, span, "`{name}` belongs to the item around this one");
        };
        let variable = self.declare_in(env, id, name, Kind::Unset.at(span), Binding::Generic(ty));
        // What a type writes out is not left to the values.
        if let TyKind::Constant(_) = self.types.kind(ty) {
            let value = self.read(variable, span)?;
            self.variables[variable].val = self.within(env, |ev| ev.as_generic(&value, id))?;
        }
        Ok(variable)
    }

    fn declare_in(
        &mut self,
        env: Env,
        id: NodeId,
        name: &str,
        val: Val,
        binding: Binding,
    ) -> usize {
        let variable =
            self.new_variable(name.into(), val, binding, (id, self.activations[env].instance));
        self.activations[env].variables.insert(id, variable);
        variable
    }

    /// `val` in the type of the const parameter `id`.
    pub fn as_generic(&mut self, val: &Val, id: NodeId) -> Eval<Val> {
        let types = self.types.clone();
        match types.names.parameter(id).and_then(|it| it.ty.as_ref()) {
            Some(ty)
                if matches!(val.kind, Kind::Literal(..))
                    && matches!(ty, Type::Named(it) if it.is_path("bool")) =>
            {
                Ok(self.truth(self.known_integer(val) == Some(1), val.span))
            }
            Some(ty) => self.ascribe(val, ty),
            None => Ok(val.clone()),
        }
    }

    pub fn read(&mut self, id: usize, span: Span) -> Eval<Val> {
        let held = self.held_by(id, span)?;
        self.without_storage(id, held)
    }

    /// The value of a variable, in which an array may be [stored](super::storage).
    pub fn held_by(&mut self, id: usize, span: Span) -> Eval<Val> {
        if let Binding::Pending(item, env) = self.variables[id].binding.clone() {
            self.settle(id, &item, env)?;
        }
        if let Variable {
            val: Val { kind: Kind::Unset, .. }, binding: Binding::Generic(ty), ..
        } = self.variables[id]
            && let Some(inferred) = self.inferred_argument(ty, span)?
        {
            return Ok(inferred);
        }
        let Variable { name, val, binding, .. } = &self.variables[id];
        match (&val.kind, binding) {
            (_, Binding::Evaluating) => bail!(self, span, "`{name}` depends on itself"),
            (Kind::Poison, _) => Err(Stop::Error),
            (Kind::Unset, Binding::Generic(_)) if self.stdlib_call.is_some() => bail!(
                self,
                span,
                "the type of this result cannot be inferred",
                help = "write the type, as in `let v: u64 = a.into();` or `let v: u8 = a.try_into().unwrap();`"
            ),
            // Its span is the call that has left it open.
            (Kind::Unset, Binding::Generic(_)) => bail!(
                self,
                val.span,
                "`{name}` cannot be inferred from the arguments",
                help = "give it in the call, as in `f::<f32, 64>(..)`"
            ),
            // The assignment may be what failed.
            (Kind::Unset, _) if !self.errors.is_empty() => Err(Stop::Error),
            (Kind::Unset, _) => bail!(self, span, "`{name}` may have no value here"),
            _ => Ok(val.at(span)),
        }
    }

    /// Changes a variable, so that the open control flow can undo it.
    pub fn write(&mut self, id: usize, val: Val) {
        self.name_value(&self.variables[id].name.clone(), &val);
        self.unchanged = self.unchanged.min(id);
        let old = std::mem::replace(&mut self.variables[id].val, val);
        for frame in self.frames.iter_mut().rev().take_while(|frame| id < frame.start.variables) {
            if frame.saved.contains_key(&id) {
                break;
            }
            frame.saved.insert(id, old.clone());
        }
    }

    /// Works out the value of a `const` item.
    fn settle(&mut self, id: usize, (ty, expr): &(Type, Expr), env: Env) -> Eval<()> {
        self.variables[id].binding = Binding::Evaluating;
        let value = self.within(env, |ev| {
            let value = ev.constant(expr)?;
            ev.ascribe(&value, ty)
        });
        self.variables[id].binding = Binding::Item;
        self.variables[id].val = value?;
        Ok(())
    }

    /// The value of an expression that must be known at compile time.
    pub fn constant(&mut self, expr: &Expr) -> Eval<Val> {
        let outer = std::mem::replace(&mut self.in_const, true);
        let first = self.ir.function.insts.len();
        let value = self.leavable(Role::Function, None, expr.span, |ev| ev.value(expr));
        self.in_const = outer;
        let known = self.ir.function.insts[first..].iter().all(|it| matches!(it.op, Op::Const(_)));
        match value {
            Ok(_) | Err(Stop::Jump(_)) if !known => {
                bail!(self, expr.span, "this is not known at compile time")
            }
            value => value,
        }
    }

    /// Runs a block. It goes on after errors, to find more.
    pub fn block(&mut self, block: &Block, span: Span) -> Eval<Val> {
        let mut failed = false;
        let mut go_on = |result: Eval<()>| match result {
            Err(Stop::Error) => {
                failed = true;
                Ok(())
            }
            Err(Stop::Jump(_)) if failed => Err(Stop::Error),
            result => result,
        };
        self.steps += block.items.len();
        for item in block.items.iter().filter(|item| matches!(item.kind, ItemKind::Const(_))) {
            if let Some(constant) =
                self.item_variable(item.name.id, &item.name.text, item.name.span)
            {
                go_on(self.read(constant, span).map(drop))?;
            }
        }
        for statement in &block.statements {
            go_on(self.statement(statement))?;
        }
        let mut value = Val::unit(span);
        if let Some(tail) = &block.tail {
            go_on(self.expr(tail).map(|tail| value = tail))?;
        }
        if failed { Err(Stop::Error) } else { Ok(value) }
    }

    fn statement(&mut self, statement: &Statement) -> Eval<()> {
        match statement {
            Statement::Expr(expr) => self.expr_statement(expr),
            Statement::LetElse(pattern, value, otherwise) => self
                .let_else(pattern, value, otherwise)
                .inspect_err(|_| self.bind_all(pattern, &Kind::Poison)),
            Statement::Let(pattern, None) => {
                let first = self.variables.len();
                self.bind_all(pattern, &Kind::Unset);
                if let PatternKind::Typed(inner, ty) = &pattern.kind
                    && let PatternKind::Bind { .. } = inner.kind
                {
                    self.variables[first].declared = Some(ty.clone());
                }
                Ok(())
            }
            Statement::Let(pattern, Some(value)) => self
                .expr(value)
                .and_then(|value| self.bind(pattern, &value))
                .inspect_err(|_| self.bind_all(pattern, &Kind::Poison)),
        }
    }
}
