//! Multi-head latent attention (MLA) over a paged cache.

use tirx_runtime::{Error, prelude::*};

use super::latent_kernel::decode_latent_kernel::{Config, launch_with};
use super::latent_kernel::{KEYS, LATENT, ROTARY};
use super::plan::{PageTable, Plan, Tiling, outer, require_positive};
use crate::call::Call;
use crate::{Half, Tensor, TensorMut};

/// Multi-head latent attention, as DeepSeek's models decode it, with the projections absorbed.
///
/// All heads share one key for each token: 512 latent numbers, which are also its value, and then
/// 64 rotary ones. `q` is `[rows, heads, 576]`, `cache` is `[pages, page_size, 576]` with any page
/// size, and `out` is `[rows, heads, 512]`. The last dimension of each is contiguous, and aligned
/// to 16 bytes. `scale` is the positive factor of the scores.
pub fn latent_attention<T: Half>(
    dev: &Device,
    q: Tensor<T, 3>,
    cache: Tensor<T, 3>,
    table: PageTable,
    mut out: TensorMut<T, 3>,
    scale: f32,
) -> Result<(), Error> {
    let call = Call("latent_attention");
    let ([rows, heads, _], [pages, page_size, _]) = (q.shape(), cache.shape());
    call.require_shape("q", q.shape(), [rows, heads, LATENT + ROTARY])?;
    call.require_shape("cache", cache.shape(), [pages, page_size, LATENT + ROTARY])?;
    call.require_shape("out", out.shape(), [rows, heads, LATENT])?;
    table.check(call, rows, page_size)?;
    call.require_aligned(dev, "q", q)?;
    call.require_aligned(dev, "cache", cache)?;
    call.require_aligned(dev, "out", out.as_tensor())?;
    require_positive(call, "scale", scale)?;
    if out.is_empty() {
        return Ok(());
    }
    let (config, blocks_per_sm) = match dev.runs(Target::Sm90a) && heads > 16 {
        true => (Config { heads: 64, stages: 4 }, 1),
        false => {
            (Config { heads: 16, stages: 2 }, (dev.max_shared_bytes() as usize / (96 << 10)).max(1))
        }
    };
    let tiling = Tiling { keys: KEYS, blocks: heads.div_ceil(config.heads), blocks_per_sm };
    let mut plan = Plan::new(dev, table, [pages, page_size], out.shape(), None, tiling)?;
    launch_with(
        dev,
        config,
        plan.schedule,
        plan.paging,
        heads,
        outer(q.strides()),
        outer(cache.strides()),
        outer(out.strides()),
        scale,
        table.lengths,
        table.pages,
        q,
        cache,
        &mut plan.parts,
        &mut plan.lse,
        out.reborrow(),
    )?;
    plan.combine(dev, table, out)
}
