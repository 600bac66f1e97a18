//! Records launches once, to replay them with one call.

use std::sync::Arc;
use std::thread::{self, ThreadId};

use crate::backend::{Backend, Replay};
use crate::buffer::Allocation;
use crate::launch::{Table, Workspaces};
use crate::time::Written;
use crate::{Device, Error};

/// Launches and copies that [`Device::capture`] recorded: a CUDA graph, or its like on the simulator.
///
/// It keeps the memory of the buffers that they use, even once those are dropped. If it has workspaces,
/// lists or checks, dropping it waits for the device and frees their memory.
pub struct Graph {
    replay: Box<dyn Replay>,
    device: Device,
    _buffers: Vec<Arc<Allocation>>,
    written: Vec<Written>,
    fault_tables: Arc<[Table]>,
    /// The addresses of its workspaces and tables.
    own_memory: Vec<u64>,
}

impl Graph {
    /// Queues all that was recorded, with the same scalars and the buffers' present contents.
    pub fn launch(&self) -> Result<(), Error> {
        // The lock also keeps two threads from using the driver's graph at once, which it forbids.
        let mut launcher = self.device.launcher()?;
        launcher.reject_in_capture("launch a graph")?;
        launcher.snapshots.preserve(&self.device, self.written.iter().cloned())?;
        launcher.faults.log_replay(self.device.backend()?, &self.fault_tables)?;
        self.replay.launch()
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if let (Ok(backend), Ok(mut launcher)) = (self.device.backend(), self.device.launcher()) {
            launcher.free_graph_memory(backend, &self.own_memory);
        }
    }
}

impl std::fmt::Debug for Graph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Graph").field(&self.device).finish()
    }
}

/// A capture that is under way.
pub(crate) struct Capture {
    thread: ThreadId,
    used: Vec<Arc<Allocation>>,
    /// The addresses of buffers that were dropped meanwhile. Freeing one now would be recorded.
    pub dropped: Vec<u64>,
    pub written: Vec<Written>,
    pub workspaces: Workspaces,
    pub fault_tables: Vec<Table>,
    /// The tables that describe lists of slices, with their addresses. A write would be recorded,
    /// so they are written once the capture has ended.
    lists: Vec<(u64, Vec<u8>)>,
}

impl Capture {
    /// The address at which the graph keeps the `table` of a list, if there is memory for it.
    pub fn keep_list(
        &mut self,
        backend: &dyn Backend,
        table: Vec<u8>,
    ) -> Result<Option<u64>, Error> {
        let Some(address) = backend.allocate_lasting(table.len())? else { return Ok(None) };
        self.lists.push((address, table));
        backend.make_scratch(address).map(|()| Some(address))
    }

    /// Notes the memory of work that is about to be recorded.
    pub fn record<'a>(
        &mut self,
        memory: impl IntoIterator<Item = &'a Arc<Allocation>>,
    ) -> Result<(), Error> {
        if thread::current().id() != self.thread {
            return Err(Error::InCapture { action: "queue work from another thread" });
        }
        self.used.extend(memory.into_iter().cloned());
        Ok(())
    }
}

/// Ends a capture whose closure fails or panics.
struct Abandon<'a>(&'a Device);

impl Drop for Abandon<'_> {
    fn drop(&mut self) {
        drop(self.0.end_capture());
    }
}

impl Device {
    /// Records the launches and `copy_from`s that `work` makes on this device, and runs none of them.
    ///
    /// Meanwhile the device rejects allocations other than [`scratch`](Self::scratch), waits, copies
    /// to or from the host, and work from other threads.
    pub fn capture(&self, work: impl FnOnce() -> Result<(), Error>) -> Result<Graph, Error> {
        let gate = self.exclude_uncaptured();
        let mut launcher = self.launcher()?;
        launcher.reject_in_capture("start another capture")?;
        self.backend()?.begin_capture()?;
        launcher.capture = Some(Capture {
            thread: thread::current().id(),
            used: Vec::new(),
            dropped: Vec::new(),
            written: Vec::new(),
            workspaces: Workspaces::default(),
            fault_tables: Vec::new(),
            lists: Vec::new(),
        });
        drop((launcher, gate));

        let abandon = Abandon(self);
        work()?;
        std::mem::forget(abandon);
        self.end_capture()
    }

    fn end_capture(&self) -> Result<Graph, Error> {
        let (backend, mut launcher) = (self.backend()?, self.launcher()?);
        let replay = backend.end_capture();
        let Capture { mut used, dropped, written, workspaces, fault_tables, lists, .. } =
            launcher.capture.take().expect("`capture` has begun one");
        dropped.into_iter().for_each(|address| backend.free(address));
        let replay = replay.and_then(|replay| {
            lists.iter().try_for_each(|(address, table)| backend.write(*address, table))?;
            fault_tables.iter().try_for_each(|table| table.reset(backend)).map(|()| replay)
        });
        let tables = fault_tables.iter().map(|table| table.address);
        let tables = tables.chain(lists.iter().map(|list| list.0));
        let own_memory: Vec<u64> = workspaces.allocations().chain(tables).collect();
        // This also frees the memory of graphs that were dropped during the capture.
        launcher.free_graph_memory(backend, if replay.is_ok() { &[] } else { &own_memory });
        // Dropping an allocation takes the lock.
        drop(launcher);
        used.sort_by_key(Arc::as_ptr);
        used.dedup_by_key(|memory| Arc::as_ptr(memory));
        Ok(Graph {
            replay: replay?,
            device: self.clone(),
            _buffers: used,
            written,
            fault_tables: fault_tables.into(),
            own_memory,
        })
    }
}
