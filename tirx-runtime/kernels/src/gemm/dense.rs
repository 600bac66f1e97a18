//! The dense GEMM kernels. All have one signature, so the planner can choose among them freely.

use tirx_runtime::{Kernel, prelude::*};

use super::main_loop::block;

/// Declares kernels that multiply `T`s, accumulate in the first type and store the second.
macro_rules! kernels {
    ($($name:ident, $module:ident: $acc:ident -> $out:ident { $($options:tt)* })*) => {
        pub static KERNELS: &[&Kernel] = &[$(&$module::KERNEL),*];

        $(
            #[kernel(
                grid = [job.c.shape[0] * job.c.shape[1].div_ceil(CLUSTER * BM) * job.c.shape[2].div_ceil(BN), CLUSTER],
                warps = WARPS, dependent_launch, uses(block), $($options)*
            )]
            fn $name<
                T, const A_TRANSPOSED: bool, const B_TRANSPOSED: bool, const TF32: bool,
                const BM: usize, const BN: usize, const BK: usize,
                const WARPS: usize, const STAGES: usize, const CLUSTER: usize,
            >(job: Job, a: &[T], b: &[T], bias: Option<&[$out]>, c: &mut [$out]) {
                let share = Share::of_this_block::<BM, BN, CLUSTER>(job);
                let operands = [view_of::<T, A_TRANSPOSED>(a, job.a), view_of::<T, B_TRANSPOSED>(b, job.b)];
                let product = share.product::<T, $acc, TF32, BM, BN, BK, WARPS, STAGES>(operands);
                let bias = match bias {
                    Some(bias) => load_global(global_view(bias, [job.c.shape[2]]), [share.c[2]], [BN]) as $acc,
                    None => register_tensor::<$acc>([BN]),
                };
                let result = product * job.alpha as $acc + bias;
                let c = global_view(c, job.c.shape, strides = job.c.strides());
                store_global(c, result as $out, share.c);
            }
        )*
    };
}

kernels! {
    // Tensor cores read operands of 16 bits in either layout. The kernels that store `f32` also
    // compute the parts of a split K.
    half_ampere, half_ampere_kernel: f32 -> T {
        targets = [sm_80], aligned_only,
        with(T = [f16, bf16], A_TRANSPOSED = [false, true], B_TRANSPOSED = [false, true], TF32 = [false]),
        config(BM = 128, BN = 128, BK = 32, WARPS = 4, STAGES = 4, CLUSTER = 1),
    }
    half_to_f32_ampere, half_to_f32_ampere_kernel: f32 -> f32 {
        targets = [sm_80], aligned_only,
        with(T = [f16, bf16], A_TRANSPOSED = [false, true], B_TRANSPOSED = [false, true], TF32 = [false]),
        config(BM = 128, BN = 128, BK = 32, WARPS = 4, STAGES = 4, CLUSTER = 1),
    }
    half_hopper, half_hopper_kernel: f32 -> T {
        targets = [sm_90a], cluster = [1, CLUSTER], persistent, aligned_only,
        with(T = [f16, bf16], A_TRANSPOSED = [false, true], B_TRANSPOSED = [false, true], TF32 = [false]),
        config(BM = 128, BN = [256, 192], BK = 64, WARPS = 8, STAGES = 4, CLUSTER = 2),
        config(BM = 128, BN = 128, BK = 64, WARPS = 8, STAGES = 6, CLUSTER = 1),
        config(BM = 128, BN = 64, BK = 64, WARPS = 4, STAGES = 4, CLUSTER = 1),
        config(BM = 64, BN = 64, BK = 128, WARPS = 4, STAGES = 6, CLUSTER = 1),
    }
    half_to_f32_hopper, half_to_f32_hopper_kernel: f32 -> f32 {
        targets = [sm_90a], aligned_only,
        with(T = [f16, bf16], A_TRANSPOSED = [false, true], B_TRANSPOSED = [false, true], TF32 = [false]),
        config(BM = 128, BN = 256, BK = 64, WARPS = 8, STAGES = 4, CLUSTER = 1),
        config(BM = 128, BN = 128, BK = 64, WARPS = 8, STAGES = 6, CLUSTER = 1),
        config(BM = 64, BN = 64, BK = 128, WARPS = 4, STAGES = 6, CLUSTER = 1),
    }
    half_blackwell, half_blackwell_kernel: f32 -> T {
        targets = [sm_100f], persistent, aligned_only,
        with(T = [f16, bf16], A_TRANSPOSED = [false, true], B_TRANSPOSED = [false, true], TF32 = [false]),
        config(BM = 128, BN = 256, BK = 64, WARPS = 8, STAGES = 4, CLUSTER = 1),
        config(BM = 128, BN = 64, BK = 64, WARPS = 4, STAGES = 8, CLUSTER = 1),
    }
    half_to_f32_blackwell, half_to_f32_blackwell_kernel: f32 -> f32 {
        targets = [sm_100f], aligned_only,
        with(T = [f16, bf16], A_TRANSPOSED = [false, true], B_TRANSPOSED = [false, true], TF32 = [false]),
        config(BM = 128, BN = 128, BK = 64, WARPS = 8, STAGES = 6, CLUSTER = 1),
    }

    // Where memory bounds a GEMM, a copy to align an operand would take longer than the GEMM.
    half_unaligned, half_unaligned_kernel: f32 -> T {
        targets = [sm_80],
        with(T = [f16, bf16], A_TRANSPOSED = [false], B_TRANSPOSED = [false, true], TF32 = [false]),
        config(BM = 64, BN = 64, BK = 32, WARPS = 4, STAGES = 4, CLUSTER = 1),
    }
    half_to_f32_unaligned, half_to_f32_unaligned_kernel: f32 -> f32 {
        targets = [sm_80],
        with(T = [f16, bf16], A_TRANSPOSED = [true], B_TRANSPOSED = [false], TF32 = [false]),
        config(BM = 64, BN = 64, BK = 32, WARPS = 4, STAGES = 4, CLUSTER = 1),
    }

    // A few rows times the weights of a linear layer.
    half_few_rows, half_few_rows_kernel: f32 -> T {
        targets = [sm_80, sm_90], aligned_only,
        with(T = [f16, bf16], A_TRANSPOSED = [false], B_TRANSPOSED = [true], TF32 = [false]),
        config(BM = [8, 16], BN = 32, BK = 256, WARPS = 4, STAGES = 4, CLUSTER = 1),
        config(BM = 8, BN = 16, BK = 256, WARPS = 4, STAGES = 4, CLUSTER = 1),
    }
    half_to_f32_few_rows, half_to_f32_few_rows_kernel: f32 -> f32 {
        targets = [sm_80, sm_90], aligned_only,
        with(T = [f16, bf16], A_TRANSPOSED = [false], B_TRANSPOSED = [true], TF32 = [false]),
        config(BM = [8, 16], BN = 32, BK = 256, WARPS = 4, STAGES = 4, CLUSTER = 1),
    }
    f32_one_row, f32_one_row_kernel: f32 -> f32 {
        targets = [sm_80, sm_90], aligned_only,
        with(T = [f32], A_TRANSPOSED = [false], B_TRANSPOSED = [true], TF32 = [false]),
        config(BM = 1, BN = 16, BK = 128, WARPS = 4, STAGES = 4, CLUSTER = 1),
    }

    // Multiply-adds are fastest with N along the rows of B.
    f32_exact, f32_exact_kernel: f32 -> f32 {
        targets = [sm_80], aligned_only,
        with(T = [f32], A_TRANSPOSED = [false], B_TRANSPOSED = [false], TF32 = [false]),
        config(BM = 128, BN = 128, BK = 8, WARPS = 8, STAGES = 4, CLUSTER = 1),
    }
    // With no cap, ptxas aims at fewer registers and spills.
    f32_small, f32_small_kernel: f32 -> f32 {
        targets = [sm_80], aligned_only, max_registers = 128,
        with(T = [f32], A_TRANSPOSED = [false], B_TRANSPOSED = [false, true], TF32 = [false]),
        config(BM = 32, BN = 64, BK = 16, WARPS = 4, STAGES = 4, CLUSTER = 1),
    }

    // Tensor cores take tf32 and `i8` only with K along the rows.
    f32_as_tf32, f32_as_tf32_kernel: f32 -> f32 {
        targets = [sm_80, sm_90a, sm_100f], persistent = target() != Target::Sm80, aligned_only,
        with(T = [f32], A_TRANSPOSED = [false], B_TRANSPOSED = [true], TF32 = [true]),
        config(BM = 128, BN = [256, 128], BK = 32, WARPS = 8, STAGES = 3, CLUSTER = 1),
    }
    f64_exact, f64_exact_kernel: f64 -> f64 {
        targets = [sm_80, sm_90], aligned_only,
        with(T = [f64], A_TRANSPOSED = [false], B_TRANSPOSED = [false, true], TF32 = [false]),
        config(BM = 64, BN = 64, BK = 16, WARPS = 4, STAGES = 3, CLUSTER = 1),
    }
    i8_exact, i8_exact_kernel: i32 -> i32 {
        targets = [sm_80, sm_90a, sm_100a], persistent = target() != Target::Sm80, aligned_only,
        with(T = [i8], A_TRANSPOSED = [false], B_TRANSPOSED = [true], TF32 = [false]),
        config(BM = 128, BN = [256, 128], BK = 128, WARPS = 8, STAGES = 3, CLUSTER = 1),
    }
}
