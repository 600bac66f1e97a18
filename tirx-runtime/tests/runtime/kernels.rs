//! Specs and PTX for the tests.

use tirx_runtime::abi::*;
use tirx_runtime::{Arg, Device, Error, Kernel, Refusal, SliceArg, SliceArgMut};

pub fn kernel(variants: Vec<Variant>) -> Kernel {
    let (with, config) = (vec!["T".into()], vec!["BM".into()]);
    let spec = KernelSpec { name: "probe".into(), with, config, variants };
    // SAFETY: each test writes its spec to describe its PTX.
    unsafe { Kernel::from_json(serde_json::to_string(&spec).unwrap().leak()) }
}

pub fn line(line: u32) -> Location {
    Location::new("probe.rs", line)
}

pub fn param(name: &str, dtype: DType, kind: ParamKind) -> Param {
    Param::new(name, dtype, kind)
}

pub fn binary(op: HostOp, a: HostExpr, b: HostExpr) -> HostExpr {
    HostExpr::binary(op, DType::Usize, a, b)
}

pub fn view(param: usize, shape: &[HostExpr], strides: &[HostExpr], stored: bool) -> View {
    View {
        param,
        dtype: None,
        shape: shape.to_vec(),
        strides: strides.to_vec(),
        stored,
        location: line(7),
    }
}

#[track_caller]
pub fn refusal(result: Result<(), Error>) -> Refusal {
    match result {
        Err(Error::Refused { refusal, .. }) => *refusal,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

/// One block of one thread, which runs `body` with the entry parameters `params`.
pub fn variant(target: Target, params: &str, body: &str) -> Variant {
    let (major, minor) = target.ptx_version().max(Some((8, 0))).unwrap();
    let ptx = format!(
        ".version {major}.{minor}\n.target {target}\n.address_size 64\n\
        .extern .shared .align 128 .b8 smem[];\n\
        .visible .entry probe({params}) {{\n\
        .reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<8>; .reg .b64 %d<8>;\n{body}\nret;\n}}\n"
    );
    Variant {
        target,
        with: Vec::new(),
        config: Vec::new(),
        requires: Vec::new(),
        params: Vec::new(),
        grid: [1, 1, 1].map(HostExpr::Const),
        threads: 1,
        cluster: None,
        schedule: Default::default(),
        shared_bytes: 0,
        shared_tensors: Vec::new(),
        views: Vec::new(),
        whole_words: Vec::new(),
        assumptions: Vec::new(),
        args: Vec::new(),
        faults: Vec::new(),
        entry: "probe".into(),
        ptx,
        trainium: None,
        report: Vec::new(),
    }
}

/// `fn(out: &mut [u32])`, whose `body` finds the address of `out` in `%d0`.
pub fn writer(target: Target, body: &str) -> Variant {
    Variant {
        params: vec![param("out", DType::U32, ParamKind::SliceMut)],
        args: vec![EntryArg::Pointer(0)],
        ..variant(target, ".param .u64 out", &format!("ld.param.u64 %d0, [out];\n{body}"))
    }
}

/// `fn(n: u32, x: &[u32], y: &mut [u32])`: `y[i] += n * x[i]`, then `assert!(n != 13)` on line 9.
pub fn axpy_variant() -> Variant {
    use HostExpr::{Const, Param};
    let params = ".param .u32 n, .param .u64 x, .param .u64 len, .param .u64 y, \
        .param .u64 fault_word, .param .u32 fault_base";
    let body = "
        ld.param.u32 %r0, [n]; ld.param.u64 %d0, [x]; ld.param.u64 %d1, [y]; ld.param.u64 %d2, [len];
        mov.u32 %r1, %ctaid.x; mov.u32 %r2, %tid.x; mad.lo.u32 %r1, %r1, 32, %r2;
        cvt.u64.u32 %d3, %r1; setp.ge.u64 %p0, %d3, %d2; @%p0 ret;
        mad.wide.u32 %d0, %r1, 4, %d0; mad.wide.u32 %d1, %r1, 4, %d1;
        ld.global.u32 %r3, [%d0]; ld.global.u32 %r4, [%d1];
        mad.lo.u32 %r4, %r0, %r3, %r4; st.global.u32 [%d1], %r4;
        ld.param.u64 %d4, [fault_word]; ld.param.u32 %r5, [fault_base]; add.u32 %r5, %r5, 1;
        setp.eq.u32 %p1, %r0, 13; @%p1 red.global.min.u32 [%d4], %r5;";
    let site = |message: &str, at| FaultSite { message: message.into(), location: line(at) };
    Variant {
        params: vec![
            param("n", DType::U32, ParamKind::Scalar),
            param("x", DType::U32, ParamKind::Slice),
            param("y", DType::U32, ParamKind::SliceMut),
        ],
        grid: [binary(HostOp::DivCeil, Param(1), Const(32)), Const(1), Const(1)],
        threads: 32,
        views: vec![
            view(1, &[Param(1)], &[Const(1)], false),
            view(2, &[Param(1)], &[Const(1)], true),
        ],
        args: vec![
            EntryArg::Scalar(0),
            EntryArg::Pointer(1),
            EntryArg::Len(1),
            EntryArg::Pointer(2),
            EntryArg::FaultWord,
            EntryArg::FaultBase,
        ],
        faults: vec![site("never fails", 8), site("assertion failed: n != 13", 9)],
        ..variant(Target::Sm80, params, body)
    }
}

/// A launcher for [`axpy_variant`], shaped as the macro's are.
pub fn axpy(
    dev: &Device,
    n: u32,
    x: impl SliceArg<u32>,
    mut y: impl SliceArgMut<u32>,
) -> Result<(), Error> {
    static KERNEL: std::sync::LazyLock<Kernel> =
        std::sync::LazyLock::new(|| kernel(vec![axpy_variant()]));
    KERNEL.launch(dev, &[], None, &[Arg::scalar(n), x.arg(), y.arg_mut()])
}

/// Runs `work` on a new host thread, to its end.
pub fn on_another_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}
