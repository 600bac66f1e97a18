//! What the model says about one launch, and how that is printed.

use std::cmp::Ordering;
use std::fmt;

use tirx_sim::Site;

use crate::machine::Pipe;
use crate::occupancy::Occupancy;
use crate::timeline::Timeline;

/// A resource that is at least this busy bounds a kernel.
const SATURATED: f64 = 0.7;
/// Shares that differ by less are about the same.
const NEARLY: f64 = 0.05;
/// Smaller shares are not printed.
const NEGLIGIBLE: f64 = 0.01;
const PRINTED_LINES: usize = 10;

macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($(#[$own:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[non_exhaustive]
        pub enum $name { $(#[doc = $text] $(#[$own])* $variant,)* }

        impl $name {
            /// Every one.
            pub const ALL: [$name; [$($text),*].len()] = [$($name::$variant),*];

            /// What a report calls it.
            pub fn name(self) -> &'static str {
                match self { $($name::$variant => $text,)* }
            }
        }
    };
}

named! {
    /// A part of the GPU that serves one request at a time.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    Resource {
        Issue = "issue slots",
        Tensor = "tensor cores",
        Fma = "FMA pipe",
        Alu = "ALU pipe",
        Special = "special-function pipe",
        Double = "f64 pipe",
        LoadStore = "load/store unit",
        SharedMemory = "shared-memory banks",
        Port = "SM's port to L2",
        L2 = "L2 cache",
        Atomics = "atomics in L2",
        Dram = "DRAM",
    }
}

named! {
    /// What a warp spends a cycle on.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
    Stall {
        Issuing = "issuing",
        NotSelected = "another warp's issue",
        #[default]
        Dependency = "an arithmetic result",
        SharedLoad = "shared memory",
        GlobalLoad = "a global load",
        ArithmeticPipe = "an arithmetic pipe",
        TensorPipe = "the tensor core",
        MemoryQueue = "the memory queue",
        Barrier = "a barrier",
        Mbarrier = "an mbarrier",
        AsyncCopy = "an asynchronous copy",
        Wgmma = "a wgmma",
        Fence = "a fence",
        Branch = "a branch",
    }
}

impl Stall {
    pub(crate) fn of_pipe(pipe: Pipe) -> Stall {
        match pipe {
            Pipe::Tensor => Stall::TensorPipe,
            Pipe::LoadStore | Pipe::Global => Stall::MemoryQueue,
            _ => Stall::ArithmeticPipe,
        }
    }
}

/// What sets the time of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bound {
    /// Starting it takes longer than its work.
    Launch,
    /// Its blocks wait for each other in turn.
    Chain,
    /// This is busy nearly all the time.
    Throughput(Resource),
    /// Nothing is that busy, and the warps wait longest for this.
    Latency(Stall),
}

/// The time that warps spend at one line.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Line {
    /// The source line, or the PTX line where there is none.
    pub name: String,
    /// Its share of all warps' time.
    pub share: f64,
    /// What takes most of that.
    pub cause: Stall,
}

/// The model's estimate for one launch. It displays as a report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Estimate {
    /// The kernel's entry.
    pub kernel: String,
    /// The whole time, with the `overhead`.
    pub seconds: f64,
    /// The seconds that the GPU takes to start the kernel.
    pub overhead: f64,
    /// The clock that the power limit allows it, in hertz.
    pub clock: f64,
    /// The blocks of the grid.
    pub blocks: u64,
    /// Those that fit on an SM.
    pub occupancy: Occupancy,
    /// The values that the model expects a loop to keep in local memory.
    pub spilled: u32,
    /// The blocks, over the number that the GPU holds at once.
    pub waves: f64,
    /// The SMs that get a block, and those of the GPU.
    pub sms: [u64; 2],
    /// The share of the time for which each resource is busy, the busiest first. For a part of an
    /// SM, it is that of the SM that finishes last.
    pub utilisation: Vec<(Resource, f64)>,
    /// The bytes that DRAM moves.
    pub dram_bytes: f64,
    /// The share of all warps' time that goes to each cause, the largest first.
    pub stalls: Vec<(Stall, f64)>,
    /// The same for each line.
    pub lines: Vec<Line>,
    pub(crate) is_chain: bool,
    pub(crate) timeline: Timeline,
}

pub fn line_name(site: &Site) -> String {
    match &site.source {
        Some((file, line)) => format!("{file}:{line}"),
        None => format!("PTX line {}", site.ptx_line),
    }
}

/// Orders shares with the largest first.
pub fn descending<T>(a: &(T, f64), b: &(T, f64)) -> Ordering {
    b.1.total_cmp(&a.1)
}

impl Estimate {
    /// What sets its time.
    pub fn bound(&self) -> Bound {
        let is_wait = |stall: &Stall| !matches!(stall, Stall::Issuing | Stall::NotSelected);
        // Where the tensor cores are as busy as what feeds them, no other change would gain much.
        let lead = |&&(resource, share): &&(Resource, f64)| {
            share + if resource == Resource::Tensor { NEARLY } else { 0.0 }
        };
        match self.utilisation.iter().max_by(|a, b| lead(a).total_cmp(&lead(b))) {
            _ if 2.0 * self.overhead > self.seconds => Bound::Launch,
            _ if self.is_chain => Bound::Chain,
            Some(&(resource, share)) if share >= SATURATED => Bound::Throughput(resource),
            _ => {
                Bound::Latency(self.stalls.iter().map(|it| it.0).find(is_wait).unwrap_or_default())
            }
        }
    }

    /// The share of the time for which a resource is busy.
    pub fn utilisation_of(&self, resource: Resource) -> f64 {
        self.utilisation.iter().find(|it| it.0 == resource).map_or(0.0, |it| it.1)
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Bound::Launch => f.write_str("the latency of the launch"),
            Bound::Chain => f.write_str("blocks that wait for each other in turn"),
            Bound::Throughput(resource) => write!(f, "the throughput of the {}", resource.name()),
            Bound::Latency(stall) => write!(f, "latency: warps wait longest for {}", stall.name()),
        }
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn shares<T: Copy>(
    f: &mut fmt::Formatter<'_>,
    title: &str,
    all: &[(T, f64)],
    name: fn(T) -> &'static str,
) -> fmt::Result {
    write!(f, "\n  {title}")?;
    let mut shown = all.iter().filter(|it| it.1 >= NEGLIGIBLE);
    shown.try_for_each(|&(what, share)| write!(f, "\n    {:>3.0}%  {}", 100.0 * share, name(what)))
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Estimate { kernel, blocks, occupancy, waves, sms: [used, all], .. } = self;
        let [whole, overhead] = [self.seconds, self.overhead].map(|seconds| seconds * 1e6);
        writeln!(
            f,
            "`{kernel}`: an estimated {whole:.1} us, of which {overhead:.1} are the launch"
        )?;
        writeln!(f, "  bound by   {}", self.bound())?;
        writeln!(
            f,
            "  grid       {} on {used} of {all} SMs, in {:.2} waves",
            counted(*blocks, "block"),
            (waves * 100.0).ceil() / 100.0
        )?;
        let Occupancy { blocks, warps, limit, registers, shared_bytes } = occupancy;
        writeln!(
            f,
            "  occupancy  {} and {} an SM, limited by {}",
            counted((*blocks).into(), "block"),
            counted((*warps).into(), "warp"),
            limit.name()
        )?;
        write!(
            f,
            "  resources  {shared_bytes} bytes of shared memory a block, about {registers} registers a thread"
        )?;
        if self.spilled > 0 {
            write!(f, ", and about {} spilled in a loop", self.spilled)?;
        }
        write!(
            f,
            "\n  DRAM       {:.1} MB\n  clock      {:.0} MHz",
            self.dram_bytes / 1e6,
            self.clock / 1e6
        )?;
        shares(f, "busy", &self.utilisation, Resource::name)?;
        shares(f, "the warps' time, by what they wait for", &self.stalls, Stall::name)?;
        write!(f, "\n  the warps' time, by line")?;
        let mut lines = self.lines.iter().take(PRINTED_LINES).filter(|it| it.share >= NEGLIGIBLE);
        lines.try_for_each(|it| {
            write!(f, "\n    {:>3.0}%  {}: {}", 100.0 * it.share, it.name, it.cause.name())
        })
    }
}
