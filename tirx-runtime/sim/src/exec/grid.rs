//! A launch, checked as the driver would check it, and the geometry that its threads see.

use tirx_abi::{Chip, Feature, Target};

use super::tcgen05::LANES;
use crate::check::Spot;
use crate::global::GlobalMemory;
use crate::model;
use crate::numeric::approximate::scramble;
use crate::numeric::from_bytes;
use crate::program::{Kernel, Preset, RANK_SHIFT, RESERVED_SHARED, SHARED_BASE};
use crate::{Element, Error, Launch, Names, Options};

const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
const MAX_THREADS: u64 = 1024;
const MAX_CLUSTER_BLOCKS: u64 = 16;
/// The host memory that the registers, first frames and shared memory of resident clusters may take.
const MAX_STATE_BYTES: u64 = 4 << 30;
const REGISTERS_PER_SM: u64 = 65536;

/// Everything that the blocks of a launch have in common.
pub struct Grid<'a> {
    pub(super) kernel: &'a Kernel,
    pub(super) global: &'a GlobalMemory,
    pub(super) options: Options,
    pub(super) params: Vec<u8>,
    /// The numbers of all rows, for a register file that keeps each.
    pub(super) every_row: Vec<u32>,
    pub(super) threads_per_block: usize,
    pub(super) warps_per_block: usize,
    pub(super) blocks_per_cluster: usize,
    /// The end of a block's shared memory.
    pub(super) shared_end: u64,
    /// Its start, which is lower for a kernel that uses [`RESERVED_SHARED`].
    pub(super) shared_start: u64,
    pub(super) model: Chip,
    /// The address of a cooperative launch's workspace, or 0.
    workspace: u64,
    is_explicit_cluster: bool,
    target: Target,
    pub names: &'a Names,
    grid: [u32; 3],
    block: [u32; 3],
    cluster: [u32; 3],
}

fn volume(extents: [u32; 3]) -> u64 {
    extents.into_iter().map(u64::from).fold(1, u64::saturating_mul)
}

/// The x, y and z of the item at `index`, where x varies fastest.
fn position(index: u64, extents: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = extents.map(u64::from);
    [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u32)
}

/// The shape of a cluster, if the launch's shapes suit the kernel and the GPU.
fn check_shapes(kernel: &Kernel, launch: &Launch, target: Target) -> Result<[u32; 3], String> {
    let Launch { grid, block, .. } = *launch;
    let within =
        |extents: [u32; 3], limits: [u32; 3]| (0..3).all(|i| (1..=limits[i]).contains(&extents[i]));
    let required_cluster = kernel.directive("reqnctapercluster");
    let cluster = launch.cluster.or(required_cluster).unwrap_or([1; 3]);
    let most_blocks = match kernel.directive("maxclusterrank") {
        _ if !target.has(Feature::Clusters) => 1,
        limit => limit.map_or(MAX_CLUSTER_BLOCKS, volume).min(MAX_CLUSTER_BLOCKS),
    };
    Err(if !within(grid, MAX_GRID) {
        format!("the grid {grid:?} must be between [1, 1, 1] and {MAX_GRID:?}")
    } else if !within(block, MAX_BLOCK) || volume(block) > MAX_THREADS {
        format!("the block {block:?} must have 1 to {MAX_THREADS} threads, within {MAX_BLOCK:?}")
    } else if let Some(required) = kernel.directive("reqntid").filter(|&r| r != block) {
        format!("the block is {block:?}, but the kernel's .reqntid is {required:?}")
    } else if let Some(most) = kernel.directive("maxntid").filter(|&m| volume(m) < volume(block)) {
        format!("the block {block:?} has more threads than the kernel's .maxntid {most:?}")
    } else if let Some(required) = required_cluster.filter(|&r| r != cluster) {
        format!("the cluster is {cluster:?}, but the kernel's .reqnctapercluster is {required:?}")
    } else if kernel.directive("explicitcluster").is_some()
        && launch.cluster.or(required_cluster).is_none()
    {
        "the kernel is .explicitcluster, so the launch must give a cluster".into()
    } else if !(1..=most_blocks).contains(&volume(cluster)) {
        format!(
            "the cluster is {cluster:?}, but here on {target} it can have 1 to {most_blocks} blocks"
        )
    } else if (0..3).any(|axis| grid[axis] % cluster[axis] != 0) {
        format!("the grid {grid:?} is not a multiple of the cluster {cluster:?}")
    } else {
        return Ok(cluster);
    })
}

fn pack_params(kernel: &Kernel, params: &[&[u8]]) -> Result<Vec<u8>, String> {
    let (expected, given) = (kernel.params.len(), params.len());
    if expected != given {
        return Err(format!("the kernel has {expected} parameters, but {given} were given"));
    }
    let mut packed = Vec::new();
    for ((name, offset, bytes), value) in kernel.params.iter().zip(params) {
        if value.len() != *bytes {
            return Err(format!(
                "the parameter `{name}` has {bytes} bytes, but {} were given",
                value.len()
            ));
        }
        packed.resize(*offset, 0);
        packed.extend_from_slice(value);
    }
    Ok(packed)
}

impl<'a> Grid<'a> {
    pub fn new(
        kernel: &'a Kernel,
        global: &'a GlobalMemory,
        target: Target,
        launch: &Launch,
        options: Options,
        names: &'a Names,
    ) -> Result<Self, Error> {
        let cluster = check_shapes(kernel, launch, target).map_err(Error::InvalidLaunch)?;
        let shared_end = match launch.shared_bytes {
            0 => SHARED_BASE + kernel.static_shared_bytes,
            bytes => kernel.dynamic_shared_start() + u64::from(bytes),
        };
        let (shared, most) = (shared_end - SHARED_BASE, target.max_shared_bytes());
        if shared > most.into() {
            let message =
                format!("a block needs {shared} bytes of shared memory, but {target} has {most}");
            return Err(Error::InvalidLaunch(message));
        }
        let threads_per_block = volume(launch.block) as usize;
        let grid = Self {
            kernel,
            global,
            options,
            params: pack_params(kernel, launch.params).map_err(Error::InvalidLaunch)?,
            every_row: (0..kernel.widths.len() as u32).collect(),
            threads_per_block,
            warps_per_block: threads_per_block.div_ceil(32),
            blocks_per_cluster: volume(cluster) as usize,
            shared_end,
            shared_start: match kernel.presets.iter().any(|it| it.1 == Preset::ReservedShared) {
                true => RESERVED_SHARED.start,
                false => SHARED_BASE,
            },
            workspace: 0,
            is_explicit_cluster: launch.cluster.or(kernel.directive("reqnctapercluster")).is_some(),
            model: model::chip(target),
            target,
            names,
            grid: launch.grid,
            block: launch.block,
            cluster,
        };
        grid.check_state(1).map(|()| grid)
    }

    pub fn with_workspace(self, address: Option<u64>) -> Self {
        Self { workspace: address.unwrap_or(0), ..self }
    }

    /// Fails if keeping this many clusters at once takes too much of the host's memory.
    pub(super) fn check_state(&self, clusters: usize) -> Result<(), Error> {
        let thread = 8 * self.kernel.widths.len() as u64 + 2 * self.kernel.entry.frame_bytes;
        let block = 32 * self.warps_per_block as u64 * thread + 4 * self.shared_end;
        match (clusters * self.blocks_per_cluster) as u64 * block {
            bytes if bytes > MAX_STATE_BYTES => Err(Error::OutOfMemory { bytes }),
            _ => Ok(()),
        }
    }

    /// The static and dynamic shared memory of a block.
    pub(super) fn shared_bytes(&self) -> u64 {
        self.shared_end - SHARED_BASE
    }

    /// What to call the byte at `spot`, and its element if that has just one name.
    pub(super) fn describe(&self, spot: Spot) -> (String, Option<Element>) {
        let (mut elements, plain): (Vec<Element>, _) = match spot {
            Spot::Local => (Vec::new(), "local memory".into()),
            Spot::Tensor(_, word) => (
                Vec::new(),
                format!("lane {}, column {} of tensor memory", word % LANES, word / LANES),
            ),
            Spot::Shared(_, address) => {
                let address = address as u64;
                let mut variables = self.kernel.shared_variables.iter();
                let variable =
                    variables.find(|v| v.addresses.contains(&address)).map(|v| Element {
                        tensor: v.name.clone(),
                        index: vec![((address - v.addresses.start) / v.element_bytes) as i64],
                    });
                let dynamic = address.checked_sub(self.kernel.dynamic_shared_start());
                let tensors =
                    dynamic.into_iter().flat_map(|offset| self.names.shared(offset as u32));
                let elements = variable.into_iter().chain(tensors).collect();
                (
                    elements,
                    format!("offset {} of shared memory", address as i64 - SHARED_BASE as i64),
                )
            }
            Spot::Global(address) => match self.global.nearest(address) {
                None => (Vec::new(), format!("{address:#x}, which is in no buffer")),
                Some(near) => {
                    let addresses = near.base..near.base + near.bytes.max(1);
                    let param = self.kernel.params.iter().find(|&&(_, offset, bytes)| {
                        bytes >= 8 && addresses.contains(&from_bytes(&self.params[offset..][..8]))
                    });
                    let buffer =
                        param.map_or(format!("at {:#x}", near.base), |p| format!("of `{}`", p.0));
                    let offset = address.wrapping_sub(near.base) as i64;
                    (
                        self.names.global(address, addresses).into_iter().collect(),
                        format!("offset {offset} of the buffer {buffer}"),
                    )
                }
            },
        };
        let names: Vec<_> = elements.iter().map(|element| format!("`{element}`")).collect();
        let text = if names.is_empty() { plain } else { names.join(", or in the same memory ") };
        (text, elements.pop().filter(|_| elements.is_empty()))
    }

    fn clusters(&self) -> [u32; 3] {
        [0, 1, 2].map(|axis| self.grid[axis] / self.cluster[axis])
    }

    pub(super) fn cluster_count(&self) -> u64 {
        volume(self.clusters())
    }

    /// The most blocks that an SM could hold at once, going by threads and shared memory.
    pub(super) fn blocks_per_sm(&self) -> u64 {
        let limits = self.target.limits();
        let by_shared = (u64::from(self.target.max_shared_bytes()) + SHARED_BASE) / self.shared_end;
        let by_warps = u64::from(limits.warps_per_sm) / self.warps_per_block as u64;
        by_shared.min(by_warps).min(limits.blocks_per_sm.into())
    }

    /// The most clusters that the GPU could hold at once.
    pub(super) fn resident_clusters(&self) -> usize {
        (self.blocks_per_sm() * self.model.sms) as usize / self.blocks_per_cluster
    }

    /// The registers that each thread starts with, if the kernel's directives fix the number.
    /// Otherwise ptxas ignores `setmaxnreg`.
    pub(super) fn registers_per_thread(&self) -> Option<u64> {
        let directive = |name| self.kernel.directive(name).map(volume);
        let by_threads = directive("reqntid").or(directive("maxntid")).map(|threads| {
            let threads = threads.clamp(1, MAX_THREADS).next_multiple_of(128);
            let blocks = directive("minnctapersm").unwrap_or(1).max(1);
            (REGISTERS_PER_SM / threads / blocks / 8 * 8).min(256)
        });
        let stated = directive("maxnreg").map(|most| most.min(256).next_multiple_of(8));
        by_threads.into_iter().chain(stated).min()
    }

    /// The index in the grid of a block of a cluster.
    pub(super) fn block_index(&self, cluster: u64, rank: usize) -> [u32; 3] {
        let (outer, inner) =
            (position(cluster, self.clusters()), position(rank as u64, self.cluster));
        [0, 1, 2].map(|axis| outer[axis] * self.cluster[axis] + inner[axis])
    }

    /// The index in its block of a lane of a cluster's warp.
    pub(super) fn thread_index(&self, warp: usize, lane: usize) -> [u32; 3] {
        position((warp % self.warps_per_block * 32 + lane) as u64, self.block)
    }

    pub(super) fn preset(&self, preset: Preset, cluster: u64, warp: usize) -> [u64; 32] {
        let rank = (warp / self.warps_per_block) as u64;
        let uniform = match preset {
            Preset::Thread(axis) => {
                return std::array::from_fn(|lane| self.thread_index(warp, lane)[axis].into());
            }
            Preset::Lane => return std::array::from_fn(|lane| lane as u64),
            Preset::LaneMask([below, at, above]) => {
                let masks = |own: u64| [(below, own - 1), (at, own), (above, !(2 * own - 1))];
                return std::array::from_fn(|lane| {
                    masks(1 << lane).iter().filter(|m| m.0).map(|m| m.1).sum()
                });
            }
            Preset::Constant(value) => value,
            Preset::ApproximationSeed => self.options.perturb.map_or(0, |seed| scramble(seed) | 1),
            Preset::Shared(offset) => rank << RANK_SHIFT | offset,
            Preset::DynamicShared => rank << RANK_SHIFT | self.kernel.dynamic_shared_start(),
            Preset::DynamicSharedBytes => {
                self.shared_end.saturating_sub(self.kernel.dynamic_shared_start())
            }
            Preset::TotalSharedBytes => self.shared_bytes(),
            Preset::BlockSize(axis) => self.block[axis].into(),
            Preset::Block(axis) => self.block_index(cluster, rank as usize)[axis].into(),
            Preset::GridSize(axis) => self.grid[axis].into(),
            Preset::Cluster(axis) => position(cluster, self.clusters())[axis].into(),
            Preset::ClusterCount(axis) => self.clusters()[axis].into(),
            Preset::BlockInCluster(axis) => position(rank, self.cluster)[axis].into(),
            Preset::ClusterSize(axis) => self.cluster[axis].into(),
            Preset::BlockRank => rank,
            Preset::BlocksInCluster => self.blocks_per_cluster as u64,
            Preset::Warp => (warp % self.warps_per_block) as u64,
            Preset::SmId => (cluster * self.blocks_per_cluster as u64 + rank) % self.model.sms,
            Preset::SmCount => self.model.sms,
            Preset::GridWorkspace(shift) => self.workspace >> shift & u64::from(u32::MAX),
            Preset::ReservedShared => rank << RANK_SHIFT | RESERVED_SHARED.start,
            Preset::IsExplicitCluster => self.is_explicit_cluster.into(),
        };
        [uniform; 32]
    }
}
