//! A word of host memory that kernels can write, and that the host reads with no wait.

use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicU32;

use cudarc::driver::{result, sys};

use super::cuda::Cuda;
use super::cuda_graph::aside;
use super::driver::During;
use crate::Error;

pub(crate) struct MappedWord {
    cuda: Cuda,
    host: NonNull<u32>,
    /// Where kernels find it.
    pub address: u64,
}

// SAFETY: the word is only used as an atomic, and the driver frees it from any thread.
unsafe impl Send for MappedWord {}

impl MappedWord {
    pub fn new(cuda: &Cuda, value: u32) -> Result<MappedWord, Error> {
        cuda.bind()?;
        let mut host = null_mut();
        let flags = sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: this writes one pointer.
        let allocate = || unsafe { sys::cuMemHostAlloc(&mut host, 4, flags) }.result();
        aside(allocate).during("cuMemHostAlloc")?;
        let host = NonNull::new(host.cast()).expect("the driver has allocated it");
        let mut word = MappedWord { cuda: cuda.clone(), host, address: 0 };
        // SAFETY: the word is allocated, mapped and aligned to a page, and no kernel knows it yet.
        let mapped = unsafe {
            host.write(value);
            sys::cuMemHostGetDevicePointer_v2(&mut word.address, host.as_ptr().cast(), 0)
        };
        mapped.result().during("cuMemHostGetDevicePointer").map(|()| word)
    }

    pub fn get(&self) -> &AtomicU32 {
        // SAFETY: it is allocated until this is dropped, and has no access but atomic ones.
        unsafe { AtomicU32::from_ptr(self.host.as_ptr()) }
    }
}

impl Drop for MappedWord {
    fn drop(&mut self) {
        self.cuda.clean_up(|| {
            self.cuda.drain()?;
            // SAFETY: no kernel that knows the word is queued any more.
            aside(|| unsafe { result::free_host(self.host.as_ptr().cast()) })
        });
    }
}
