//! Which launches a choice is for: those of the same code, on the same GPU, of about the same size.
//!
//! All of this is part of the tuning file's format.

use std::collections::BTreeMap;

use tirx_abi::{Generic, HostExpr, KernelSpec, ParamKind, Variant};

use crate::backend::sim;
use crate::launch::Request;
use crate::{Arg, Device, Kernel};

/// Generic parameters by name, with their values as Rust writes them.
pub(super) type Named = BTreeMap<String, String>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub kernel: String,
    pub contents: u64,
    pub gpu: String,
    pub with: Named,
    /// Size classes, by the names that [`sizes`] gives.
    pub sizes: BTreeMap<String, u64>,
}

impl Key {
    pub fn of(kernel: &Kernel, request: &Request) -> Key {
        let Request { device, spec, with, args, .. } = *request;
        let classes = sizes(spec, with).into_iter().map(|(name, at)| (name, class(&args[at])));
        Key {
            kernel: spec.name.clone(),
            contents: kernel.fingerprint(),
            gpu: device.name().to_owned(),
            with: named(&spec.with, with),
            sizes: classes.collect(),
        }
    }
}

/// The values of `gpu` whose choices apply to a device. The first wins, so a measured choice comes
/// before an estimated one.
pub(super) fn gpus(device: &Device) -> Vec<String> {
    let measured = device.model().and_then(|model| model.driver_name).map(String::from);
    let estimated = device.model().map(|model| sim::name(model.target, Some(model)));
    let mut names = Vec::from_iter(measured);
    names.extend(
        [device.name().to_owned()].into_iter().chain(estimated.filter(|_| !device.is_simulator())),
    );
    names.dedup();
    names
}

pub(super) fn named(names: &[String], values: &[Generic]) -> Named {
    names.iter().cloned().zip(values.iter().map(Generic::to_string)).collect()
}

/// An argument's magnitude or length, rounded up to a power of two. 0 is a class of its own.
pub(super) fn class(arg: &Arg) -> u64 {
    match arg.value().unsigned_abs() as u64 {
        0 => 0,
        size => size.min(1 << 63).next_power_of_two(),
    }
}

/// The parameters that a grid or the shape of a view depends on, with their positions. A seed or an
/// offset is no size.
pub(super) fn sizes(spec: &KernelSpec, with: &[Generic]) -> BTreeMap<String, usize> {
    let mut found = BTreeMap::new();
    for variant in spec.variants.iter().filter(|variant| variant.with == with) {
        let shapes = variant.views.iter().flat_map(|view| &view.shape);
        variant.grid.iter().chain(shapes).for_each(|expr| collect(expr, variant, &mut found));
    }
    found
}

fn collect(expr: &HostExpr, variant: &Variant, found: &mut BTreeMap<String, usize>) {
    let parts = match expr {
        HostExpr::Const(_) | HostExpr::IsSome(_) => return,
        &HostExpr::Param(at) => {
            let param = &variant.params[at];
            let suffix = if param.kind == ParamKind::Scalar { "" } else { ".len()" };
            found.insert(format!("{}{suffix}", param.name), at);
            return;
        }
        HostExpr::Cast(_, value) => std::slice::from_ref(&**value),
        HostExpr::Binary(_, _, operands) => &operands[..],
        HostExpr::Select(parts) => &parts[..],
    };
    parts.iter().for_each(|part| collect(part, variant, found));
}

/// A hash of what a kernel does, which moving it to another line or file does not change.
pub(crate) fn fingerprint(spec: &KernelSpec) -> u64 {
    let mut hash = EMPTY_HASH;
    let mut add = |line: &str| hash = hash_line(hash, line);
    for Variant { with, config, grid, threads, cluster, shared_bytes, ptx, .. } in &spec.variants {
        let launch = (with, config, grid, threads, cluster, shared_bytes);
        add(&serde_json::to_string(&launch).expect("a spec is plain data"));
        let is_code = |line: &&str| {
            !matches!(line.split_whitespace().next(), None | Some(".loc" | ".file" | "//"))
        };
        ptx.lines().filter(is_code).for_each(&mut add);
    }
    hash
}

pub(super) const EMPTY_HASH: u64 = 0xcbf2_9ce4_8422_2325;

/// Goes on with 64-bit FNV-1a: the standard library's hashes may change with any release.
pub(super) fn hash_line(hash: u64, line: &str) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    line.bytes().chain([b'\n']).fold(hash, step)
}
