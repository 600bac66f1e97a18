//! Stands in for rustc where the compiler reads files itself.
//!
//! It finds the `#[kernel]` functions among the tokens of a file and of its modules, without parsing
//! the host code, and supplies the `#[device]` items that they name. It also finds the items that
//! hide a built-in function.

mod lookup;
mod read;

use std::cell::RefCell;

use super::eval::instructions;
use super::prelude::{self, *};
use super::resolve::{BuiltinUse, Outline};
use super::uses::{DeviceItem, Import, Linked, Package, Stop};

/// The longest chain of `#[device]` items that use one another.
const MAX_LEVELS: usize = 64;

/// An item under one of our attributes.
struct Found {
    is_kernel: bool,
    name: Option<Ident>,
    /// The scope that it is declared in.
    scope: usize,
    arguments: TokenStream,
    item: TokenStream,
    linked: RefCell<Linking>,
}

/// How far a `#[device]` item has been linked.
#[derive(Clone)]
enum Linking {
    NotYet,
    UnderWay,
    Done(Fallible<Rc<DeviceItem>>),
}

/// A module, or what a pair of brackets holds.
#[derive(Default)]
struct Scope {
    outer: Option<usize>,
    /// Whether it is a module, which sees nothing of the scope around it.
    is_module: bool,
    /// The names of the functions in it that are under none of our attributes.
    functions: Vec<Ident>,
    modules: Vec<(Ident, usize)>,
    /// Its items under our attributes, as positions in [`Crate::found`].
    items: Vec<usize>,
    imports: Vec<Import>,
}

/// What a file and its modules declare.
#[derive(Default)]
pub struct Crate {
    found: Vec<Found>,
    scopes: Vec<Scope>,
    /// The modules whose files could not be read, each with the reason.
    unread: Vec<(Ident, String)>,
}

/// A kernel, with all that it uses.
pub struct Scanned<'a> {
    pub arguments: TokenStream,
    pub item: TokenStream,
    krate: &'a Crate,
    scope: usize,
}

impl Crate {
    /// Its kernels, in order.
    pub fn kernels(&self) -> impl Iterator<Item = Fallible<Scanned<'_>>> {
        self.found.iter().filter(|it| it.is_kernel).map(|found| {
            let supplier = &mut |path: &[Ident]| self.package(path, found.scope, 0);
            let linked = Linked::new(found.arguments.clone(), found.item.clone(), supplier);
            let linked = linked.map_err(|stop| self.errors(stop))?;
            Ok(Scanned {
                item: linked.item(),
                arguments: linked.options,
                krate: self,
                scope: found.scope,
            })
        })
    }

    fn package(&self, path: &[Ident], scope: usize, level: usize) -> Result<Package, Stop> {
        let (found, inner) = match (self.lookup(path, scope), path) {
            (Some(found), _) => found,
            (None, [module, name])
                if module == "math" && library::method(&text(name)).is_some() =>
            {
                return Ok(Package::of_math(name));
            }
            (None, _) => return Err(Stop::Missing(path.to_vec())),
        };
        let state = found.linked.replace(Linking::UnderWay);
        let item = match state {
            Linking::Done(item) => item,
            Linking::NotYet if level < MAX_LEVELS => {
                let supplier = &mut |path: &[Ident]| self.package(path, found.scope, level + 1);
                let item = DeviceItem::new(found.arguments.clone(), found.item.clone(), supplier);
                item.map(Rc::new).map_err(|stop| self.errors(stop))
            }
            _ => Err(vec![error!(
                path[0].span(),
                "these `#[device]` items use one another in a circle, or are too many"
            )]),
        };
        found.linked.replace(Linking::Done(item.clone()));
        Ok(item?.package(&inner))
    }

    fn errors(&self, stop: Stop) -> Vec<Diagnostic> {
        let path = match stop {
            Stop::Missing(path) => path,
            Stop::Errors(errors) => return errors,
        };
        let written = Vec::from_iter(path.iter().map(text)).join("::");
        let unread = self.unread.iter().find(|(module, _)| path.contains(module));
        let builtins = instructions().map(|it| it.name).filter(|name| name.contains("::"));
        let help = unread.map(|it| it.1.clone()).or_else(|| did_you_mean(&written, builtins));
        let help = help.unwrap_or_else(|| {
            "mark it `#[device]`, or put a trait in a `#[device] mod`, and build the file that \
             declares its module; for an item of another crate, call \
             `KERNEL.write_to(dir)` from Rust"
                .into()
        });
        let span = path[path.len() - 1].span();
        vec![error!(
            span,
            "`{written}` is not exactly one `#[device]` item of this file or its modules",
            help = help
        )]
    }

    /// `scope`, and those around it whose names it sees.
    fn visible(&self, scope: usize) -> impl Iterator<Item = usize> + Clone {
        std::iter::successors(Some(scope), |&at| {
            self.scopes[at].outer.filter(|_| !self.scopes[at].is_module)
        })
    }

    /// Whether a function or an import of this name is declared in `scope`, or around it.
    fn is_in_scope(&self, name: &str, scope: usize) -> bool {
        self.visible(scope).map(|at| &self.scopes[at]).any(|scope| {
            let items = scope.items.iter().map(|&at| &self.found[at]).filter(|it| !it.is_kernel);
            let imports = scope
                .imports
                .iter()
                .filter(|it| it.path.first().is_none_or(|it| it != "tirx_runtime"));
            let mut names = (scope.functions.iter().chain(imports.filter_map(Import::name)))
                .chain(items.filter(|it| !it.is_module()).filter_map(|it| it.name.as_ref()));
            names.any(|it| it == name)
        })
    }
}

impl Found {
    fn is_module(&self) -> bool {
        self.item.clone().into_iter().any(|it| is_word(&it, "mod"))
    }
}

impl Scanned<'_> {
    /// Rejects the built-in functions in this kernel's `outline` that an item hides.
    pub fn check(&self, outline: &Outline) -> Fallible<()> {
        let Scanned { krate, scope, .. } = *self;
        let is_hidden = |builtin: &&BuiltinUse| {
            let name = &builtin.name;
            match &builtin.module {
                Some(module) => krate.resolve(&[module.clone(), name.clone()], scope).is_some(),
                None => {
                    krate.is_in_scope(&name.to_string(), scope)
                        && !krate.is_in_scope(&format!("{name}_kernel"), scope)
                        && !krate
                            .found
                            .iter()
                            .any(|it| it.is_kernel && it.name.as_ref() == Some(name))
                }
            }
        };
        let hidden = outline.builtins.iter().filter(is_hidden);
        let errors =
            Vec::from_iter(hidden.map(|it| Diagnostic::error(it.name.span(), it.hidden())));
        if errors.is_empty() { Ok(()) } else { Err(errors) }
    }
}
