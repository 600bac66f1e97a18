//! How long each register holds a value, as one interval of the basic blocks in their order.

use tirx_sim::trace::{Code, Kind};

use super::Block;

pub struct Liveness {
    /// By register: the last block that needs its value. A register that a loop carries around is
    /// needed beyond that loop's last block.
    pub needed_until: Vec<usize>,
    /// By register: the first block that it is live in on entry.
    pub live_from: Vec<usize>,
    /// By block: the 32-bit registers that are live on entry.
    pub on_entry: Vec<u32>,
    /// By block.
    pub is_in_loop: Vec<bool>,
}

/// The 32-bit registers that a value of this width takes. Predicates have a file of their own.
pub fn words(bits: u32) -> u32 {
    if bits == 1 { 0 } else { bits.div_ceil(32) }
}

impl Liveness {
    pub fn of(code: &Code, blocks: &[Block], widths: &[u32]) -> Liveness {
        // For each block, the last block of the loop that starts there.
        let mut loop_ends = vec![None; blocks.len()];
        for (at, block) in blocks.iter().enumerate() {
            if let Kind::Branch(targets) = &code.instructions[block.instructions.end - 1].kind {
                let headers = targets.iter().map(|&it| super::block_at(blocks, it as usize));
                headers
                    .filter(|&header| header <= at)
                    .for_each(|header| loop_ends[header] = Some(at));
            }
        }
        let (mut live_from, mut needed_until) =
            (vec![usize::MAX; widths.len()], vec![0; widths.len()]);
        // The first and last block of each loop around the current one, outermost first.
        let (mut loops, mut is_in_loop) = (Vec::<(usize, usize)>::new(), Vec::new());
        for (at, block) in blocks.iter().enumerate() {
            loops.retain(|&(_, end)| end >= at);
            loops.extend(loop_ends[at].map(|end| (at, end)));
            is_in_loop.push(!loops.is_empty());
            for op in &block.ops {
                for reg in op.reads.iter().map(|&reg| reg as usize) {
                    live_from[reg] = live_from[reg].min(at + 1);
                    let carrying = loops.iter().find(|&&(header, _)| header >= live_from[reg]);
                    needed_until[reg] = needed_until[reg].max(carrying.map_or(at, |it| it.1 + 1));
                }
                op.writes
                    .iter()
                    .for_each(|&reg| live_from[reg as usize] = live_from[reg as usize].min(at + 1));
            }
        }
        let mut changes = vec![0i64; blocks.len() + 2];
        for ((&from, &until), &bits) in live_from.iter().zip(&needed_until).zip(widths) {
            if from <= until {
                changes[from] += i64::from(words(bits));
                changes[until + 1] -= i64::from(words(bits));
            }
        }
        let on_entry = changes.iter().scan(0, |live, change| {
            *live += change;
            Some(*live as u32)
        });
        Liveness { on_entry: on_entry.collect(), needed_until, live_from, is_in_loop }
    }
}
