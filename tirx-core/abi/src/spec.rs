//! A compiled kernel, with all that a launcher must know about it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{DType, HostExpr, SharedTensor, Target, TypeName};

/// The maximum extent of a view, even of an empty one. Compiled code relies on it.
pub const MAX_VIEW_EXTENT: u64 = 1 << 56;

/// The size of a member's address and length in a [list of slices](ParamKind::List).
pub const LIST_MEMBER_BYTES: u32 = 16;

/// The maximum extent of a view that has a tensor map, whose coordinates are 32-bit and signed.
pub const MAX_TENSOR_MAP_EXTENT: u64 = (1 << 31) - 1024;

/// The most blocks in the grid of a [persistent](Schedule::persistent) kernel. Compiled code relies on it.
pub const MAX_PERSISTENT_BLOCKS: u64 = (1 << 30) - 1;

/// The maximum extent of the dimension that an [`EntryArg::RaggedTensorMap`] lets the kernel cut off.
pub const RAGGED_EXTENT: u64 = 1 << 30;

/// A line of every PTX module that tirx compiles. It promises that the module keeps the rules of
/// the simulator's strict checks.
pub const STRICT_PTX_MARK: &str = "// tirx: strict";

/// A compiled `#[kernel]` function.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelSpec {
    /// The function's name.
    pub name: String,
    /// The names of the generic parameters that the caller picks, in declared order.
    pub with: Vec<String>,
    /// The names of the other generic parameters, in declared order.
    pub config: Vec<String>,
    /// The variants. Of those for one target and one choice of `with`, configs come in
    /// declared order, and each config's aligned variant comes before its general one.
    pub variants: Vec<Variant>,
}

/// The value of a generic parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Generic {
    /// A type.
    Type(DType),
    /// An integer.
    Int(i128),
    /// A `bool`.
    Bool(bool),
    /// A struct or an enum.
    Named(TypeName),
}

impl fmt::Display for Generic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Generic::Type(value) => value.fmt(f),
            Generic::Int(value) => value.fmt(f),
            Generic::Bool(value) => value.fmt(f),
            Generic::Named(value) => value.fmt(f),
        }
    }
}

/// A kernel compiled for one target, one value of each generic parameter and one alignment class.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    /// What it is for.
    pub target: Target,
    /// The values of [`KernelSpec::with`].
    pub with: Vec<Generic>,
    /// The values of [`KernelSpec::config`].
    pub config: Vec<Generic>,
    /// What the arguments must meet for this variant to be picked. A general variant requires
    /// only what its inline PTX needs.
    pub requires: Vec<Requirement>,
    /// The function's parameters.
    pub params: Vec<Param>,
    /// The blocks along x, y and z.
    pub grid: [HostExpr; 3],
    /// The threads of a block, all along x.
    pub threads: u32,
    /// The blocks of a cluster, if the kernel has clusters.
    pub cluster: Option<[u32; 3]>,
    /// How its blocks start.
    #[serde(default, skip_serializing_if = "Schedule::is_plain")]
    pub schedule: Schedule,
    /// Dynamic shared memory.
    pub shared_bytes: u32,
    /// The tensors in it. Those that are never in use at once may overlap.
    #[serde(default)]
    pub shared_tensors: Vec<SharedTensor>,
    /// The views whose bounds the launcher must check.
    pub views: Vec<View>,
    /// The slice parameters in which it reads and rewrites whole aligned words of 4 bytes, to reach
    /// single elements of a narrow type.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub whole_words: Vec<usize>,
    /// The conditions that the launcher must check.
    pub assumptions: Vec<Assumption>,
    /// The parameters of the PTX entry, in order.
    pub args: Vec<EntryArg>,
    /// The checks that the kernel makes as it runs; see [`EntryArg::FaultWord`].
    pub faults: Vec<FaultSite>,
    /// The name of the PTX entry.
    pub entry: String,
    /// The PTX module; empty for Trainium.
    pub ptx: String,
    /// The code, if this is for Trainium.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trainium: Option<crate::trainium::Program>,
    /// What the compiler decided, a line each: shared tensors, access widths, layout conversions.
    pub report: Vec<String>,
}

/// How the blocks of a launch start. Neither choice changes a kernel's results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Schedule {
    /// Whether any number of clusters, or of blocks if there are none, does the work of the whole
    /// grid. Only as many as fit on the GPU at once start, along x.
    pub persistent: bool,
    /// Whether it waits for the kernel before it by itself, and so may start while that one drains.
    pub dependent_launch: bool,
}

impl Schedule {
    /// Whether the whole grid starts, once all earlier work has finished.
    pub fn is_plain(&self) -> bool {
        *self == Schedule::default()
    }
}

/// A parameter of a kernel function. A struct, an enum, a tuple or an array is a parameter for each
/// scalar in it, in declared order. An enum starts with the position of its variant as a `u32`,
/// and the fields of all its variants follow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Param {
    /// Its name.
    pub name: String,
    /// Its type, or that of its elements.
    pub dtype: DType,
    /// How it is passed.
    pub kind: ParamKind,
    /// Whether it is in an `Option`. `None` is passed as 0, or as an empty slice.
    pub optional: bool,
    /// Its elements, if they are structs or arrays. `dtype` is then `u8`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record: Option<Record>,
    /// The names of an enum's variants, if it is the position among those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub variants: Vec<String>,
}

impl Param {
    /// A parameter that is not optional, and has only scalars.
    pub fn new(name: impl Into<String>, dtype: DType, kind: ParamKind) -> Param {
        Param {
            name: name.into(),
            dtype,
            kind,
            optional: false,
            record: None,
            variants: Vec::new(),
        }
    }

    /// The size of the scalar, or of an element.
    pub fn element_bytes(&self) -> u32 {
        self.record.as_ref().map_or(self.dtype.bytes(), |record| record.bytes)
    }

    /// The type of the scalar, or of an element, as Rust writes it.
    pub fn element_name(&self) -> &str {
        self.record.as_ref().map_or(self.dtype.name(), |record| &record.name)
    }
}

/// A struct or an array in memory, laid out as in C.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// Its type, as Rust writes it.
    pub name: String,
    /// Its size, with any padding.
    pub bytes: u32,
    /// What its address is a multiple of.
    pub alignment: u32,
}

/// How a parameter is passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ParamKind {
    /// `T`.
    Scalar,
    /// `&[T]`.
    Slice,
    /// `&mut [T]`.
    SliceMut,
    /// `&[&[T]]`. It is passed as a slice of pairs of `u64`: each member's address and length.
    List,
    /// `&mut [&mut [T]]`, which is passed in the same way.
    ListMut,
}

impl ParamKind {
    /// Whether it is a list of slices.
    pub fn is_list(self) -> bool {
        matches!(self, ParamKind::List | ParamKind::ListMut)
    }

    /// Whether the kernel may write its elements.
    pub fn is_written(self) -> bool {
        matches!(self, ParamKind::SliceMut | ParamKind::ListMut)
    }

    /// Whether it is memory that nothing writes while the kernel runs.
    pub fn is_read_only(self) -> bool {
        matches!(self, ParamKind::Slice | ParamKind::List)
    }

    /// The same kind of memory, for writing.
    #[must_use]
    pub fn writable(self) -> ParamKind {
        match self {
            ParamKind::Slice => ParamKind::SliceMut,
            ParamKind::List => ParamKind::ListMut,
            other => other,
        }
    }

    /// The type of such a parameter, as Rust writes it.
    pub fn rust_type(self, element: &str) -> String {
        match self {
            ParamKind::Scalar => element.to_owned(),
            ParamKind::Slice => format!("&[{element}]"),
            ParamKind::SliceMut => format!("&mut [{element}]"),
            ParamKind::List => format!("&[&[{element}]]"),
            ParamKind::ListMut => format!("&mut [&mut [{element}]]"),
        }
    }
}

/// A condition under which an aligned variant is right. One that fails to evaluate is not met.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Requirement {
    /// The address of the slice parameter at this position is a multiple of 16. In a list, that of
    /// each member is.
    Aligned(usize),
    /// The length of each member of the list at this position is a multiple of this power of two.
    Lengths(usize, u32),
    /// The expression is true.
    Holds(HostExpr),
}

/// A place in Rust source.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    /// The file.
    pub file: String,
    /// The line, from 1.
    pub line: u32,
    /// The kernel's call that leads there, if that is in another file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub called_at: Option<Box<Location>>,
}

impl Location {
    /// A line of the kernel's own file.
    pub fn new(file: impl Into<String>, line: u32) -> Location {
        Location { file: file.into(), line, called_at: None }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)?;
        self.called_at.iter().try_for_each(|call| write!(f, " (called at {call})"))
    }
}

/// A `global_view` whose shape and strides depend only on the arguments.
///
/// Its last element must lie in its slice, no extent may pass [`MAX_VIEW_EXTENT`], and if it is
/// stored to, no two of its elements may have the same offset. A view with an
/// extent of 0 has no elements, so its strides do not matter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    /// The position of the slice parameter.
    pub param: usize,
    /// The type of its elements, if that is not the slice's. The slice is then a stream of bits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dtype: Option<DType>,
    /// Extents, outermost first.
    pub shape: Vec<HostExpr>,
    /// Strides, in elements.
    pub strides: Vec<HostExpr>,
    /// Whether the kernel stores to it.
    pub stored: bool,
    /// Where it is made.
    pub location: Location,
}

/// An `assume`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assumption {
    /// What must be true.
    pub condition: HostExpr,
    /// The condition as it was written.
    pub text: String,
    /// Where it was written.
    pub location: Location,
}

/// What the launcher passes for one parameter of the PTX entry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryArg {
    /// The scalar parameter at this position, in its own size.
    Scalar(usize),
    /// The address of the slice parameter at this position, in 64 bits.
    Pointer(usize),
    /// Its length in elements, in 64 bits.
    Len(usize),
    /// Whether the optional parameter at this position is given, in 8 bits.
    IsSome(usize),
    /// The address, in 64 bits, of this many elements that are zeroed for this launch alone. The
    /// first number tells the kernel's workspaces apart.
    Workspace(usize, DType, HostExpr),
    /// A tensor map, by value: 128 bytes.
    TensorMap(TensorMap),
    /// A tensor map for loads, in which the kernel chooses where one dimension ends: the one at this
    /// position of [`TensorMap::dims`], which is not the innermost.
    ///
    /// That dimension gets the extent [`RAGGED_EXTENT`]. Two more follow the map's own, each with a
    /// box of 1 and the extent `RAGGED_EXTENT + 1`. The first has that dimension's stride, and its
    /// coordinate is the end. The second has the negative of that stride modulo 2³⁴ bytes, but never
    /// zero, and the coordinate `RAGGED_EXTENT`. Addresses wrap, so together they move the dimension
    /// until its last element is the one before the end. For an empty view, all extents stay 1.
    RaggedTensorMap(TensorMap, usize),
    /// The address, in 64 bits, of a `u32` that holds `u32::MAX` until a check fails. The check
    /// then lowers it atomically to [`EntryArg::FaultBase`] plus its position in
    /// [`Variant::faults`].
    FaultWord,
    /// A `u32` of the launcher's choice, which tells this variant's faults from those of others.
    FaultBase,
}

/// A tiled tensor map over a view, with no interleaving, that fills with zeros out of bounds.
///
/// The view's address and all but its innermost stride must be multiples of 16 bytes, that stride
/// must be one element, and no extent may pass [`MAX_TENSOR_MAP_EXTENT`], even in an empty view.
/// If stores may go through the map, its rows must be multiples of 16 bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorMap {
    /// A position in [`Variant::views`].
    pub view: usize,
    /// The map's dimensions, innermost first, as dimensions of the view.
    pub dims: Vec<usize>,
    /// The extents of one copy, innermost first.
    pub box_shape: Vec<u32>,
    /// The swizzle width in bytes: 32, 64 or 128, or 0 for none.
    pub swizzle_bytes: u32,
    /// Whether stores may go through it. Loads have a map of their own, so that those of an empty
    /// view return zeros whatever was stored.
    pub may_store: bool,
}

/// A check that a kernel makes as it runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FaultSite {
    /// What went wrong if it fails.
    pub message: String,
    /// Where it is.
    pub location: Location,
}
