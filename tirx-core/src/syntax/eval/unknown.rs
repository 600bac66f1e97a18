//! Reports a name that means nothing where it stands, with the likeliest fix.

use super::builtin;
use super::prelude::*;
use crate::syntax::ast::Variant;
use crate::syntax::resolve::Scope;
use crate::syntax::stdlib;

/// Names, and first segments of paths, that users may know from Rust or from other tile languages.
const UNSUPPORTED: &str = "tcgen05 tile trn";

/// The types of Rust that need a heap.
const ALLOCATING: &str = "Arc Box BTreeMap BTreeSet HashMap HashSet Rc String Vec VecDeque";

/// Names from other languages, and what a kernel writes in their place.
const EQUIVALENTS: &[(&str, &str)] = &[
    ("program_id", "use `block_idx().x`"),
    ("num_programs", "use `grid_dim().x`"),
    ("zeros full zeros_like", "use `register_tensor::<T>(shape, init = ..)`"),
    (
        "load store",
        "use `load_global` and `store_global`, or `gather` and `scatter` with tiles of indices",
    ),
    (
        "any",
        "reduce a `bool` tile, as in `reduce(tile, |a, b| a | b)`; for a `bool` of each lane, use `warp::any`",
    ),
    (
        "all",
        "reduce a `bool` tile, as in `reduce(tile, |a, b| a & b)`; for a `bool` of each lane, use `warp::all`",
    ),
    ("to astype", "use `as`, as in `tile as f16`"),
    ("trans", "use `transpose`"),
    (
        "collect to_vec",
        "a kernel has no heap: fill an array with `array::from_fn`, or write to a slice",
    ),
    (
        "atomic::or atomic::and atomic::xor atomic::sub",
        "the atomics are `add`, `min`, `max`, `exchange` and `cas`; `ptx!` has the rest",
    ),
];

/// The help for a name that users know from another language.
pub fn equivalent(name: &str) -> Option<String> {
    let entry = EQUIVALENTS.iter().find(|entry| entry.0.split(' ').any(|known| known == name));
    entry.map(|entry| entry.1.to_owned()).or_else(|| math::equivalent(name))
}

/// Whether `path` names one of Rust's types that need a heap.
pub fn allocates(path: &str) -> bool {
    path.split("::").any(|it| ALLOCATING.split(' ').any(|known| known == it))
}

impl Evaluator {
    pub fn unknown<T>(&mut self, name: &str, scope: Scope, span: Span) -> Eval<T> {
        let first = name.split("::").next().unwrap_or(name);
        if UNSUPPORTED.split(' ').any(|unsupported| unsupported == first) {
            bail!(self, span, "`{name}` is not supported in a kernel");
        } else if allocates(name) {
            let help = "there is no heap: use an array, a shared tensor or a buffer";
            bail!(self, span, "`{name}` allocates, which a kernel cannot", help = help);
        } else if ["addr", "pred", "SINK"].contains(&name) {
            bail!(self, span, "`{name}` can only be a whole operand of `ptx!`");
        } else if name == "assume" || name == "loop_break" {
            bail!(self, span, "this is called as `assume(condition)` or `loop_break()`");
        }
        let targets = Vec::from_iter(Target::every().map(library::target_path));
        let names = self.types.names.clone();
        let mut known: Vec<&str> = names.in_scope(scope).collect();
        self.steps += known.len();
        known
            .extend(builtin::names().chain(math::names()).chain(DType::NAMES.map(|entry| entry.1)));
        known.extend(targets.iter().map(String::as_str));
        let help = (self.declared_elsewhere(name, scope))
            .or_else(|| equivalent(name))
            .or_else(|| stdlib::import_help(first))
            .or_else(|| predefined_elsewhere(name))
            .or_else(|| did_you_mean(name, known));
        let help = help.unwrap_or_else(|| self.outside(name, scope));
        bail!(self, span, "cannot find `{name}` in this kernel", help = help)
    }

    /// How to reach `name`, if the kernel declares it where `scope` does not see it.
    fn declared_elsewhere(&self, name: &str, scope: Scope) -> Option<String> {
        let names = self.names();
        let adts = || names.own_adts();
        let has_self = names.in_scope(scope).any(|it| it == "self");
        let has_variant = |variants: &[Variant]| variants.iter().any(|it| &*it.name.text == name);
        let help = if let Some(adt) = adts().find(|it| it.is_enum && has_variant(&it.variants)) {
            format!("write `{}::{name}`", adt.name.text)
        } else if has_self && adts().any(|it| !it.is_enum && it.variants[0].field(name).is_some()) {
            format!("for the field, write `self.{name}`")
        } else if names.has_variable(name, scope) {
            let in_function = self.calls.iter().any(|it| it.name.is_some() && !it.is_stdlib);
            match (self.in_const, in_function) {
                (true, _) => "a constant sees no variable: use a `const` in place of the `let`",
                (_, true) => {
                    "a variable is visible after its `let`, in that block and `fn`: \
                     declare it before the block, or pass it as an argument"
                }
                _ => {
                    "a variable is visible after its `let`, in that block: declare it before \
                     the block"
                }
            }
            .into()
        } else if names.has_own_item(name) {
            "it is declared in another module or block: mark it `pub` and import it with `use`, \
             or move it here"
                .into()
        } else {
            return None;
        };
        Some(help)
    }

    /// How to get an item that is declared around the kernel.
    fn outside(&self, name: &str, scope: Scope) -> String {
        let help = if name.contains(char::is_lowercase) && !name.contains("::") {
            "a kernel sees only its parameters, what its body declares, and the `#[device]` items in its `uses(..)`"
        } else {
            "a kernel cannot see the items around it: declare this in its body, or mark it `#[device]` and list it in `uses(..)`"
        };
        let of_item = "; a `#[device]` item has its own list, `#[device(uses(..))]`";
        format!("{help}{}", if self.names().device_item(scope).is_some() { of_item } else { "" })
    }
}

/// The whole path of the built-in or the constant whose last segment is `name`, if there is one.
fn predefined_elsewhere(name: &str) -> Option<String> {
    if library::float_consts().any(|it| it == name) {
        return Some(format!("write `std::f32::consts::{name}`"));
    }
    let paths = builtin::names().filter(|path| library::member(path) == name);
    let paths = Vec::from_iter(paths.map(|path| format!("`{path}`")));
    (!paths.is_empty()).then(|| format!("did you mean {}?", paths.join(" or ")))
}
