//! Kernels and functions that are built by hand, through `tirx_core::ir`.

use tirx_core::{
    DType, FunctionError, ParamKind, compile_function,
    ir::{
        BuildError, Builder, EffectiveLayout, Function, IndexMap, Layout, Op, Scope, Type, Value,
    },
};
use tirx_runtime::{Error, Kernel, Registry, prelude::*};

type Built = Result<Value, BuildError>;

/// The kernel that stores `body(x, y)`, for vectors of 8 `i64`.
fn kernel(body: impl FnOnce(&mut Builder, Value, Value) -> Built) -> Result<Function, BuildError> {
    let mut b = Builder::kernel("built", Target::Sm80);
    let [zero, one, eight] = [0, 1, 8].map(|number| b.int(DType::Usize, number));
    b.function.grid = vec![one];
    let mut views = Vec::new();
    for (name, kind) in
        [("x", ParamKind::Slice), ("y", ParamKind::Slice), ("out", ParamKind::SliceMut)]
    {
        let slice = b.param(name, DType::I64, kind)?;
        views.push(b.global_view(slice, &[eight])?);
    }
    let (x, y) = (b.load_global(views[0], &[zero], &[8])?, b.load_global(views[1], &[zero], &[8])?);
    let result = body(&mut b, x, y)?;
    let result = b.convert(result, DType::I64)?;
    b.store_global(views[2], result, &[zero])?;
    Ok(b.finish())
}

const X: [i64; 8] = [7, -7, 7, -7, 6, 0, 5, -1];
const Y: [i64; 8] = [2, 2, -2, -2, 3, 1, 0, 0];

fn launch(function: &Function) -> Result<Vec<i64>, Error> {
    // SAFETY: the spec is as the compiler made it.
    let kernel = unsafe { Kernel::from_spec(compile_function(function).unwrap()) };
    let dev = Device::open()?;
    let (x, y, mut out) = (dev.upload(&X)?, dev.upload(&Y)?, dev.zeros::<i64>(8)?);
    kernel.call(&dev, &[x.arg(), y.arg(), out.arg_mut()])?;
    out.to_vec()
}

fn run(body: impl FnOnce(&mut Builder, Value, Value) -> Built) -> Vec<i64> {
    launch(&kernel(body).unwrap()).unwrap()
}

#[test]
fn expressions_on_vectors() {
    assert_eq!(run(Builder::div), [3, -3, -3, 3, 2, 0, 0, 0]);
    assert_eq!(run(Builder::rem), [1, -1, 1, -1, 0, 0, 5, -1]);
    assert_eq!(run(Builder::floor_div), [3, -4, -4, 3, 2, 0, 0, 0]);
    assert_eq!(run(Builder::floor_mod), [1, 1, -1, -1, 0, 0, 5, -1]);
    assert_eq!(run(Builder::ge), [1, 0, 1, 0, 1, 0, 1, 0]);
    let larger_doubled = |b: &mut Builder, x, y| {
        let (is_larger, one) = (b.gt(x, y)?, b.int(DType::U32, 1));
        let larger = b.select(is_larger, x, y)?;
        b.let_in("larger", larger, |b, larger| b.shl(larger, one))
    };
    assert_eq!(run(larger_doubled), [14, 4, 14, -4, 12, 2, 10, 0]);
}

#[test]
fn if_then_else_runs_one_side_and_faults_name_the_line_that_built_them() {
    let mut line = 0;
    let mut choose = |limit| {
        kernel(|b, x, y| {
            let (slice, zero) =
                (b.function.regions[b.function.body].params[0], b.int(DType::Usize, 0));
            let (len, limit) = (b.len(slice)?, b.int(DType::Usize, limit));
            let (is_short, never) = (b.lt(len, limit)?, b.eq(len, zero)?);
            line = line!() + 1;
            let fails = |b: &mut Builder| {
                b.checked_effect(Op::Assert(never, "too short".into())).map(|()| y)
            };
            b.if_then_else(is_short, fails, |_| Ok(x))
        })
    };
    assert_eq!(launch(&choose(8).unwrap()).unwrap(), X);
    let Err(Error::CheckFailed { location, .. }) = launch(&choose(9).unwrap()) else {
        panic!("no fault")
    };
    assert!(location.file == file!() && location.line.abs_diff(line) <= 1, "{location}");
}

#[test]
fn functions_are_declared_defined_renewed_and_called() {
    let vector = Builder::kernel("", Target::Sm80).tile_type(DType::I64, &[8]);
    let mut declared = Function::declare("mix", &[vector.clone(), vector.clone()], &[vector]);
    declared.attributes.insert("inline".into(), "always".into());
    assert_eq!(
        kernel(|b, x, y| Ok(b.call(&declared, &[x, y])?[0])).unwrap_err(),
        BuildError::NoBody("mix".into())
    );
    assert!(declared.with_body(|b, args| Ok(vec![b.eq(args[0], args[1])?])).is_err());

    let defined = declared.with_body(|b, args| Ok(vec![b.sub(args[1], args[0])?])).unwrap();
    let renewed = defined.renew_def();
    assert_eq!((&renewed.attributes, renewed.verify()), (&declared.attributes, Ok(())));
    assert_eq!(compile_function(&renewed).unwrap_err(), FunctionError::NoKernel("mix".into()));
    let twice = kernel(|b, x, y| {
        let once = b.call(&renewed, &[x, y])?[0];
        Ok(b.call(&defined, &[once, x])?[0])
    });
    assert_eq!(
        launch(&twice.unwrap().renew_def()).unwrap(),
        (0..8).map(|at| 2 * X[at] - Y[at]).collect::<Vec<_>>()
    );
}

#[test]
fn renewing_a_compiled_kernel_keeps_its_ptx() {
    for function in
        tirx_core::tile_ir(include_str!("../src/matmul/hopper.rs"), "hopper.rs", Target::Sm90a)
            .unwrap()
    {
        assert!(
            compile_function(&function.renew_def()).unwrap()
                == compile_function(&function).unwrap()
        );
    }
}

#[test]
fn tensors_change_shape() {
    let rearranged = |b: &mut Builder, x, _| {
        let (matrix, two) = (b.view(x, &[2, -1])?, b.int(DType::Usize, 2));
        let flipped = b.permute(matrix, &[1, 0])?;
        b.rearrange(flipped, "(a b) c -> (b a c)", &[("a", two)])
    };
    assert_eq!(run(rearranged), [0, 4, 2, 6, 1, 5, 3, 7].map(|at| X[at]));
    assert!(matches!(kernel(|b, x, _| b.view(x, &[3, -1])), Err(BuildError::Size { .. })));
}

#[test]
fn tensors_say_how_they_are_stored() {
    let mut b = Builder::kernel("stored", Target::Sm80);
    let slice = b.param("x", DType::F16, ParamKind::Slice).unwrap();
    let [zero, rows, columns] = [0, 16, 64].map(|number| b.int(DType::Usize, number));
    let (view, shared) = (
        b.global_view(slice, &[rows, columns]).unwrap(),
        b.shared_tensor(DType::F16, &[16, 64]).unwrap(),
    );
    let (flipped, tile) =
        (b.permute(view, &[1, 0]).unwrap(), b.load_global(view, &[zero, zero], &[1]).unwrap());
    assert_eq!(
        b.store_global(view, tile, &[zero, zero]),
        Err(BuildError::ReadOnly("x".into(), DType::F16))
    );
    assert!(
        matches!(b.add(tile, zero), Err(BuildError::Operands { operands, .. }) if operands[1] == Type::Scalar(DType::Usize))
    );
    let function = b.finish();
    let [view, flipped, shared, tile] =
        [view, flipped, shared, tile].map(|value| function.tensor(value).unwrap());

    assert_eq!(
        (flipped.scope(), flipped.shape(), flipped.alignment()),
        (Scope::Global, vec![Some(64), Some(16)], Some(2))
    );
    assert_eq!(flipped.effective_layout(), EffectiveLayout::Strided(vec![Some(1), Some(64)]));
    assert_eq!(
        [view, flipped, shared].map(|tensor| tensor.has_default_layout()),
        [true, false, false]
    );
    assert_eq!(
        (shared.layout(), shared.effective_layout(), shared.alignment()),
        (None, EffectiveLayout::Fixed(Layout::Swizzled(128)), Some(1024))
    );
    assert!(tile.is_scalar() && !view.is_scalar() && function.tensor(zero).is_none());
}

#[test]
fn an_index_map_is_ir_that_a_kernel_can_call() {
    let map = IndexMap::from_fn(|[i]| [i % 3 * 10 + i / 3]);
    let mapped = |b: &mut Builder, x, _| {
        let total = b.reduce(x, None, tirx_core::ir::Combine::Fn(tirx_core::ir::ScalarFn::Min));
        let index = b.call(map.function(), &[total])?[0];
        Ok(b.broadcast(index, &[8]))
    };
    assert_eq!(run(mapped), [2 * 10 - 3; 8]);
}

#[test]
fn packed_calls_are_checked_like_typed_ones() {
    let mut kernels = Registry::default();
    tirx_examples::KERNELS.iter().for_each(|&kernel| kernels.add(kernel));
    let dev = Device::open().unwrap();
    let (x, mut y) = (dev.upload(&[1f32, 2.0]).unwrap(), dev.upload(&[10f32, 20.0]).unwrap());
    kernels.call(&dev, "saxpy", &[2f32.into(), x.arg(), y.arg_mut()]).unwrap();
    assert_eq!(y.to_vec().unwrap(), [12.0, 24.0]);

    let error =
        |name, args: &[tirx_runtime::Arg]| kernels.call(&dev, name, args).unwrap_err().to_string();
    assert!(error("saxby", &[]).contains("saxpy"));
    assert!(error("saxpy", &[2f32.into()]).contains("takes 3 arguments, not 1"));
    assert!(
        error("saxpy", &[2f64.into(), x.arg(), y.arg_mut()])
            .contains("`alpha` must be `f32`, not `f64`")
    );
    assert!(error("saxpy", &[2f32.into(), x.arg(), x.arg()]).contains("`y` must be `&mut [f32]`"));
    assert!(
        error("transpose_matrix", &[3usize.into(), 1usize.into(), x.arg(), y.arg_mut()])
            .contains("cannot launch")
    );
    let (row, mut normed) = (dev.zeros::<f16>(1).unwrap(), dev.zeros::<f16>(1).unwrap());
    let (one, row) = (|| 1usize.into(), || row.arg());
    let args = [one(), one(), 2f32.into(), row(), row(), row(), normed.arg_mut()];
    assert!(error("layer_norm", &args).contains("BLOCK = 4096"));
}

#[test]
fn pointers_step_by_elements_and_tensor_maps_have_a_type_of_their_own() {
    let distance = |b: &mut Builder, x, _| {
        let (shared, at) = (b.shared_tensor(DType::F32, &[8, 32])?, b.int(DType::Usize, 3));
        let (first, later) = (b.data_ptr(shared)?, b.ptr_to(shared, &[at, at])?);
        assert!(b.ptr_to(shared, &[at]).is_err() && b.data_ptr(x).is_err());
        let bytes = b.sub(later, first)?;
        Ok(b.broadcast(bytes, &[8]))
    };
    assert_eq!(run(distance), [4 * (3 * 32 + 3); 8]);

    let mut b = Builder::kernel("mapped", Target::Sm90a);
    let (x, extent) =
        (b.param("x", DType::F16, ParamKind::Slice).unwrap(), b.int(DType::Usize, 64));
    let view = b.global_view(x, &[extent, extent]).unwrap();
    let [shared, other] = [DType::F16, DType::F32].map(|ty| b.shared_tensor(ty, &[8, 8]).unwrap());
    let map = b.tensor_map(view, shared).unwrap();
    assert_eq!(*b.function.ty(map), Type::TensorMap);
    assert!(
        b.data_ptr(map).is_ok() && b.add(map, map).is_err() && b.tensor_map(view, other).is_err()
    );
}
