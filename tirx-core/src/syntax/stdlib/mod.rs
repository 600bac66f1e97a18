//! The part of Rust's standard library that kernels can use, written in the kernel language.
//!
//! The files in `source` are not compiled by rustc. They form one flat module, which is parsed
//! only for a kernel that names something of it, and inlined like any other code. Since each call
//! is typed on its own, they write `_` for the types that Rust would need bounds to express. They
//! may also call [intrinsics](super::ast::Intrinsic). Members that start with `__` are internal.

use std::sync::LazyLock;

use super::prelude::*;

const OPERATORS: &str = include_str!("source/ops.rs");
const ITERATORS: &str = include_str!("source/iterator.rs");
const SLICES: &str = include_str!("source/slice.rs");

const SOURCES: [&str; 7] = [
    OPERATORS,
    include_str!("source/float.rs"),
    include_str!("source/value.rs"),
    include_str!("source/option.rs"),
    ITERATORS,
    include_str!("source/adaptors.rs"),
    SLICES,
];

/// The modules of `std` whose items it has.
pub const MODULES: [&str; 13] = [
    "array", "clone", "cmp", "convert", "default", "iter", "marker", "mem", "num", "ops", "option",
    "result", "slice",
];

/// The names that need no `use`.
pub const PRELUDE: [&str; 19] = [
    "Clone",
    "Default",
    "DoubleEndedIterator",
    "ExactSizeIterator",
    "Err",
    "From",
    "Into",
    "IntoIterator",
    "Iterator",
    "None",
    "Ok",
    "Option",
    "Ord",
    "PartialEq",
    "PartialOrd",
    "Result",
    "Some",
    "TryFrom",
    "TryInto",
];

/// The method that `?` calls.
pub const BRANCH: &str = "__branch";

/// Every name that follows `fn`, `struct`, `enum` or `trait` in the sources.
static NAMES: LazyLock<FxHashSet<&str>> = LazyLock::new(|| {
    let lines = SOURCES.iter().flat_map(|source| source.lines());
    let declared = lines.filter_map(|line| {
        let line = line.trim_start().trim_start_matches("pub ").trim_start_matches("unsafe ");
        let name =
            ["fn ", "struct ", "enum ", "trait "].iter().find_map(|it| line.strip_prefix(it));
        name?.split(|c: char| !c.is_alphanumeric() && c != '_').next()
    });
    declared.chain(PRELUDE).collect()
});

pub fn parse() -> syn::File {
    syn::parse_str(&SOURCES.concat()).expect("the standard library is Rust")
}

/// Whether a path that ends in `name` may need the library. A `checked_add` needs its `Option`.
pub fn has_item(name: &str) -> bool {
    name.starts_with(char::is_uppercase) && NAMES.contains(name) || name.starts_with("checked_")
}

/// Whether `module::name` may be an item here.
pub fn may_have(module: &str, name: &str) -> bool {
    match name {
        "swap" | "replace" | "take" => module == "mem",
        "from_fn" => module == "array",
        _ => MODULES.contains(&module) && name.starts_with(char::is_uppercase),
    }
}

/// Help that imports `name`, if it is an item here that needs a `use`.
pub fn import_help(name: &str) -> Option<String> {
    let module = match name {
        "swap" | "replace" => "mem",
        "from_fn" => "array",
        "Ordering" => "cmp",
        "PhantomData" => "marker",
        "Sum" | "Product" => "iter",
        _ if !PRELUDE.contains(&name) && is_operator_trait(name) => "ops",
        _ => return None,
    };
    Some(format!("import it with `use std::{module}::{name};`"))
}

fn is_operator_trait(name: &str) -> bool {
    let declared = OPERATORS.lines().filter_map(|line| line.strip_prefix("pub trait "));
    declared.filter_map(|rest| rest.split(['<', ' ']).next()).any(|it| it == name)
}

/// Whether a path through `module` may lead to a function here.
pub fn has_functions_in(module: &str) -> bool {
    matches!(module, "array" | "mem")
}

/// The methods of slices and arrays.
pub fn slice_methods<'a>() -> impl Iterator<Item = &'a str> {
    let members = SLICES.lines().skip_while(|line| !line.starts_with("impl<T> [T]"));
    members.filter_map(|line| line.split_once("fn ")?.1.split('(').next())
}

/// Whether iterators have the method `name`.
pub fn is_iterator_method(name: &str) -> bool {
    let members = ITERATORS.lines().skip_while(|line| !line.starts_with("pub trait Iterator"));
    let members = members.take_while(|&line| line != "}");
    members
        .filter_map(|line| line.split_once("fn ")?.1.split(['(', '<']).next())
        .any(|it| it == name)
}

/// Whether a method with this many arguments after its receiver may be one of the library's. One
/// that numbers have too is so only for a type that names the library anyway.
pub fn has_method(name: &str, arguments: usize) -> bool {
    match name {
        "min" | "max" => arguments == 0,
        "len" | "is_empty" | "clone" | "clamp" | "from" | "add" => false,
        _ => NAMES.contains(name) || has_item(name),
    }
}
