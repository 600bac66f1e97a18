//! Name resolution: finds the declaration or the built-in that each path means.
//!
//! It runs once for a kernel, and follows Rust's scopes. It reports only faulty items: a path in a
//! body that means nothing is an error if it is evaluated, since the arm for another target may
//! name anything.

mod items;
mod modules;
mod names;
mod outline;
mod paths;
mod walk;

pub use self::modules::private;
pub use self::names::{Capture, Definition, Enclosure, Implementation, Meaning, Names, Scope};
use self::names::{Declaration, Namespace};
pub use self::outline::{BuiltinUse, NameEvent, Outline};
use super::options::Options;
use super::prelude::{self, *};
use super::signature::Signature;

/// Resolves the names of a kernel, whose every part `parser` has parsed.
pub fn kernel(
    signature: &Signature,
    options: &Options,
    body: &Block,
    parser: &mut Parser,
) -> Fallible<(Names, Outline)> {
    parser.stdlib_uses += signature.params.iter().filter(|param| param.optional).count();
    let mut resolver =
        Resolver { stdlib: parser.stdlib(), is_outlined: true, ..Resolver::default() };
    resolver.mutating = std::mem::take(&mut parser.mutating);
    resolver.imported(&parser.imported);
    for param in &signature.generics {
        resolver.declare_generic(&param.node, param.dtype.is_some());
    }
    signature.params.iter().for_each(|param| resolver.irrefutable(&param.pattern));
    // The signature and the options see the body's items, and none of its variables.
    resolver.items(body);
    signature.generics.iter().flat_map(|it| &it.choice_types).for_each(|it| resolver.type_expr(it));
    signature.params.iter().for_each(|param| resolver.type_expr(&param.dtype));
    for option in options.constants() {
        resolver.constant(option);
    }
    if let Some(grid) = &options.grid {
        resolver.expr(grid);
    }
    resolver.statements(body);
    resolver.finish()
}

/// Resolves the names of an expression that stands alone.
pub fn expression(expr: &Expr) -> Names {
    let mut resolver = Resolver::default();
    resolver.expr(expr);
    resolver.names
}

#[derive(Default)]
struct Resolver {
    names: Names,
    outline: Outline,
    errors: Vec<Diagnostic>,
    /// The items that have been reported as defined twice.
    rejected: FxHashSet<NodeId>,
    /// The imported modules, and then the others and the blocks that have items.
    modules: Vec<modules::Module>,
    /// The position there of each `mod`, by its name.
    module_of: FxHashMap<NodeId, usize>,
    stdlib: Option<usize>,
    /// The innermost of the `modules`.
    module: Option<usize>,
    /// The innermost function or closure.
    owner: Option<NodeId>,
    /// The names of the methods that can change their receivers.
    mutating: FxHashSet<Rc<str>>,
    /// The declaration that each name means here, in each namespace.
    visible: [FxHashMap<Rc<str>, usize>; 2],
    scope: Scope,
    /// The first declaration inside the innermost item or constant. Earlier variables are out of
    /// reach.
    enclosure: Option<(usize, Enclosure)>,
    /// The first declaration inside the innermost module. No earlier one is visible.
    first_visible: usize,
    /// Whether this is the kernel's own source. An imported item has an outline where it is declared.
    is_outlined: bool,
    /// The first declaration inside the innermost closure.
    closure: usize,
    /// The labels in scope, innermost last.
    labels: Vec<Name>,
    /// The variables used so far, by declaration, each with whether it is written.
    uses: Vec<(usize, bool)>,
    /// The built-in functions that are in the outline.
    outlined: FxHashSet<Rc<str>>,
}

impl Resolver {
    fn finish(mut self) -> Fallible<(Names, Outline)> {
        if let Some(stdlib) = self.stdlib {
            let names = std::mem::take(&mut self.modules[stdlib].names).into_iter();
            let items = names.filter_map(|((_, name), binding)| match binding.meaning {
                Meaning::Item(id) => Some((name, id)),
                _ => None,
            });
            self.names.stdlib = items.collect();
        }
        self.names.index_members();
        if self.errors.is_empty() { Ok((self.names, self.outline)) } else { Err(self.errors) }
    }

    fn declare(&mut self, namespace: Namespace, name: Rc<str>, meaning: Meaning) {
        let at = self.names.declarations.len();
        let shadowed = self.visible[namespace as usize].insert(name.clone(), at);
        let previous = self.scope.replace(at);
        self.names.declarations.push(Declaration { name, namespace, meaning, previous, shadowed });
    }

    fn declare_variable(&mut self, name: &Name, may_be_unused: bool) {
        self.declare(Namespace::Values, name.text.clone(), Meaning::Variable(name.id));

        self.outline_declaration(&name.text, name, may_be_unused);
    }

    fn declare_generic(&mut self, name: &Name, is_const: bool) {
        let namespace = if is_const { Namespace::Values } else { Namespace::Types };
        self.declare(namespace, name.text.clone(), Meaning::Generic(name.id));
        self.names.const_generics.extend(is_const.then_some(name.id));
    }

    fn scoped(&mut self, body: impl FnOnce(&mut Self)) {
        let outer = self.scope;
        let module = self.module;
        let labels = self.labels.len();
        self.outline(NameEvent::Open);
        body(self);
        self.outline(NameEvent::Close);
        self.labels.truncate(labels);
        self.module = module;
        while let Some(at) = self.scope.filter(|_| self.scope != outer) {
            let Declaration { name, namespace, previous, shadowed, .. } =
                &self.names.declarations[at];
            let visible = &mut self.visible[*namespace as usize];
            match shadowed {
                Some(shadowed) => visible.insert(name.clone(), *shadowed),
                None => visible.remove(name),
            };
            self.scope = *previous;
        }
    }

    fn unoutlined(&mut self, body: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(&mut self.is_outlined, false);
        body(self);
        self.is_outlined = outer;
    }

    /// Runs `body` in a scope from which the variables around it are out of reach.
    fn enclosed(&mut self, enclosure: Enclosure, body: impl FnOnce(&mut Self)) {
        let outer = self.enclosure.replace((self.names.declarations.len(), enclosure));
        self.scoped(body);
        self.enclosure = outer;
    }

    /// Runs `body` in a scope, and records for the node `id` which outer variables it uses.
    fn capturing(&mut self, id: NodeId, body: impl FnOnce(&mut Self)) {
        let first_inner = self.names.declarations.len();
        let first_use = self.uses.len();
        self.scoped(body);
        let mut uses = self.uses.split_off(first_use);
        uses.retain(|&(at, _)| at < first_inner);
        // Of the uses of one variable, a write sorts first and is kept.
        uses.sort_unstable_by_key(|&(at, is_written)| (at, !is_written));
        uses.dedup_by_key(|&mut (at, _)| at);
        let capture = |&(at, is_written): &(usize, bool)| match self.names.declarations[at].meaning
        {
            Meaning::Variable(variable) => Some(Capture { variable, is_written }),
            _ => None,
        };
        self.names.captures.insert(id, uses.iter().filter_map(capture).collect());
        self.uses.extend(uses);
    }

    fn lookup(&self, namespace: Namespace, name: &str) -> Option<usize> {
        self.visible[namespace as usize].get(name).copied().filter(|&at| at >= self.first_visible)
    }

    fn declare_label(&mut self, label: &Name) {
        self.labels.push(label.clone());
        self.outline_declaration(&label_variable(label), label, true);
    }

    fn use_label(&mut self, label: &Name) {
        if let Some(declared) = self.labels.iter().rfind(|it| it.text == label.text) {
            self.outline_use(&label_variable(label), declared.id, label.span);
        }
    }

    fn outline(&mut self, event: NameEvent) {
        if self.is_outlined {
            self.outline.events.push(event);
        }
    }

    fn outline_declaration(&mut self, text: &str, declared: &Name, may_be_unused: bool) {
        if let Some(name) = outline::identifier(text, declared.span) {
            self.outline(NameEvent::Declare { name, id: declared.id.0, may_be_unused });
        }
    }

    fn outline_use(&mut self, text: &str, declared: NodeId, span: Span) {
        if let Some(name) = outline::identifier(text, span) {
            self.outline(NameEvent::Use { name, id: declared.0 });
        }
    }
}

/// The variable that stands for `label` in an outline.
fn label_variable(label: &Name) -> String {
    format!("label__{}", label.text)
}
