//! Typed device memory, and views of parts of it.

use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tirx_abi::DType;

use crate::launch::Region;
use crate::pool::Block;
use crate::time::Written;
use crate::{Device, Error, Storable, storable};

/// Elements on a device. Dropping it frees them once the work that is queued has finished.
#[derive(Debug)]
pub struct Buffer<T: Storable> {
    device: Device,
    memory: Arc<Allocation>,
    address: u64,
    len: usize,
    element: PhantomData<T>,
}

/// Part of a [`Buffer`], which a kernel may read.
#[derive(Debug)]
pub struct BufferView<'a, T: Storable> {
    device: &'a Device,
    address: u64,
    len: usize,
    memory: Option<&'a Arc<Allocation>>,
    element: PhantomData<&'a [T]>,
}

/// Part of a [`Buffer`], which a kernel may read and write.
#[derive(Debug)]
pub struct BufferViewMut<'a, T: Storable> {
    device: &'a Device,
    address: u64,
    len: usize,
    memory: Option<&'a Arc<Allocation>>,
    element: PhantomData<&'a mut [T]>,
}

/// A buffer's memory, which it shares with the graphs that use it.
#[derive(Debug)]
pub(crate) struct Allocation {
    device: Device,
    address: u64,
    /// Later allocations have greater numbers.
    pub serial: u64,
    /// Its size, if it came from the device's pool of scratch memory and goes back there.
    pooled_bytes: Option<usize>,
}

static LATEST_SERIAL: AtomicU64 = AtomicU64::new(0);

/// No buffer that exists has a greater serial number.
pub(crate) fn latest_serial() -> u64 {
    LATEST_SERIAL.load(Ordering::Relaxed)
}

impl<T: Storable> Buffer<T> {
    pub(crate) fn zeros(device: &Device, len: usize) -> Result<Self, Error> {
        Self::new(device, len, |bytes| {
            let address = device.uncaptured("allocate", |backend| backend.allocate(bytes))?;
            Ok(address.map(|address| (address, None)))
        })
    }

    pub(crate) fn scratch(device: &Device, len: usize) -> Result<Self, Error> {
        Self::new(device, len, |bytes| match device.simulator() {
            // Memory that is new and no larger than asked lets the simulator see any overrun.
            Some(sim) => Ok(sim.allocate_poisoned(bytes)?.map(|address| (address, None))),
            None => {
                let block = device.launcher()?.pool.take(device.backend()?, bytes)?;
                Ok(block.map(|block| (block.address, Some(block.bytes))))
            }
        })
    }

    /// `allocate` takes a size, and returns an address with the allocation's `pooled_bytes`.
    fn new(
        device: &Device,
        len: usize,
        allocate: impl FnOnce(usize) -> Result<Option<(u64, Option<usize>)>, Error>,
    ) -> Result<Self, Error> {
        let bytes = len.checked_mul(size_of::<T>()).filter(|&bytes| bytes <= isize::MAX as usize);
        // A store of a narrow element rewrites its whole word.
        let bytes =
            bytes.map(|it| if T::SCALAR == Some(DType::U8) { it.next_multiple_of(4) } else { it });
        let allocated = bytes.map_or(Ok(None), allocate)?;
        let (address, pooled_bytes) =
            allocated.ok_or_else(|| out_of_memory::<T>(device.name(), len))?;
        let serial = LATEST_SERIAL.fetch_add(1, Ordering::Relaxed) + 1;
        let memory = Arc::new(Allocation { device: device.clone(), address, serial, pooled_bytes });
        Ok(Buffer { device: device.clone(), memory, address, len, element: PhantomData })
    }

    pub(crate) fn memory(&self) -> Option<&Arc<Allocation>> {
        Some(&self.memory)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let (Ok(backend), Ok(mut launcher)) = (self.device.backend(), self.device.launcher()) {
            match (self.pooled_bytes, &mut launcher.capture) {
                (Some(bytes), _) => launcher.pool.put(Block { address: self.address, bytes }),
                (None, Some(capture)) => capture.dropped.push(self.address),
                (None, None) => backend.free(self.address),
            }
        }
    }
}

impl<T: Storable> Clone for BufferView<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: Storable> Copy for BufferView<'_, T> {}

impl<'a, T: Storable> BufferView<'a, T> {
    pub(crate) fn memory(&self) -> Option<&'a Arc<Allocation>> {
        self.memory
    }
}

impl<'a, T: Storable> BufferViewMut<'a, T> {
    pub(crate) fn new(device: &'a Device, address: u64, len: usize) -> Self {
        BufferViewMut { device, address, len, memory: None, element: PhantomData }
    }

    pub(crate) fn memory(&self) -> Option<&'a Arc<Allocation>> {
        self.memory
    }
}

fn out_of_memory<T: Storable>(place: &str, len: usize) -> Error {
    let (len, dtype) = match T::SCALAR {
        Some(dtype) => (len, dtype),
        None => (len.saturating_mul(size_of::<T>()), DType::U8),
    };
    Error::OutOfMemory { place: place.to_owned(), len, dtype }
}

/// The address and length of a range of `len` elements at `address`.
#[track_caller]
fn part<T>(address: u64, len: usize, range: impl RangeBounds<usize>) -> (u64, usize) {
    // A slice of `()` takes no memory, and panics on a bad range in the words that Rust users know.
    let units = &[(); usize::MAX][..len];
    let part_len = units[(range.start_bound().cloned(), range.end_bound().cloned())].len();
    let start = len - units[(range.start_bound().cloned(), std::ops::Bound::Unbounded)].len();
    (address + (start * size_of::<T>()) as u64, part_len)
}

macro_rules! readable {
    ($($type:ty => $lifetime:lifetime),*) => {$(
        #[allow(clippy::extra_unused_lifetimes)]
        impl<'a, T: Storable> $type {
            /// The number of elements.
            pub fn len(&self) -> usize {
                self.len
            }

            /// Whether there are no elements.
            pub fn is_empty(&self) -> bool {
                self.len == 0
            }

            /// The device that holds the elements.
            pub fn device(&self) -> &Device {
                &self.device
            }

            /// The device address of the first element.
            pub fn device_ptr(&self) -> u64 {
                self.address
            }

            /// A view of the elements in `range`.
            ///
            /// # Panics
            /// If the range is reversed or passes the end, as indexing a slice does.
            #[track_caller]
            pub fn slice(&self, range: impl RangeBounds<usize>) -> BufferView<$lifetime, T> {
                let (address, len) = part::<T>(self.address, self.len, range);
                BufferView { device: &self.device, address, len, memory: self.memory(), element: PhantomData }
            }

            /// Waits for all queued work, and downloads the elements.
            ///
            /// It reports a check that failed in a launch by this thread, or in any launch that
            /// could write these elements.
            pub fn to_vec(&self) -> Result<Vec<T>, Error> {
                let end = self.address.saturating_add(self.len.saturating_mul(size_of::<T>()) as u64);
                let serial = self.memory().map_or(0, |memory| memory.serial);
                self.device.wait(Some(&Region { bytes: self.address..end, serial }))?;
                let values = storable::from_bytes(self.len, |bytes| match bytes {
                    [] => Ok(()),
                    _ => self.device.uncaptured("copy to the host", |backend| backend.read(self.address, bytes)),
                })?;
                values.ok_or_else(|| out_of_memory::<T>("the host", self.len))
            }
        }
    )*};
}

readable!(Buffer<T> => '_, BufferView<'a, T> => 'a, BufferViewMut<'a, T> => '_);

macro_rules! writable {
    ($($type:ty),*) => {$(
        impl<T: Storable> $type {
            /// A writable view of the elements in `range`.
            ///
            /// # Panics
            /// If the range is reversed or passes the end, as indexing a slice does.
            #[track_caller]
            pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> BufferViewMut<'_, T> {
                let (address, len) = part::<T>(self.address, self.len, range);
                self.part_mut(address, len)
            }

            /// Writable views of the first `mid` elements and of the rest.
            ///
            /// # Panics
            /// If `mid` passes the end.
            #[track_caller]
            pub fn split_at_mut(&mut self, mid: usize) -> (BufferViewMut<'_, T>, BufferViewMut<'_, T>) {
                let (address, len) = part::<T>(self.address, self.len, mid..);
                (self.part_mut(self.address, mid), self.part_mut(address, len))
            }

            fn part_mut(&self, address: u64, len: usize) -> BufferViewMut<'_, T> {
                BufferViewMut { memory: self.memory(), ..BufferViewMut::new(&self.device, address, len) }
            }

            pub(crate) fn written(&self) -> Written {
                Written { address: self.address, bytes: self.len * size_of::<T>(), memory: self.memory().cloned() }
            }

            /// Overwrites the elements with as many from the host, after the work that is queued.
            pub fn copy_from_slice(&mut self, values: &[T]) -> Result<(), Error> {
                same_length(values.len(), self.len)?;
                match &*storable::to_bytes(values) {
                    [] => Ok(()),
                    bytes => self.device.uncaptured("copy from the host", |backend| {
                        self.device.launcher()?.note_write(&self.device, self.written())?;
                        backend.write(self.address, bytes)
                    }),
                }
            }

            /// Queues a copy of as many elements from the same device over these.
            pub fn copy_from(&mut self, source: BufferView<'_, T>) -> Result<(), Error> {
                same_length(source.len, self.len)?;
                match self.len * size_of::<T>() {
                    _ if source.device != self.device() => Err(Error::CopyBetweenDevices),
                    0 => Ok(()),
                    bytes => {
                        let mut launcher = self.device.launcher()?;
                        if let Some(capture) = &mut launcher.capture {
                            capture.record(self.memory().into_iter().chain(source.memory))?;
                        }
                        launcher.note_write(&self.device, self.written())?;
                        self.device.backend()?.copy(self.address, source.address, bytes)
                    }
                }
            }
        }
    )*};
}

writable!(Buffer<T>, BufferViewMut<'_, T>);

fn same_length(from: usize, to: usize) -> Result<(), Error> {
    if from == to { Ok(()) } else { Err(Error::LengthMismatch { from, to }) }
}
