//! What name resolution finds.

use super::prelude::*;
use crate::syntax::eval::Scalar;

/// What a path means. A declaration is identified by the node of its name.
#[derive(Clone)]
pub enum Meaning {
    Variable(NodeId),
    /// One that has a [`Definition`].
    Item(NodeId),
    /// A generic parameter, or the `Self` of a trait.
    Generic(NodeId),
    /// A variant of an enum, or the constructor of a struct.
    Variant(AdtId, usize),
    /// An associated item of the type or the trait before it. Type inference finds which.
    Member,
    /// One of the kernel's modules.
    Module(usize),
    /// A module of built-ins, such as `tma`.
    Library(Rc<str>),
    Type(DType),
    /// `u128` or `i128`, which the IR has no type for.
    Wide(Scalar),
    /// Any of the range types of `std::ops`.
    Range,
    Builtin(&'static Builtin),
    /// A method of numbers, as a free function.
    Method(&'static Method),
    Target(Target),
    /// What `use` has imported from a scalar type, such as `PI`.
    OfType(DType, Rc<str>),
    /// An item that is private to another module.
    Private,
    /// A variable that is in scope, but outside the enclosing item or constant.
    OutOfReach(Enclosure),
    /// Nothing. This is an error only in code that is evaluated.
    Unknown(Scope),
}

/// What keeps code from using the variables around it.
#[derive(Clone, Copy)]
pub enum Enclosure {
    Function,
    Constant,
}

/// The innermost declaration in scope at some point. Each links to the one before it.
pub type Scope = Option<usize>;

/// Rust looks types and modules up apart from values.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Namespace {
    Types,
    Values,
}

pub(super) struct Declaration {
    pub name: Rc<str>,
    pub namespace: Namespace,
    pub meaning: Meaning,
    pub previous: Scope,
    /// The declaration that it shadows.
    pub shadowed: Scope,
}

/// A constant, a function, a type or a trait.
#[derive(Clone)]
pub struct Definition {
    pub kind: ItemKind,
    /// The function or the closure whose generic parameters it sees, besides the kernel's.
    pub owner: Option<NodeId>,
}

/// An `impl`. It applies everywhere, wherever it stands.
pub struct Implementation {
    pub item: Rc<Impl>,
    pub of_trait: Option<Rc<Trait>>,
    /// As for a [`Definition`].
    pub owner: Option<NodeId>,
}

impl Implementation {
    /// Its own members, and then its trait's.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.item.members.iter().chain(self.of_trait.iter().flat_map(|it| &it.members))
    }
}

/// A variable that a loop or a closure uses, and that is declared outside it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Capture {
    pub variable: NodeId,
    /// Whether it is assigned to, or borrowed mutably.
    pub is_written: bool,
}

/// The names of one kernel, resolved.
#[derive(Default)]
pub struct Names {
    pub(super) meanings: FxHashMap<NodeId, Meaning>,
    pub(super) captures: FxHashMap<NodeId, Rc<[Capture]>>,
    pub(super) declarations: Vec<Declaration>,
    /// The immutable variables whose values are [literal arithmetic](Self::is_literal), and their
    /// uses outside closures.
    pub(super) literals: FxHashSet<NodeId>,
    pub(super) items: FxHashMap<NodeId, Definition>,
    /// The declarations of each imported module. The kernel's own follow them.
    pub(super) imported: Vec<std::ops::Range<usize>>,
    /// The generic parameters, other than the kernel's.
    pub(super) parameters: FxHashMap<NodeId, Rc<Parameter>>,
    pub(super) const_generics: FxHashSet<NodeId>,
    pub(super) implementations: Vec<Implementation>,
    /// The implementations that have a member of each name.
    members: FxHashMap<Rc<str>, Vec<usize>>,
    /// The items of the standard library, if the kernel has it.
    pub(super) stdlib: FxHashMap<Rc<str>, NodeId>,
}

impl Names {
    pub(super) fn index_members(&mut self) {
        for (at, implementation) in self.implementations.iter().enumerate() {
            for member in implementation.members() {
                let all = self.members.entry(member.name.text.clone()).or_default();
                all.extend((all.last() != Some(&at)).then_some(at));
            }
        }
    }

    pub fn definition(&self, id: NodeId) -> &Definition {
        &self.items[&id]
    }

    pub fn adt(&self, id: AdtId) -> Rc<Adt> {
        match &self.definition(id).kind {
            ItemKind::Adt(adt) => adt.clone(),
            _ => unreachable!("only a struct or an enum has such an id"),
        }
    }

    /// The item that the path with this id means.
    pub fn item(&self, path: NodeId) -> Option<&ItemKind> {
        let Some(Meaning::Item(id)) = self.meanings.get(&path) else { return None };
        Some(&self.definition(*id).kind)
    }

    pub fn as_trait(&self, path: NodeId) -> Option<Rc<Trait>> {
        let Some(ItemKind::Trait(it)) = self.item(path) else { return None };
        Some(it.clone())
    }

    /// A generic parameter, unless it is the kernel's.
    pub fn parameter(&self, generic: NodeId) -> Option<&Parameter> {
        self.parameters.get(&generic).map(Rc::as_ref)
    }

    pub fn is_const_generic(&self, generic: NodeId) -> bool {
        self.const_generics.contains(&generic)
    }

    pub fn implementations(&self) -> &[Implementation] {
        &self.implementations
    }

    /// Whether `implementation` names the struct or the enum `adt` as its type.
    pub fn is_for(&self, implementation: &Implementation, adt: AdtId) -> bool {
        let Type::Named(path) = &implementation.item.self_ty else { return false };
        matches!(self.path(path.id), Meaning::Item(id) if id == adt)
    }

    /// The implementations that have a member `name`.
    pub fn with_member(&self, name: &str) -> impl Iterator<Item = &Implementation> {
        self.implementations_with(name).iter().map(|&at| &self.implementations[at])
    }

    /// Their positions.
    pub fn implementations_with(&self, name: &str) -> &[usize] {
        self.members.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn stdlib(&self, name: &str) -> Option<NodeId> {
        self.stdlib.get(name).copied()
    }

    pub fn is_stdlib(&self, of_trait: &Trait) -> bool {
        self.stdlib(&of_trait.name.text) == Some(of_trait.name.id)
    }

    /// What the path with this id means.
    pub fn path(&self, id: NodeId) -> Meaning {
        self.binding(id).unwrap_or(Meaning::Unknown(None))
    }

    /// What a name in a pattern means, unless it declares a variable: a constant to compare with,
    /// or the variable that an earlier alternative has declared.
    pub fn binding(&self, id: NodeId) -> Option<Meaning> {
        self.meanings.get(&id).cloned()
    }

    /// The outer variables that the loop or the closure with this id uses.
    pub fn captures(&self, id: NodeId) -> Rc<[Capture]> {
        self.captures.get(&id).cloned().unwrap_or_default()
    }

    /// The names that are declared in `scope`, innermost first.
    pub fn in_scope(&self, scope: Scope) -> impl Iterator<Item = &str> {
        std::iter::successors(scope, |&at| self.declarations[at].previous)
            .map(|at| &*self.declarations[at].name)
            .filter(|name| !name.starts_with(['#', '_']))
    }

    /// The declarations of the `#[device]` item that `scope` is in, if it is in one.
    pub fn device_item(&self, scope: Scope) -> Option<std::ops::Range<usize>> {
        self.imported.iter().find(|it| scope.is_some_and(|at| it.contains(&at))).cloned()
    }

    /// Whether the kernel or the `#[device]` item around `scope` has a variable `name` anywhere.
    pub fn has_variable(&self, name: &str, scope: Scope) -> bool {
        let own = self.imported.last().map_or(0, |it| it.end)..self.declarations.len();
        let all = &self.declarations[self.device_item(scope).unwrap_or(own)];
        all.iter().any(|it| &*it.name == name && matches!(it.meaning, Meaning::Variable(_)))
    }

    /// Whether an item `name` is declared in any scope but the standard library's.
    pub fn has_own_item(&self, name: &str) -> bool {
        let mut named = self.declarations.iter().filter(|it| &*it.name == name);
        named.any(|it| matches!(it.meaning, Meaning::Item(id) if self.stdlib(name) != Some(id)))
    }

    /// The structs and enums of all scopes but the standard library's.
    pub fn own_adts(&self) -> impl Iterator<Item = &Adt> {
        self.declarations.iter().filter_map(|it| {
            let Meaning::Item(id) = it.meaning else { return None };
            let ItemKind::Adt(adt) = &self.items.get(&id)?.kind else { return None };
            (!adt.is_stdlib).then_some(&**adt)
        })
    }

    /// Whether `expr` is arithmetic on numbers without suffixes, directly or through immutable
    /// variables. rustc works out such a value, and rejects it if it overflows.
    pub fn is_literal(&self, expr: &Expr) -> bool {
        match &expr.kind {
            ExprKind::Number(_, suffix) => suffix.is_none(),
            ExprKind::Unary(_, operand) => self.is_literal(operand),
            ExprKind::Binary(_, operands) => operands.iter().all(|it| self.is_literal(it)),
            ExprKind::Path(_) => self.literals.contains(&expr.id),
            _ => false,
        }
    }
}

impl Meaning {
    /// Whether two imports of one name agree.
    pub(super) fn is(&self, other: &Meaning) -> bool {
        match (self, other) {
            (Meaning::Item(a), Meaning::Item(b)) => a == b,
            (Meaning::Variant(a, x), Meaning::Variant(b, y)) => (a, x) == (b, y),
            (Meaning::Module(a), Meaning::Module(b)) => a == b,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }

    /// What `path` means where the kernel declares no such name.
    pub fn predefined(path: &str) -> Option<Meaning> {
        let target = || library::target(path).map(Meaning::Target);
        DType::from_name(path)
            .map(Meaning::Type)
            .or_else(|| Scalar::wide(path).map(Meaning::Wide))
            .or_else(|| Meaning::function(path))
            .or_else(target)
    }

    /// The built-in function that `path` names.
    pub fn function(path: &str) -> Option<Meaning> {
        let method = || library::free_method(path).map(Meaning::Method);
        library::builtin(path).map(Meaning::Builtin).or_else(method)
    }
}
