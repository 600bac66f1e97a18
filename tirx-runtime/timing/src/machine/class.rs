//! The machine instructions that ptxas makes of each arithmetic PTX instruction.

use crate::gpu::Sm;

/// Machine instructions that have the same pipe, rate and latency.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// An addition, a move or a left shift, which ptxas gives to whichever pipe has room.
    Integer,
    /// A bitwise operation, comparison, selection or right shift.
    Logic,
    Multiply,
    /// Any of those three on values that all threads share, which have a pipe and registers of their own.
    Uniform,
    Float,
    Half,
    /// A conversion that rounds `f32` to a narrower float.
    Pack,
    /// An approximation, or any other conversion.
    Special,
    Double,
    /// A register is read from local memory, or written there.
    Spill,
    /// It is no arithmetic, and its `Kind` says what it does.
    Other,
}

impl Class {
    pub fn is_integer(self) -> bool {
        matches!(self, Class::Integer | Class::Logic | Class::Multiply | Class::Uniform)
    }
}

/// An opcode, taken apart.
#[derive(Clone, Copy)]
pub struct Opcode<'a>(pub &'a str);

impl<'a> Opcode<'a> {
    pub fn name(self) -> &'a str {
        self.0.split('.').next().unwrap_or_default()
    }

    pub fn has(self, modifier: &str) -> bool {
        self.0.split('.').any(|part| part == modifier)
    }

    /// Its types, of which a conversion has two.
    fn types(self) -> impl Iterator<Item = &'a str> {
        let is_type =
            |part: &&str| part.contains(|c: char| c.is_ascii_digit()) && !part.starts_with('v');
        self.0.split('.').skip(1).filter(is_type)
    }

    /// The type of its sources.
    fn source(self) -> &'a str {
        self.types().last().unwrap_or("pred")
    }

    pub fn is_integer(self) -> bool {
        self.types().all(is_integer)
    }

    /// Whether its result is all or a part of its source's bits, or a change that an instruction can
    /// make to its operand at no cost.
    pub fn is_copy(self) -> bool {
        let width = |ty: &str| ty[1..].parse::<u32>().unwrap_or(0);
        match (self.name(), self.types().next()) {
            ("mov" | "cvta", _) => true,
            ("abs" | "neg", _) => !self.is_integer(),
            ("not", None) => true,
            ("cvt", Some(to)) if self.is_integer() && !self.has("sat") => {
                width(to) <= width(self.source()) || self.source() == "u32"
            }
            _ => false,
        }
    }

    /// Its machine instructions, each of which needs the one before, as runs of one class.
    pub fn expansion(self, sm: &Sm) -> &'static [(Class, u8)] {
        use Class::*;
        let source = self.source();
        let is_exact = !self.has("approx") && !self.has("full");
        let is_wide = source.ends_with("64");
        match (self.name(), source) {
            ("cvt", _) => self.conversion(sm),
            ("mov", _) if is_wide => &[(Integer, 2)],
            ("mov" | "cvta", _) => &[(Integer, 1)],
            ("selp", _) if is_wide => &[(Logic, 2)],
            ("div" | "sqrt" | "rcp", "f64") if is_exact => &[(Special, 1), (Double, 8), (Logic, 4)],
            ("div" | "sqrt" | "rcp", "f32") if is_exact => &[(Special, 1), (Float, 5), (Logic, 3)],
            ("div", "f32") | ("sin" | "cos", _) => &[(Special, 1), (Float, 1)],
            // Subnormal operands are scaled before, and the result after.
            ("ex2" | "lg2" | "rcp" | "rsqrt" | "sqrt", "f32") if !self.has("ftz") => {
                &[(Logic, 1), (Float, 1), (Special, 1), (Float, 1)]
            }
            ("ex2" | "tanh", "f16x2" | "bf16x2") => &[(Special, 2), (Logic, 1)],
            ("ex2" | "lg2" | "rcp" | "rsqrt" | "sqrt" | "tanh", _) => &[(Special, 1)],
            ("popc" | "clz" | "bfind" | "brev", _) => &[(Special, 1)],
            (_, "f64") => &[(Double, 1)],
            ("add" | "sub" | "mul" | "fma" | "mad", "f32") => &[(Float, 1)],
            ("add" | "sub" | "mul" | "fma", "f32x2") => &[(Float, 2)],
            ("add" | "sub" | "mul" | "fma", _) if !self.is_integer() => &[(Half, 1)],
            ("div" | "rem", _) if is_wide => &[(Special, 3), (Multiply, 20), (Integer, 20)],
            ("div" | "rem", _) => &[(Special, 3), (Multiply, 5), (Integer, 8)],
            ("mul" | "mad" | "madc", _) if is_wide => &[(Multiply, 3), (Integer, 1)],
            ("mul" | "mad" | "madc" | "mul24" | "mad24" | "dp4a" | "dp2a", _) => &[(Multiply, 1)],
            ("add" | "sub" | "addc" | "subc" | "neg" | "shl", _) if is_wide => &[(Integer, 2)],
            ("add" | "sub" | "addc" | "subc" | "neg" | "shl", _) => &[(Integer, 1)],
            _ if is_wide => &[(Logic, 2)],
            _ => &[(Logic, 1)],
        }
    }

    fn conversion(self, sm: &Sm) -> &'static [(Class, u8)] {
        use Class::*;
        match (self.types().next().unwrap_or_default(), self.source()) {
            _ if self.is_integer() => &[(Logic, 1)],
            ("f32", "bf16") => &[(Integer, 1)],
            ("f32", "f16") => &[(Half, 1)],
            ("f32", "s32" | "u32") if sm.converts_integers_in_alu => &[(Logic, 1)],
            ("tf32", _) => &[(Logic, 2)],
            ("f32" | "f64", _) | (_, "f64") => &[(Special, 1)],
            (to, from) if is_integer(to) || is_integer(from) => &[(Special, 1)],
            _ => &[(Pack, 1)],
        }
    }
}

fn is_integer(ty: &str) -> bool {
    ty.starts_with(['s', 'u', 'b']) && ty[1..].starts_with(|c: char| c.is_ascii_digit())
}
