//! The tensors of one call, and their addresses on the device that runs it.

use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;

use pyo3::prelude::*;
use tirx_runtime::{Buffer, CurrentContext, Device, Error, Target};

use crate::devices::{self, Stream};
use crate::dlpack::{self, Description, Owner};
use crate::error::{bad_argument, from_runtime};

/// A copy keeps its tensor's address modulo this, so that it gets the variant that a GPU would.
const ALIGNMENT: u64 = 16;

pub struct Operands<'py> {
    py: Python<'py>,
    stream: Option<Stream>,
    /// Each tensor, and whether the call writes it.
    tensors: Vec<(Description, bool)>,
    owners: Vec<Owner<'py>>,
}

impl<'py> Operands<'py> {
    pub fn new(py: Python<'py>) -> Self {
        Operands { py, stream: None, tensors: Vec::new(), owners: Vec::new() }
    }

    /// Borrows a tensor for the call, and returns its position.
    pub fn add(
        &mut self,
        name: &str,
        object: &Bound<'py, PyAny>,
        is_written: bool,
    ) -> PyResult<usize> {
        let (tensor, owner) = dlpack::borrow(name, object, &mut self.stream)?;
        if is_written && tensor.is_read_only {
            return Err(bad_argument(name, "is read-only, and the kernel writes it"));
        }
        if let Some((first, _)) = self.tensors.first().filter(|first| first.0.gpu != tensor.gpu) {
            let [own, others] = [&tensor, first]
                .map(|it| it.gpu.map_or("the CPU".into(), |gpu| format!("GPU {gpu}")));
            return Err(bad_argument(
                name,
                format_args!("is on {own}, and the tensors before it on {others}"),
            ));
        }
        self.tensors.push((tensor, is_written));
        self.owners.push(owner);
        Ok(self.tensors.len() - 1)
    }

    pub fn get(&self, position: usize) -> &Description {
        &self.tensors[position].0
    }

    /// The device of the tensors' stream, or a simulator for a kernel with these `targets`.
    pub fn device(&self, targets: &[Target]) -> PyResult<Device> {
        self.stream
            .map_or_else(|| Ok(devices::simulator(targets)), devices::on_stream)
            .map_err(from_runtime)
    }

    /// Calls `work` without the GIL, and with each tensor's address on `device`. Those addresses are
    /// valid for all that it queues.
    pub fn run<T: Send>(
        &self,
        device: &Device,
        work: impl FnOnce(&[u64]) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        let tensors = &self.tensors;
        let outcome = self.py.detach(|| {
            if device.is_simulator() {
                return on_copies(device, tensors, work);
            }
            let _restore = CurrentContext::save();
            device.poll_checks()?;
            work(&Vec::from_iter(tensors.iter().map(|(tensor, _)| tensor.address)))
        });
        outcome.map_err(from_runtime)
    }
}

/// A range of the host's memory, in the simulator.
struct Copy {
    host: Range<u64>,
    buffer: Buffer<u8>,
}

impl Copy {
    fn positions(&self, host: &Range<u64>) -> Range<usize> {
        let base = self.host.start - self.host.start % ALIGNMENT;
        (host.start - base) as usize..(host.end - base) as usize
    }
}

/// Runs `work` on copies of CPU `tensors`, and copies back those that it writes.
///
/// Tensors that overlap share a copy, so the launcher finds that as it would on a GPU.
fn on_copies<T>(
    device: &Device,
    tensors: &[(Description, bool)],
    work: impl FnOnce(&[u64]) -> Result<T, Error>,
) -> Result<T, Error> {
    let ranges =
        Vec::from_iter(tensors.iter().map(|(it, _)| it.address..it.address + it.bytes() as u64));
    let pointer = |range: &Range<u64>| with_exposed_provenance_mut::<u8>(range.start as usize);
    let mut copies = Vec::new();
    for host in merged(ranges.clone()) {
        let mut copy = Copy {
            buffer: device.zeros((host.end - host.start + host.start % ALIGNMENT) as usize)?,
            host,
        };
        let positions = copy.positions(&copy.host);
        if !positions.is_empty() {
            // SAFETY: these bytes are within tensors, whose owners outlive this call.
            let bytes = unsafe { std::slice::from_raw_parts(pointer(&copy.host), positions.len()) };
            copy.buffer.slice_mut(positions).copy_from_slice(bytes)?;
        }
        copies.push(copy);
    }
    let view = |range: &Range<u64>| {
        let copy = &copies[copies.partition_point(|it| it.host.start <= range.start) - 1];
        copy.buffer.slice(copy.positions(range))
    };

    let outcome = work(&Vec::from_iter(ranges.iter().map(|range| view(range).device_ptr())));
    // This also takes a failed check off the device if a later launch of `work` was refused.
    device.synchronize()?;
    let outcome = outcome?;
    for (range, _) in ranges
        .iter()
        .zip(tensors)
        .filter(|(range, (_, is_written))| *is_written && !range.is_empty())
    {
        let bytes = view(range).to_vec()?;
        // SAFETY: as above, and the tensor is not read-only.
        unsafe { pointer(range).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }
    Ok(outcome)
}

/// The same memory as `ranges`, in rising order and with no two that overlap or start together.
fn merged(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end || next.start == kept.start;
        kept.end = if overlaps { kept.end.max(next.end) } else { kept.end };
        overlaps
    });
    ranges
}
