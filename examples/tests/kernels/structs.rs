//! N-body and quantised blocks.

use tirx_examples::gguf::{dequantise, dequantise_kernel, formats::*};
use tirx_examples::nbody::{accelerations, accelerations_kernel, geometry::*};
use tirx_examples::reference::random;
use tirx_runtime::prelude::*;

use crate::{aligned_ptx, devices, ptxas};

#[test]
fn each_body_is_pulled_by_all_others() {
    for dev in devices() {
        for count in [0, 1, 127, 300] {
            let numbers = random::<f32>(4 * count, 1);
            let body =
                |it: &[f32]| Body { at: Vec3 { x: it[0], y: it[1], z: it[2] }, mass: it[3].abs() };
            let bodies = Vec::from_iter(numbers.chunks(4).map(body));
            let mut out = dev.zeros(count).unwrap();
            accelerations(&dev, 0.01, dev.upload(&bodies).unwrap(), &mut out).unwrap();
            for (own, found) in numbers.chunks(4).zip(out.to_vec().unwrap()) {
                for (axis, found) in [found.x, found.y, found.z].into_iter().enumerate() {
                    let terms = numbers.chunks(4).map(|other| {
                        let to = [0, 1, 2].map(|at| f64::from(other[at]) - f64::from(own[at]));
                        let square = to.iter().map(|it| it * it).sum::<f64>() + 0.01;
                        to[axis] * f64::from(other[3].abs()) / square.powf(1.5)
                    });
                    let (exact, size) =
                        terms.fold((0.0, 0.0), |all, it| (all.0 + it, all.1 + it.abs()));
                    assert!((f64::from(found) - exact).abs() <= 1e-5 * size, "{found} for {exact}");
                }
            }
        }
    }
    let ptx = aligned_ptx(&accelerations_kernel::KERNEL, &[])[0];
    assert!(ptx.contains("ld.shared.v4.b32") && ptx.contains("ld.global.nc.v4.b32"), "{ptx}");
}

#[test]
fn blocks_of_either_format_expand_to_their_weights() {
    let scale = |block: usize| f16::from_f32(0.5 + block as f32);
    let code = |block: usize, at: usize| ((block * 7 + at * 5 + at / 16) % 16) as u8;
    let weight = |at: usize| scale(at / 32).to_f32() * (f32::from(code(at / 32, at % 32)) - 8.0);
    let expected = Vec::from_iter((0..7 * 32).map(weight));
    let q4 = Vec::from_iter((0..7).map(|block| Q4 {
        scale: scale(block),
        nibbles: std::array::from_fn(|at| code(block, at) | code(block, at + 16) << 4),
    }));
    let q8 = Vec::from_iter((0..7).map(|block| Q8 {
        scale: scale(block),
        bytes: std::array::from_fn(|at| code(block, at) as i8 - 8),
    }));
    for dev in devices() {
        let mut out = dev.zeros(expected.len()).unwrap();
        dequantise(&dev, dev.upload(&q4).unwrap(), &mut out).unwrap();
        assert_eq!(out.to_vec().unwrap(), expected);
        let mut out = dev.zeros(expected.len() - 32).unwrap();
        dequantise::<Q8>(&dev, dev.upload(&q8).unwrap().slice(1..), &mut out).unwrap();
        assert_eq!(out.to_vec().unwrap(), expected[32..]);
    }
}

#[test]
#[ignore = "needs $CUDA_BIN"]
fn ptxas_takes_them() {
    for kernel in [
        &accelerations_kernel::KERNEL,
        &dequantise_kernel::KERNEL,
        &tirx_examples::fft::fft_kernel::KERNEL,
    ] {
        ptxas::assemble(kernel.spec()).unwrap();
    }
}
