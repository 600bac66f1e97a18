//! The memory of a GPU's scratch buffers.
//!
//! Work on a device runs in order, so a block can be handed out again as soon as its buffer is
//! dropped. None is freed before the device is, because a graph that another library has captured
//! may still use it.

use crate::Error;
use crate::backend::Backend;

const MIN_BLOCK_BYTES: usize = 4096;

/// Memory from [`Backend::allocate_lasting`].
pub(crate) struct Block {
    pub address: u64,
    pub bytes: usize,
}

/// The blocks that no buffer holds.
#[derive(Default)]
pub(crate) struct Pool(Vec<Block>);

impl Pool {
    /// The smallest block of at least `bytes`, or `None` if the device has too little memory.
    ///
    /// Sizes are powers of two, so requests that keep growing leave at most as much behind as the
    /// largest takes.
    pub fn take(&mut self, backend: &dyn Backend, bytes: usize) -> Result<Option<Block>, Error> {
        let large_enough = self.0.iter().enumerate().filter(|(_, block)| block.bytes >= bytes);
        if let Some((at, _)) = large_enough.min_by_key(|(_, block)| block.bytes) {
            return Ok(Some(self.0.swap_remove(at)));
        }
        let bytes = bytes.next_power_of_two().max(MIN_BLOCK_BYTES);
        Ok(backend.allocate_lasting(bytes)?.map(|address| Block { address, bytes }))
    }

    pub fn put(&mut self, block: Block) {
        self.0.push(block);
    }

    /// All that its owner must free with `free_lasting`.
    pub fn allocations(&self) -> impl Iterator<Item = u64> {
        self.0.iter().map(|block| block.address)
    }
}
