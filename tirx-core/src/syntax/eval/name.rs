//! The value of a path: a variable, a type, a constant of a type, a target or an instruction.

use super::builtin;
use super::prelude::*;
use super::unknown::equivalent;
use crate::syntax::ast::ItemKind;
use crate::syntax::resolve::{self, Enclosure};

/// Each of these constants of `f64::consts`, with its name.
macro_rules! float_consts {
    ($($name:ident),*) => {
        &[$((stringify!($name), std::f64::consts::$name)),*]
    };
}

pub const FLOAT_CONSTS: &[(&str, f64)] = float_consts! {
    E, FRAC_1_PI, FRAC_1_SQRT_2, FRAC_2_PI, FRAC_2_SQRT_PI, FRAC_PI_2, FRAC_PI_3, FRAC_PI_4,
    FRAC_PI_6, FRAC_PI_8, LN_2, LN_10, LOG2_10, LOG2_E, LOG10_2, LOG10_E, PI, SQRT_2, TAU
};

impl Evaluator {
    pub fn path(&mut self, path: &Path, expr: &Expr) -> Eval<Val> {
        let val = match self.names().path(expr.id) {
            Meaning::Member if self.constructor(expr.id).is_none() => {
                self.member_path(path, expr)?
            }
            meaning => self.named(&path.text, meaning, expr.id, expr.span)?,
        };
        // Type inference has taken the arguments of a type or a variant.
        let is_typed = self.constructor(expr.id).is_some() || matches!(val.kind, Kind::Compound(_));
        if is_typed || matches!(self.names().item(expr.id), Some(ItemKind::Alias(_))) {
            return Ok(val);
        }
        self.with_generics(val, path)
    }

    /// As [`path`](Self::path), but `let max = max(x)` leaves the instruction callable.
    pub fn callee(&mut self, path: &Path, expr: &Expr) -> Eval<Val> {
        if let Meaning::Variable(declaration) = self.names().path(expr.id)
            && let Some(val) = self.variable(declaration).map(|id| &self.variables[id].val)
            && (self.is_data(val) || matches!(val.kind, Kind::Poison))
            && let Some(builtin) = Meaning::function(&path.text)
        {
            let builtin = self.named(&path.text, builtin, expr.id, expr.span)?;
            return self.with_generics(builtin, path);
        }
        self.path(path, expr)
    }

    /// The value of `name`, which is the node `id` and has this meaning.
    pub fn named(&mut self, name: &str, meaning: Meaning, id: NodeId, span: Span) -> Eval<Val> {
        if let Some(constructor) = self.constructor(id) {
            return self.variant_value(constructor, span);
        }
        let kind = match meaning {
            Meaning::Variable(declaration) => {
                let variable = self.variable(declaration).ok_or(Stop::Error)?;
                return self.read(variable, span);
            }
            Meaning::Generic(declaration) => {
                let variable = self.generic_variable(declaration, name, span)?;
                let val = self.read(variable, span)?;
                return self.as_generic(&val, declaration);
            }
            Meaning::Item(item) => match self.item_variable(item, name, span) {
                Some(variable) => return self.read(variable, span),
                None if self.names().as_trait(id).is_some() => bail!(
                    self,
                    span,
                    "`{name}` is a trait, and no type",
                    help = "in a function's signature, write `impl {name}`; elsewhere use a generic parameter, `T: {name}`"
                ),
                None => return self.named_type(id, span),
            },
            Meaning::Range | Meaning::Wide(_) => return self.named_type(id, span),
            Meaning::Private => return self.report(resolve::private(name, span)),
            Meaning::Module(_) => bail!(self, span, "`{name}` is a module, and no value"),
            Meaning::Library(_) | Meaning::Member | Meaning::Variant(..) => {
                return self.unknown(name, None, span);
            }
            Meaning::Type(dtype) => Kind::Type(dtype),
            Meaning::Builtin(builtin) => callable(Callee::Builtin(builtin)),
            Meaning::Method(method) => callable(Callee::Method(method, None)),
            Meaning::Target(target) => Kind::Target(target),
            Meaning::OfType(dtype, member) => self.associated(dtype, &member, span)?,
            Meaning::OutOfReach(Enclosure::Constant) => {
                bail!(
                    self,
                    span,
                    "`{name}` is not a constant",
                    help = "use a `const`, or a const generic parameter"
                );
            }
            Meaning::OutOfReach(Enclosure::Function) => {
                bail!(
                    self,
                    span,
                    "a nested `fn` cannot use the variable `{name}`",
                    help = "pass it as an argument, or use a closure"
                );
            }
            Meaning::Unknown(scope) => return self.unknown(name, scope, span),
        };
        Ok(kind.at(span))
    }

    fn with_generics(&mut self, val: Val, path: &Path) -> Eval<Val> {
        match val.kind {
            _ if path.generics.is_empty() => Ok(val),
            Kind::Callable(callee, given) => {
                let generics = [&given, &self.generic_arguments(&path.generics)?[..]].concat();
                Ok(Kind::Callable(callee, generics.into()).at(val.span))
            }
            _ => bail!(self, val.span, "`{}` takes no generic arguments", path.text),
        }
    }

    /// `dtype::name`.
    pub fn associated(&mut self, dtype: DType, name: &str, span: Span) -> Eval<Kind> {
        let constants = constants(dtype);
        if let Some(&(_, constant)) = constants.iter().find(|entry| entry.0 == name) {
            return Ok(Kind::Ir(self.ir.constant(constant)));
        } else if let Some(builtin) = library::conversion(name) {
            return Ok(Kind::Callable(
                Callee::Builtin(builtin),
                Rc::new([Kind::Type(dtype).at(span)]),
            ));
        } else if let Some(method) = library::method(name) {
            return Ok(callable(Callee::Method(method, Some(math::Scalar::Of(dtype)))));
        } else if name == "consts" {
            return Ok(Kind::Type(dtype));
        }
        let known = constants
            .iter()
            .map(|entry| entry.0)
            .chain(builtin::CONVERSIONS.iter().map(|it| it.name));
        let help = match name {
            "INFINITY" | "NEG_INFINITY" if dtype.is_float() => {
                Some("this type has no infinities; its limits are `MIN` and `MAX`".to_owned())
            }
            _ => equivalent(name),
        };
        let methods = math::names_for(math::Scalar::Of(dtype));
        let help = help.or_else(|| did_you_mean(name, known.chain(methods)));
        bail!(self, span, "`{dtype}` has no `{name}` in a kernel", maybe_help = help)
    }
}

fn callable(callee: Callee) -> Kind {
    Kind::Callable(callee, Rc::new([]))
}

/// The constants of a type, with the names that Rust and the `half` crate give them.
fn constants(dtype: DType) -> Vec<(&'static str, Constant)> {
    let mut all = vec![("ZERO", Constant::int(dtype, 0)), ("ONE", Constant::int(dtype, 1))];
    if dtype.is_int() {
        let (minimum, maximum) = dtype.int_range();
        all.extend([
            ("MIN", Constant::int(dtype, minimum)),
            ("MAX", Constant::int(dtype, maximum)),
        ]);
    } else if dtype == F8e8m0 {
        let codes = [("MIN", 0), ("MIN_POSITIVE", 0), ("ONE", 127), ("MAX", 254), ("NAN", 255)];
        all = codes.map(|(name, bits)| (name, Constant { dtype, bits })).into();
    } else if dtype.is_float() {
        let fraction = dtype.fraction_bits();
        let [max, min_normal] =
            [dtype.greatest_float_bits(), 1 << fraction].map(|bits| dtype.decode_float(bits));
        let epsilon = 0.5f64.powi(fraction as i32);
        let limits = [
            ("MAX", max),
            ("MIN", -max),
            ("MIN_POSITIVE", min_normal),
            ("EPSILON", epsilon),
            ("NAN", f64::NAN),
            ("NEG_ONE", -1.0),
            ("NEG_ZERO", -0.0),
        ];
        let exists =
            |it: &&(&str, f64)| Constant::float(dtype, it.1).to_float().is_nan() == it.1.is_nan();
        let floats = limits.iter().filter(exists).chain(FLOAT_CONSTS);
        all.extend(floats.map(|&(name, value)| (name, Constant::float(dtype, value))));
        // As in C, these count for a significand from 1/2 to 1.
        let [least, greatest] = [min_normal, max].map(|it| i128::from(it.to_bits() >> 52) - 1022);
        all.extend([
            ("MANTISSA_DIGITS", Constant::int(U32, i128::from(fraction) + 1)),
            ("MIN_EXP", Constant::int(I32, least)),
            ("MAX_EXP", Constant::int(I32, greatest)),
        ]);
        let infinities = [("INFINITY", false), ("NEG_INFINITY", true)].into_iter();
        all.extend(
            infinities.filter_map(|(name, sign)| Some((name, Constant::infinity(dtype, sign)?))),
        );
    }
    if dtype.is_int() || dtype.is_float() {
        all.push(("BITS", Constant::int(U32, dtype.bits().into())));
    }
    all
}
