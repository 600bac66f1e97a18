//! Walks items, each of which sees all the others of its block or its module.

use super::prelude::*;
use super::{Enclosure, Implementation, Namespace, Resolver};
use crate::syntax::stdlib;

impl Resolver {
    /// Resolves the modules that see nothing around them, before anything else.
    pub(super) fn imported(&mut self, imported: &[Rc<[Item]>]) {
        let mut imports = Vec::new();
        self.modules.resize_with(imported.len(), Default::default);
        for (module, items) in imported.iter().enumerate() {
            self.define_all(module, items, &mut imports);
        }
        self.resolve_imports(&imports);
        self.unoutlined(|this| {
            for (module, items) in imported.iter().enumerate() {
                let first = this.names.declarations.len();
                this.module(module, items);
                this.names.imported.push(first..this.names.declarations.len());
            }
        });
    }

    /// Declares a block's items in the current scope, and then walks them.
    pub(super) fn items(&mut self, block: &Block) {
        if !block.items.is_empty() {
            let mut imports = Vec::new();
            let module = self.collect(&block.items, self.module, true, &mut imports);
            self.resolve_imports(&imports);
            self.walk_items(module, &block.items);
        }
    }

    fn module(&mut self, module: usize, items: &[Item]) {
        let outer = (self.first_visible, self.scope, self.owner);
        (self.first_visible, self.scope, self.owner) = (self.names.declarations.len(), None, None);
        self.scoped(|this| this.walk_items(module, items));
        (self.first_visible, self.scope, self.owner) = outer;
    }

    fn walk_items(&mut self, module: usize, items: &[Item]) {
        self.module = Some(module);
        let mut names = Vec::from_iter(self.modules[module].names.clone());
        // The order decides among equally good suggestions.
        names.sort_by(|a, b| a.0.cmp(&b.0));
        for ((namespace, name), binding) in names {
            self.declare(namespace, name, binding.meaning);
        }
        for item in items {
            let enclosure = match item.kind {
                ItemKind::Function(_) | ItemKind::Trait(_) | ItemKind::Impl(_) => {
                    Enclosure::Function
                }
                _ => Enclosure::Constant,
            };
            self.enclosed(enclosure, |this| this.item(item));
        }
    }

    fn item(&mut self, item: &Item) {
        match &item.kind {
            ItemKind::Const(constant) => {
                self.ty(&constant.0);
                self.expr(&constant.1);
            }
            ItemKind::Function(function) => self.function(function),
            ItemKind::Adt(adt) => {
                self.generics(&adt.generics);
                for variant in &adt.variants {
                    variant.fields.iter().for_each(|field| self.ty(&field.1));
                    variant.discriminant.iter().for_each(|it| self.expr(it));
                }
            }
            ItemKind::Alias(alias) => {
                self.generics(&alias.generics);
                self.ty(&alias.ty);
            }
            ItemKind::Trait(it) => {
                self.generics(&it.generics);
                self.members(&it.members);
            }
            ItemKind::Impl(it) if it.is_stdlib => self.unoutlined(|this| this.implementation(it)),
            ItemKind::Impl(it) => self.implementation(it),
            ItemKind::Module(items) => self.module(self.module_of[&item.name.id], items),
            ItemKind::Imported(_) | ItemKind::Use(_) => {}
        }
    }

    fn implementation(&mut self, item: &Rc<Impl>) {
        self.generics(&item.generics);
        self.ty(&item.self_ty);
        self.members(&item.members);
        let implemented = item.trait_path.as_ref().map(|path| self.implemented(item, path));
        match implemented.transpose() {
            Ok(of_trait) => {
                let implementation =
                    Implementation { item: item.clone(), of_trait, owner: self.owner };
                self.names.implementations.push(implementation);
            }
            Err(error) => self.errors.push(error),
        }
    }

    /// The trait at `path`, whose members `item` must define.
    fn implemented(&mut self, item: &Impl, path: &Expr) -> Result<Rc<Trait>, Diagnostic> {
        self.type_expr(path);
        let ExprKind::Path(Path { text, .. }) = &path.kind else { unreachable!("it is a path") };
        let Some(of_trait) = self.names.as_trait(path.id) else {
            let name = text.rsplit("::").next().unwrap_or(text);
            if ["Drop", "Deref", "DerefMut"].contains(&name) {
                let help = "write a method, and call it";
                return Err(error!(
                    path.span,
                    "`{name}` is not supported in a kernel",
                    help = help
                ));
            }
            let otherwise = "declare it in the kernel, or in a `#[device] mod` that `uses(..)` \
                             lists; of Rust's traits, a kernel has those for operators, \
                             comparisons, conversions and iterators";
            let help = stdlib::import_help(name).unwrap_or_else(|| otherwise.into());
            return Err(error!(
                path.span,
                "cannot find the trait `{text}` in this kernel",
                help = help
            ));
        };
        let has =
            |members: &[Member], name: &Name| members.iter().any(|it| it.name.text == name.text);
        let is_own = self.in_stdlib(&of_trait.name.text, Namespace::Types);
        if is_own.is_some_and(|it| it.is(&Meaning::Item(of_trait.name.id))) {
            // The standard library's traits list only some of Rust's members.
            return Ok(of_trait);
        }
        let mut required = of_trait.members.iter().filter(|it| it.definition.is_none());
        if let Some(extra) = item.members.iter().find(|it| !has(&of_trait.members, &it.name)) {
            Err(error!(extra.name.span, "`{}` is not a member of `{text}`", extra.name.text))
        } else if let Some(missing) = required.find(|it| !has(&item.members, &it.name)) {
            Err(error!(path.span, "this `impl` of `{text}` lacks `{}`", missing.name.text))
        } else {
            Ok(of_trait)
        }
    }

    fn members(&mut self, members: &[Member]) {
        for function in members.iter().filter_map(|it| it.definition.as_ref()) {
            self.scoped(|this| this.function(function));
        }
    }

    fn generics(&mut self, generics: &Generics) {
        for param in generics.iter() {
            self.declare_generic(&param.name, param.ty.is_some());
            self.names.parameters.insert(param.name.id, param.clone());
        }
        for param in generics.iter() {
            param.ty.iter().for_each(|ty| self.ty(ty));
            param.bounds.iter().chain(param.default.as_deref()).for_each(|it| self.type_expr(it));
        }
    }

    pub(super) fn function(&mut self, function: &Function) {
        let outer = self.owner.replace(function.id);
        self.generics(&function.generics);
        // Types come first, so that a parameter cannot shadow a name in them.
        function.params.iter().for_each(|(_, ty)| self.ty(ty));
        self.ty(&function.output);
        function.params.iter().for_each(|(pattern, _)| self.irrefutable(pattern));
        self.expr(&function.body);
        self.owner = outer;
    }

    pub(super) fn ty(&mut self, ty: &Type) {
        match ty {
            Type::Any => {}
            Type::Named(it) | Type::Pointer(it, _) => self.type_expr(it),
            Type::Bounded(traits) => traits.iter().for_each(|it| self.type_expr(it)),
            Type::Tensor(_, arguments) => arguments.iter().for_each(|it| self.type_expr(it)),
            Type::Ref(it) | Type::Mut(it) | Type::Slice(it) | Type::Iterator(it) => self.ty(it),
            Type::Array(element, length) => {
                self.ty(element);
                self.expr(length);
            }
            Type::Tuple(parts) => parts.iter().for_each(|it| self.ty(it)),
            Type::Function(params, output) => {
                params.iter().for_each(|it| self.ty(it));
                self.ty(output);
            }
        }
    }
}
