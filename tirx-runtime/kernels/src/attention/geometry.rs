//! What the kernels know of a call: where its sequences lie, and which keys each query sees.

use tirx_runtime::prelude::*;

#[device]
pub mod problem {
    /// A tensor as matrices of `rows` by the head size. TMA can stop at the end of a sequence only
    /// in three dimensions, so the batch is folded into the matrices or into the rows.
    #[derive(Clone, Copy, Default)]
    pub struct Operand {
        pub matrices: usize,
        pub rows: usize,
        pub matrix_stride: usize,
        pub row_stride: usize,
        /// The matrices from one entry of the batch to the next.
        pub batch_matrices: u32,
        /// The rows from one entry of the batch to the next.
        pub batch_rows: u32,
    }

    /// The tokens of a sequence, within its entry of the batch.
    #[derive(Clone, Copy)]
    #[repr(C)]
    pub struct Span {
        pub entry: u32,
        pub start: u32,
        pub len: u32,
    }

    impl Operand {
        pub fn view<T: Float>(self, data: &[T], head_size: usize) -> Global<T, 3> {
            let strides = [self.matrix_stride, self.row_stride, 1];
            global_view(data, [self.matrices, self.rows, head_size], strides = strides)
        }

        pub fn view_mut<T: Float>(self, data: &mut [T], head_size: usize) -> Global<T, 3> {
            let strides = [self.matrix_stride, self.row_stride, 1];
            global_view(data, [self.matrices, self.rows, head_size], strides = strides)
        }

        /// The offsets of a head's `token` in the whole view.
        pub fn at(self, span: Span, head: u32, token: u32) -> [usize; 3] {
            let row = span.entry * self.batch_rows + span.start + token;
            [(span.entry * self.batch_matrices + head) as usize, row as usize, 0]
        }

        /// One sequence of the whole view. Its neighbours load as zeros, and are not stored.
        pub fn sequence<T: Float>(self, view: Global<T, 3>, span: Span) -> Sequence<T> {
            let [first_head, start, _] = self.at(span, 0, 0);
            Sequence { view: view.slice((.., start..start + span.len as usize, ..)), first_head }
        }
    }

    /// The tokens of one sequence, in all heads.
    pub struct Sequence<T: Float> {
        view: Global<T, 3>,
        first_head: usize,
    }

    impl<T: Float> Sequence<T> {
        pub fn load<const M: usize, const D: usize>(&self, head: u32, token: u32) -> Tile<T, M, D> {
            load_global(self.view, [self.first_head + head as usize, token as usize, 0], [M, D])
        }

        pub fn store<const M: usize, const D: usize>(
            &self,
            head: u32,
            token: u32,
            tile: Tile<T, M, D>,
        ) {
            store_global(self.view, tile, [self.first_head + head as usize, token as usize, 0]);
        }
    }

    /// The sizes and options of a call. A packed batch is one entry, which holds all sequences.
    #[derive(Clone, Copy)]
    pub struct Problem {
        pub batch: usize,
        pub heads: usize,
        /// The heads that share a head of keys.
        pub group: u32,
        pub q_len: usize,
        pub kv_len: usize,
        pub head_size: usize,
        /// A query sees this many keys before its own position, and this many after it.
        pub window: [i32; 2],
        /// With a soft cap, a product is scaled by this and goes through `tanh`.
        pub squash: Option<f32>,
        /// What then makes it a base 2 score.
        pub factor: f32,
    }

    /// The pairs of a row `i` and a column `j` with `i + low <= j <= i + high` and `j < columns`.
    #[derive(Clone, Copy)]
    pub struct Band {
        low: i32,
        high: i32,
        columns: i32,
    }

    impl Problem {
        /// The LSE's `[batch * heads, q_len, 1]` up to a sequence's end, and a token's offsets in it.
        pub fn lse_of(
            self,
            lse: Global<f32, 3>,
            queries: Span,
            head: u32,
            token: u32,
        ) -> (Global<f32, 3>, [usize; 3]) {
            let Span { entry, start, len } = queries;
            let at = [(entry * self.heads as u32 + head) as usize, (start + token) as usize, 0];
            (lse.slice((.., ..(start + len) as usize, ..)), at)
        }

        /// The keys that each query sees. The last query's position is that of the last key.
        pub fn keys_seen(self, queries: Span, keys: Span) -> Band {
            let shift = keys.len as i32 - queries.len as i32;
            Band {
                low: shift - self.window[0],
                high: shift + self.window[1],
                columns: keys.len as i32,
            }
        }

        /// The queries that see each key.
        pub fn queries_seeing(self, queries: Span, keys: Span) -> Band {
            let seen = self.keys_seen(queries, keys);
            Band { low: -seen.high, high: -seen.low, columns: queries.len as i32 }
        }
    }

    impl Band {
        /// The first column of `M` rows from `row` on, and the end of their columns.
        pub fn columns<const M: usize>(self, row: u32) -> (u32, u32) {
            let start = (row as i32 + self.low).max(0) as u32;
            let end = (row as i32 + M as i32 + self.high).clamp(0, self.columns) as u32;
            (start, end)
        }

        /// Whether the tile at `row` and `column` reaches outside.
        pub fn cuts<const M: usize, const N: usize>(self, row: u32, column: u32) -> bool {
            let (row, column) = (row as i32, column as i32);
            column < row + M as i32 - 1 + self.low
                || column + N as i32 > self.columns.min(row + 1 + self.high)
        }

        /// That tile, with `fill` outside.
        pub fn mask<const M: usize, const N: usize>(
            self,
            tile: Tile<f32, M, N>,
            row: u32,
            column: u32,
            fill: f32,
        ) -> Tile<f32, M, N> {
            let rows = register_tensor::<i32>([M, 1], init = |i, _| row as i32 + i as i32);
            let start = rows + (self.low - column as i32);
            let end = minimum(rows + (1 + self.high), self.columns) - column as i32;
            let columns = arange::<i32>(N);
            where_((columns >= start) & (columns < end), tile, fill)
        }
    }
}
