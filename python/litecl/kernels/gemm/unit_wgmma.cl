{# These macros multiply a tile with wgmma, which reads both operands from local memory by itself. Each of the
   two warpgroups has ROWS blocks of 64 rows, and all the columns. IN_FLIGHT steps may outlast their turn. #}
{% import "kernels/tensor_cores/warpgroup.cl" as warpgroup %}
{% macro begin() %}
enum { CHUNKS = TILE_K / 4, SWEEP = THREADS / CHUNKS, STAGE = (TILE_M + TILE_N) * CHUNKS, SUMS = TILE_N / 2 };
const int chunk = umod(tid, CHUNKS), top = udiv(tid, 128) * ROWS * 64;
__local uint4* stages = swizzle_aligned(scratch);
{% if UNIT_COPIES %}
__local ulong* arrivals = (__local ulong*)(stages + STAGES * STAGE);
prepare_arrivals(arrivals, STAGES);
{% endif %}
{{ acc_t.scalar }} acc[ROWS][SUMS];
#pragma unroll
for (int i = 0; i < ROWS * SUMS; ++i) acc[i / SUMS][i % SUMS] = 0;
{% endmacro %}

{# The weights' rows are shuffled within each 32, so that a lane's sums are eight neighbouring outputs. #}
{% macro column_of(row) %}(({{ row }} & ~30) | ({{ row }} & 6) << 2 | ({{ row }} & 24) >> 2){% endmacro %}

{% macro publish() %}PUBLISH_TO_WARPGROUP();{% endmacro %}

{# Constant weights lie in memory as they will in a stage, so one bulk copy brings a step's. #}
{% macro copy_weights() %}
const int planes = (group * SPLITS + split) * STEPS + copied, count = min((int)TILE_N, PADDED_N - n0) * CHUNKS;
__global const uint4* first = (__global const uint4*)right(0) + (planes * PADDED_N + n0) * CHUNKS;
start_bulk_copy(to + TILE_M * CHUNKS, first, count, arrivals + umod(copied, STAGES));
{% endmacro %}

{% macro multiply() %}
{% if UNIT_COPIES %}
await_arrival(arrivals + umod(step, STAGES), udiv(step, STAGES));
{% endif %}
BEGIN_PRODUCTS();
{% for turn in range(TILE_K // 8) %}
  {% for i in range(ROWS) %}
{{ warpgroup.multiply(mode, TILE_N, "acc[%d]" % i, "from + (top + %d) * CHUNKS" % (64 * i), "from + TILE_M * CHUNKS", turn) }}
  {% endfor %}
{% endfor %}
END_PRODUCTS();
{% endmacro %}

{% macro await_earlier() %}AWAIT_PRODUCTS_BUT({{ IN_FLIGHT }});{% endmacro %}

{# A lane stores eight outputs of every 32, in two rows of each block. The loop is not unrolled, since fused
   work may be long. So each turn takes the first sums, and moves the others up. #}
{% macro finish() %}
{% if UNIT_COPIES %}
barrier(CLK_LOCAL_MEM_FENCE);
retire_arrivals(arrivals, STAGES);
{% endif %}
AWAIT_PRODUCTS_BUT(0);
#pragma unroll
for (int i = 0; i < ROWS * SUMS; ++i) {{ warpgroup.settle(mode, "acc[i / SUMS][i % SUMS]") }}
const int out_m = m0 + top + umod(udiv(tid, 32), 4) * 16 + umod(udiv(tid, 4), 8);
#pragma unroll 1
for (int n = n0 + umod(tid, 4) * 8, turn = 0; turn < TILE_N / 32 / BATCH; n += 32 * BATCH, ++turn) {
  fetched_t fetched[ROWS * 2 * BATCH];
{% set place %}
const int m = out_m + i / BATCH / 2 * 64 + i / BATCH % 2 * 8, column = n + i % BATCH * 32;
{% endset %}
  #pragma unroll
  for (int i = 0; i < ROWS * 2 * BATCH; ++i) {
    {{ place | trim }}
    fetched[i] = fetch(split * M + min(m, M - 1), group, N % TILE_N == 0 ? column : min(column, (N - 1) / 8 * 8));
  }
  #pragma unroll
  for (int i = 0; i < ROWS * 2 * BATCH; ++i) {
    {{ place | trim }}
    const int block = i / BATCH / 2, at = i % BATCH * 16 + i / BATCH % 2 * 2;
    const acc_t sum = (acc_t)({% for j in (0, 1, 4, 5, 8, 9, 12, 13) %}acc[block][at + {{ j }}]{{ ", " if not loop.last }}{% endfor %});
    if ((M % TILE_M == 0 || m < M) && (N % TILE_N == 0 || column < N)) store(sum, fetched[i], split * M + m, group, column);
  }
  #pragma unroll
  for (int i = 0; i < ROWS * SUMS; ++i) {
    if (i % SUMS + 16 * BATCH < SUMS) acc[i / SUMS][i % SUMS] = acc[i / SUMS][i % SUMS + 16 * BATCH];
  }
}
{% endmacro %}
