//! The example kernels against references: on simulated `sm_80` and `sm_90a` devices, or on the
//! device that `TIRX_DEVICE` names.

mod attention;
mod clusters;
mod decode;
#[path = "../support/device.rs"]
mod device;
mod dots;
mod estimates;
mod fused;
mod gallery;
mod hopper;
mod instructions;
mod math;
mod matmul;
mod mutants;
mod narrow_products;
mod ordering;
mod packed;
mod per_thread;
mod pitfalls;
mod portable;
#[path = "../support/prefix_sum.rs"]
mod prefix_sum;
mod profiles;
#[path = "../support/ptxas.rs"]
mod ptxas;
mod reports;
mod rows;
mod specialisation;
mod structs;

use tirx_runtime::{Generic, Kernel, prelude::*};

fn devices() -> Vec<Device> {
    match std::env::var_os("TIRX_DEVICE") {
        Some(_) => vec![Device::open().unwrap()],
        None => vec![Device::sim(Target::Sm80), Device::sim(Target::Sm90a)],
    }
}

fn hopper() -> Device {
    device::device(Target::Sm90a)
}

/// For each target, the PTX of the variant with these generics that aligned arguments get.
fn aligned_ptx(kernel: &'static Kernel, with: &[Generic]) -> Vec<&'static str> {
    let variants = kernel.spec().variants.iter().filter(|variant| variant.with == with);
    let mut variants = Vec::from_iter(variants);
    variants.dedup_by_key(|variant| variant.target);
    assert!(!variants.is_empty(), "no variant has {with:?}");
    variants.into_iter().map(|variant| &*variant.ptx).collect()
}
