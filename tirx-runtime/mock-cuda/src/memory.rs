//! Allocations, copies and tensor maps.

use std::slice;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tirx_abi::DType;

use crate::context;
use crate::driver::*;

const LARGEST_ALLOCATION: u64 = 1 << 30;

impl Driver {
    fn allocate(&mut self, bytes: u64) -> Outcome<u64> {
        context::current()?;
        require(bytes <= LARGEST_ALLOCATION, OUT_OF_MEMORY, "the memory must exist")?;
        let address = self.gpu.allocate(bytes).map_err(invalid_value)?;
        self.gpu.write(address, &vec![0xA5; bytes as usize]).map_err(invalid_value)?;
        self.allocations.insert(address, bytes);
        self.allocations_made += 1;
        Ok(address)
    }

    fn release(&mut self, address: u64) -> Outcome {
        let known = self.allocations.remove(&address).is_some();
        require(known, INVALID_VALUE, "only an allocation can be freed, and only once")
    }

    fn check_range(&self, address: u64, bytes: usize) -> Outcome {
        let holds = |(&start, &size): (&u64, &u64)| {
            start <= address && address + bytes as u64 <= start + size
        };
        require(
            self.allocations.iter().any(holds),
            INVALID_VALUE,
            "the range must be inside an allocation",
        )
    }

    /// Runs `work` with the mapped host memory on the device.
    pub fn with_mapped_memory<T>(&mut self, work: impl FnOnce(&mut Driver) -> T) -> T {
        // SAFETY: a word is allocated while it is among the mapped ones.
        let word = |host: usize| unsafe { AtomicU32::from_ptr(host as *mut u32) };
        for (&host, &address) in &self.mapped {
            let written = self.gpu.write(address, &word(host).load(Relaxed).to_le_bytes());
            written.expect("a mapped word is allocated");
        }
        let outcome = work(self);
        for (&host, &address) in &self.mapped {
            let mut bytes = [0; 4];
            self.gpu.read(address, &mut bytes).expect("a mapped word is allocated");
            word(host).store(u32::from_le_bytes(bytes), Relaxed);
        }
        outcome
    }

    fn enqueue_write(&mut self, stream: Handle, address: u64, data: Vec<u8>) -> Outcome {
        self.check_range(address, data.len())?;
        self.enqueue(stream, move |driver| {
            driver.gpu.write(address, &data).map_err(|error| error.to_string())
        })
    }
}

/// Whether a driver sets bit 85 of this map by mistake, as NVIDIA's release notes for 595.71.05 say:
/// on Blackwell, for a tensor under 128 KiB that is not dense.
fn has_large_tensor_bug(driver: &Driver, map: &tirx_sim::TensorMap) -> bool {
    let element_bytes = u128::from(map.dtype.bytes());
    let dense_bytes =
        map.dims.iter().fold(element_bytes, |bytes, &extent| bytes.saturating_mul(extent.into()));
    let outer = map.dims[1..].iter().zip(&map.strides_bytes);
    let last_row: u128 =
        outer.map(|(&extent, &stride)| u128::from(extent - 1) * u128::from(stride)).sum();
    let span = last_row + u128::from(map.dims[0]) * element_bytes;
    matches!(driver.capability, 100..=103 | 110 | 120 | 121)
        && span < 128 << 10
        && span != dense_bytes
}

exports! {
    fn cuMemAlloc_v2(driver, out: *mut u64, bytes: u64) {
        require(bytes > 0, INVALID_VALUE, "the size must not be 0")?;
        driver.check_capture_mode()?;
        *out = driver.allocate(bytes)?;
    }

    fn cuMemFree_v2(driver, address: u64) {
        context::current()?;
        driver.check_capture_mode()?;
        driver.release(address)?;
        driver.gpu.free(address).map_err(invalid_value)?;
    }

    fn cuMemHostAlloc(driver, out: *mut *mut u32, bytes: usize, flags: u32) {
        const DEVICEMAP: u32 = 2;
        require((bytes, flags) == (4, DEVICEMAP), NOT_SUPPORTED, "only a mapped word is modelled")?;
        driver.check_capture_mode()?;
        let address = driver.allocate(4)?;
        *out = Box::into_raw(Box::new(0xA5A5_A5A5));
        driver.mapped.insert(*out as usize, address);
    }

    fn cuMemHostGetDevicePointer_v2(driver, out: *mut u64, host: usize, flags: u32) {
        require(flags == 0, INVALID_VALUE, "the flags must be 0")?;
        *out = *live(driver.mapped.get(&host))?;
    }

    fn cuMemFreeHost(driver, host: *mut u32) {
        driver.check_capture_mode()?;
        let address = live(driver.mapped.remove(&(host as usize)))?;
        driver.release(address)?;
        drop(Box::from_raw(host));
    }

    fn cuMemAllocAsync(driver, out: *mut u64, bytes: u64, stream: Handle) {
        require(context::has_pools(), NOT_SUPPORTED, "the GPU must have memory pools")?;
        require(!driver.is_capturing(stream)?, NOT_SUPPORTED, "a graph's own memory is not modelled")?;
        driver.check_capture_mode()?;
        *out = driver.allocate(bytes)?;
    }

    fn cuMemFreeAsync(driver, address: u64, stream: Handle) {
        require(context::has_pools(), NOT_SUPPORTED, "the GPU must have memory pools")?;
        require(!driver.is_capturing(stream)?, NOT_SUPPORTED, "a graph's own memory is not modelled")?;
        driver.check_capture_mode()?;
        driver.release(address)?;
        driver.enqueue(stream, move |driver| driver.gpu.free(address).map_err(|error| error.to_string()))?;
    }

    fn cuMemsetD8Async(driver, address: u64, value: u8, bytes: usize, stream: Handle) {
        driver.enqueue_write(stream, address, vec![value; bytes])?;
    }

    fn cuMemcpyHtoDAsync_v2(driver, to: u64, from: *const u8, bytes: usize, stream: Handle) {
        driver.enqueue_write(stream, to, slice::from_raw_parts(from, bytes).to_vec())?;
    }

    fn cuMemcpyDtoHAsync_v2(driver, to: *mut u8, from: u64, bytes: usize, stream: Handle) {
        // A copy to pageable memory has ended when the call returns.
        driver.synchronize(stream)?;
        driver.gpu.read(from, slice::from_raw_parts_mut(to, bytes)).map_err(invalid_value)?;
    }

    fn cuMemcpyDtoDAsync_v2(driver, to: u64, from: u64, bytes: usize, stream: Handle) {
        driver.check_range(to, bytes).and(driver.check_range(from, bytes))?;
        driver.enqueue(stream, move |driver| {
            let mut staged = vec![0; bytes];
            let copied = driver.gpu.read(from, &mut staged).and_then(|()| driver.gpu.write(to, &staged));
            copied.map_err(|error| error.to_string())
        })?;
    }

    fn cuTensorMapEncodeTiled(
        driver,
        out: *mut [u8; 128],
        dtype: u32,
        rank: u32,
        address: u64,
        dims: *const u64,
        strides: *const u64,
        box_dims: *const u32,
        element_strides: *const u32,
        interleave: u32,
        swizzle: u32,
        l2_promotion: u32,
        fill: u32,
    ) {
        use DType::*;
        const TYPES: [DType; 10] = [U8, U16, U32, I32, U64, I64, F16, F32, F64, Bf16];
        context::current()?;
        require(driver.capability >= 90, NOT_SUPPORTED, "tensor maps need compute capability 9.0")?;
        require(out.addr().is_multiple_of(64), INVALID_VALUE, "the map must be aligned to 64 bytes")?;
        require((1..=5).contains(&rank), INVALID_VALUE, "the rank must be 1 to 5")?;
        let enums_valid = dtype < 10 && swizzle < 4 && l2_promotion < 4 && fill < 2;
        require(enums_valid, INVALID_VALUE, "each enum must have one of its values")?;
        let rank = rank as usize;
        let plain = interleave == 0 && slice::from_raw_parts(element_strides, rank).iter().all(|&s| s == 1);
        require(plain, NOT_SUPPORTED, "interleaving and element strides are not modelled")?;
        let map = tirx_sim::TensorMap {
            address,
            dtype: TYPES[dtype as usize],
            dims: slice::from_raw_parts(dims, rank).to_vec(),
            strides_bytes: slice::from_raw_parts(strides, rank - 1).to_vec(),
            box_dims: slice::from_raw_parts(box_dims, rank).to_vec(),
            swizzle_bytes: [0, 32, 64, 128][swizzle as usize],
            fill_nan: fill == 1,
        };
        *out = map.encode().map_err(invalid_value)?;
        // In the simulator's encoding this bit adds 2 MiB to a stride, so a kernel faults unless it is cleared.
        if has_large_tensor_bug(driver, &map) {
            (*out)[85 / 8] |= 1 << (85 % 8);
        }
    }
}
