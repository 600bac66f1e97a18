//! The built-in methods: of numbers and tiles, and of tensors, slices, arrays and targets.

use super::prelude::*;
use super::reshape::is_tensor;
use crate::syntax::eval::ptx::POINTER_METHODS;
use crate::syntax::eval::unknown::equivalent;
use crate::syntax::stdlib;

/// The methods that are not of numbers, and the parameters that follow the receiver.
const METHODS: [(&str, math::Params); 7] = [
    ("len", &[]),
    ("is_empty", &[]),
    ("shape", &[]),
    ("bytes", &[]),
    ("slice", &["ranges"]),
    ("clone", &[]),
    ("capability", &[]),
];

/// Each method, with the parameters that follow its receiver.
pub fn signatures() -> impl Iterator<Item = (&'static str, math::Params)> {
    let of_numbers = math::functions().map(|method| (method.name, &method.params[1..]));
    of_numbers.chain(METHODS).chain(POINTER_METHODS)
}

impl Evaluator {
    pub fn method_expr(
        &mut self,
        receiver: &Expr,
        name: &str,
        arguments: &[Argument],
        span: Span,
    ) -> Eval<Val> {
        let receiver = self.expr(receiver)?;
        let receiver = match name {
            "len" | "is_empty" => self.looked_at(&receiver)?,
            _ => self.through_refs(&receiver)?,
        };
        let is_pointer = matches!(receiver.kind, Kind::List(List::Pointer(_), _));
        let method = library::method(name).filter(|it| !is_pointer && !it.is_associated());
        let applies = name == "clone" || self.adt_of(&receiver).is_none();
        let Some(takes) = signatures().find(|it| applies && it.0 == name).map(|it| it.1.len())
        else {
            return self.no_method(&receiver, name, span);
        };
        // `max()` of an array or a tile is not the `max` of numbers with an argument missing.
        let is_reduction = matches!(name, "min" | "max") && !self.is_scalar(&receiver);
        if arguments.is_empty() && (is_reduction || name == "log") {
            return self.no_method(&receiver, name, span);
        }
        self.check_count(Some(name), takes, arguments.len(), span)?;
        let mut arguments = self.positional(arguments)?;
        if let Some(method) = method {
            arguments.insert(0, receiver);
            return self.call_method(method, None, arguments, span);
        }
        self.ir.span = span;
        if !matches!(name, "len" | "is_empty" | "shape" | "bytes" | "clone") {
            self.reject_records(&receiver, name)?;
        }
        let result = self.other_method(&receiver, name, &arguments, span)?;
        Ok(self.derived(result, &receiver))
    }

    fn other_method(
        &mut self,
        receiver: &Val,
        name: &str,
        arguments: &[Val],
        span: Span,
    ) -> Eval<Val> {
        match (name, &receiver.kind, self.type_of(receiver).cloned()) {
            ("clone", ..) => {
                self.check_cloned_by_copy(receiver)?;
                self.copied(self.dereferenced(receiver.at(span)))
            }
            ("len", _, Some(Type::Barriers(count))) => Ok(self.usize(count, span)),
            ("len" | "is_empty", ..) => {
                let Some(length) = self.length_of(receiver)? else {
                    return self.no_method(receiver, name, span);
                };
                let zero = self.ir.int(Usize, 0);
                Ok(Val::ir(
                    if name == "len" { length } else { self.ir.map(Eq, &[length, zero]) },
                    span,
                ))
            }
            ("shape", &Kind::Ir(tensor), Some(ty)) if is_tensor(&ty) => {
                let mut extents = self.ir.extents(tensor);
                // The last dimension of a tensor of structs counts the words of one.
                extents.truncate(extents.len() - usize::from(self.records_in(receiver).is_some()));
                let extents = extents.into_iter().map(|it| Val::ir(it, span)).collect();
                self.list(List::Array, extents, span)
            }
            ("bytes", _, Some(Type::Tile(tensor) | Type::Shared(tensor))) => {
                let elements: u32 = tensor.shape.iter().product();
                let bits = u64::from(elements) * u64::from(tensor.dtype.bits());
                Ok(self.usize(bits.div_ceil(8), span))
            }
            ("slice", _, Some(ty)) if is_tensor(&ty) => self.slice(receiver, &arguments[0], span),
            ("capability", Kind::Target(target), _) => {
                Ok(Val::ir(self.ir.int(U32, target.capability().into()), span))
            }
            _ => match self.pointer_method(receiver, name, arguments, span)? {
                Some(result) => Ok(result),
                None => self.no_method(receiver, name, span),
            },
        }
    }

    /// The methods that a value like `receiver` may have.
    fn method_names(&self, receiver: &Val) -> Vec<&'static str> {
        let number = self.dtype_of(receiver).filter(|_| self.is_data(receiver));
        let ty = receiver.wide_type().or(number.map(math::Scalar::Of));
        let mut names = Vec::from_iter(ty.into_iter().flat_map(math::names_for));
        if ty.is_none() || self.is_tile(receiver) {
            names.extend(METHODS.iter().chain(&POINTER_METHODS).map(|method| method.0));
        }
        if self.is_sequence(receiver) {
            names.extend(stdlib::slice_methods());
        }
        names
    }

    pub fn is_sequence(&self, val: &Val) -> bool {
        self.is_slice(val)
            || matches!(val.kind, Kind::List(List::Array, _))
            || matches!(self.type_of(val), Some(Type::List(_)))
    }

    /// Reports in the user's terms that `receiver` lacks a method which the standard library calls.
    fn check_library_method(&mut self, receiver: &Val, name: &str) -> Eval<()> {
        let found = self.describe(receiver);
        match name {
            stdlib::BRANCH => {
                bail!(self, receiver.span, "`?` takes an `Option` or a `Result`, not {found}")
            }
            "__get" | "__get_unchecked" => self.scalar(receiver, Usize).map(drop),
            _ if self.stdlib_call.is_none() => Ok(()),
            "into_iter" => self.expected("a range, an array, a slice or an iterator", receiver),
            "next_back" => bail!(
                self,
                receiver.span,
                "this iterator cannot run backwards",
                help = "call `rev` earlier in the chain, or implement `DoubleEndedIterator` for your own"
            ),
            _ => Ok(()),
        }
    }

    /// What to write for the method `name`, which `receiver` lacks.
    fn method_help(&self, receiver: &Val, name: &str) -> Option<String> {
        let is_sequence = self.is_sequence(receiver);
        let iterates = name.contains("iter") || ["map", "fold", "for_each"].contains(&name);
        if is_sequence && stdlib::is_iterator_method(name) {
            Some(format!("that is a method of iterators: write `.iter().{name}(..)`"))
        } else if self.adt_of(receiver).is_some() {
            self.missing_member_help(receiver, name).or(equivalent(name))
        } else if let Some(builtin) = library::builtin(name)
            && !is_sequence
            && !self.is_scalar(receiver)
        {
            Some(builtin.usage())
        } else if self.is_tile(receiver) && iterates {
            let help = "a tile is spread over the threads: call a function of scalars on it, or \
                        use `reduce`";
            Some(help.into())
        } else {
            let help = self.missing_member_help(receiver, name).or_else(|| equivalent(name));
            help.or_else(|| did_you_mean(name, self.method_names(receiver)))
        }
    }

    pub fn no_method<T>(&mut self, receiver: &Val, name: &str, span: Span) -> Eval<T> {
        self.check_library_method(receiver, name)?;
        let help = self.method_help(receiver, name);
        bail!(
            self,
            span,
            "{} has no method `{name}` in a kernel",
            self.describe(receiver),
            maybe_help = help
        )
    }
}
