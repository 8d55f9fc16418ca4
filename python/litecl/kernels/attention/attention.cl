{# Computes softmax(scores) times values, where the scores come from queries times keys. A tile is BLOCKS
   blocks of 16 queries of one head. SLICES warps share each block and take turns at KEYS keys. Each keeps a
   running maximum and sum (an online softmax), so the scores never leave the registers. Fragments are loaded
   straight from global memory: any order along the depth will do as long as both operands have the same. #}
{% import "kernels/tensor_cores/warp.cl" as warp %}
enum { TURNS = (DEPTH + 15) / 16, SPANS = (VALUE_DEPTH + 31) / 32, SLICES = THREADS / 32 / BLOCKS, PITCH = SPANS * 32 + 4 };
{{ warp.declare(mode) }}
const int head = udiv(tile, TILES_M), m0 = umod(tile, TILES_M) * BLOCKS * 16;
{{ skip("m0", "M") -}}
const int g = lane >> 2, t = lane & 3, slice = udiv(warp, BLOCKS);
{# Both operands of `min` are vectors: Oclgrind reads past a scalar one. #}
const int2 ms = min(m0 + umod(warp, BLOCKS) * 16 + g + (int2)(0, 8), (int2)(M - 1));

side_t q[TURNS][2];
#pragma unroll
for (int i = 0; i < TURNS; ++i) {
  float4 top = (float4)(0), bottom = (float4)(0);
  if (DEPTH % 16 == 0 || i * 16 + t * 4 < DEPTH) top = query(head, ms.x, i * 16 + t * 4), bottom = query(head, ms.y, i * 16 + t * 4);
  q[i][0] = {{ warp.side(mode, "as_uint4((float4)(top.x, bottom.x, top.y, bottom.y))", false) }};
  q[i][1] = {{ warp.side(mode, "as_uint4((float4)(top.z, bottom.z, top.w, bottom.w))", false) }};
}

{% if BOUNDED %}
// Only the keys that some query may see are read. If a best score is too low for that, all are read again.
__local int* again = (__local int*)(scratch + SCRATCH - 16);
int start = N, end = 0;
#pragma unroll
for (int block = 0; block < BLOCKS; ++block) {
  const int at = min(m0 + block * 16, M - 1) / 16;
  start = min(start, first_key(at)), end = max(end, key_limit(at));
}
start = max(start, 0) & ~7, end = min(end, N);
for (;;) {
if (tid == 0) *again = 0;
{% else %}
const int start = 0, end = N;
{% endif %}
float2 peak = (float2)(-FLT_MAX), total = (float2)(0);  // of rows g and g + 8
float4 means[SPANS * 4];
#pragma unroll
for (int i = 0; i < SPANS * 4; ++i) means[i] = (float4)(0);

#pragma unroll 1
for (int round = 0; round < (end - start + SLICES * KEYS - 1) / (SLICES * KEYS); ++round) {
  const int n0 = start + (round * SLICES + slice) * KEYS;
  float4 k[KEYS / 8][TURNS], v[KEYS / 4][SPANS];
  #pragma unroll
  for (int i = 0; i < KEYS / 8 * TURNS; ++i) {
    const int n = min(n0 + i / TURNS * 8 + g, N - 1), d = i % TURNS * 16 + t * 4;
    k[i / TURNS][i % TURNS] = DEPTH % 16 == 0 || d < DEPTH ? key(head, n, d) : (float4)(0);
  }
  #pragma unroll
  for (int i = 0; i < KEYS / 4 * SPANS; ++i) {
    const int n = min(n0 + i / SPANS / 2 * 8 + t * 2 + i / SPANS % 2, N - 1), d = i % SPANS * 32 + g * 4;
    v[i / SPANS][i % SPANS] = VALUE_DEPTH % 32 == 0 || d < VALUE_DEPTH ? value(head, n, d) : (float4)(0);
  }

  float4 scores[KEYS / 8];
  float2 new_peak = peak;
  UNROLL
  for (int j = 0; j < KEYS / 8; ++j) {
    sums_t sums = zeros;
    UNROLL
    for (int i = 0; i < TURNS; ++i) {
      const side_t b = {{ warp.side(mode, "as_uint4(k[j][i])", true) }};
      {{ warp.multiply(mode, "sums", "q[i][0]", "q[i][1]", "b") | indent(6) }}
    }
    const float4 products = {{ warp.total(mode, "sums") }};
    const int2 wanted = n0 + j * 8 + t * 2 + (int2)(0, 1), ns = min(wanted, (int2)(N - 1));
    const float4 all = (float4)(score(products.x, head, ms.x, ns.x), score(products.y, head, ms.x, ns.y),
                                score(products.z, head, ms.y, ns.x), score(products.w, head, ms.y, ns.y));
    scores[j] = wanted.xyxy < N ? all : (float4)(-INFINITY);
    new_peak = fmax(new_peak, fmax(scores[j].xz, scores[j].yw));
  }
  {{ warp.across_row("new_peak", "fmax({0}, {1})") | indent(2) }}
  const float2 rescale = exp((peak - new_peak) * {{ beta }});
  peak = new_peak;
  total *= rescale;
  side_t weights[KEYS / 8];
  #pragma unroll
  for (int j = 0; j < KEYS / 8; ++j) {
    const float4 weight = exp((scores[j] - peak.xxyy) * {{ beta }});
    total += weight.xz + weight.yw;
    weights[j] = {{ warp.side(mode, "as_uint4(weight.xzyw)", false) }};
  }

  UNROLL
  for (int span = 0; span < SPANS; ++span) {
{% for c in "0123" %}
    {
      sums_t sums = zeros;
      UNROLL
      for (int j = 0; j < KEYS / 16; ++j) {
        const float4 column = (float4)({% for row in range(4) %}v[j * 4 + {{ row }}][span].s{{ c }}{{ ", " if not loop.last }}{% endfor %});
        const side_t b = {{ warp.side(mode, "as_uint4(column)", true) }};
        {{ warp.multiply(mode, "sums", "weights[j * 2]", "weights[j * 2 + 1]", "b") | indent(8) }}
      }
      means[span * 4 + {{ c }}] = means[span * 4 + {{ c }}] * rescale.xxyy + {{ warp.total(mode, "sums") }};
    }
{% endfor %}
  }
}
{{ warp.across_row("total", "{0} + {1}") }}

// A row in local memory ends with its maximum and its sum. The slices' rows are merged in order.
__local float* rows = (__local float*)scratch;
__local float* mine = rows + (warp * 16 + g) * PITCH;
#pragma unroll
for (int span = 0; span < SPANS; ++span) {
{% for part in range(4) %}
  *(__local float4*)(mine + {{ part // 2 * 8 }} * PITCH + span * 32 + t * 8 + {{ part % 2 * 4 }}) =
      (float4)({% for c in range(4) %}means[span * 4 + {{ c }}].s{{ part }}{{ ", " if not loop.last }}{% endfor %});
{% endfor %}
}
if (t == 0) {
  *(__local float2*)(mine + PITCH - 4) = (float2)(peak.x, total.x);
  *(__local float2*)(mine + 9 * PITCH - 4) = (float2)(peak.y, total.y);
}
barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 1
for (int e = tid; e < BLOCKS * 16 * SPANS * 8; e += THREADS) {
  const int r = udiv(e, SPANS * 8), d = umod(e, SPANS * 8) * 4;
  float highest = -FLT_MAX, weight = 0.0f;
  #pragma unroll
  for (int s = 0; s < SLICES; ++s) highest = fmax(highest, rows[(s * BLOCKS * 16 + r + 1) * PITCH - 4]);
{% if BOUNDED %}
  if (!(highest > {{ floor }}) && end - start < N) *again = 1;
{% endif %}
  float4 sum = (float4)(0);
  #pragma unroll
  for (int s = 0; s < SLICES; ++s) {
    __local const float* row = rows + (s * BLOCKS * 16 + r) * PITCH;
    const float rescale = exp((row[PITCH - 4] - highest) * {{ beta }});
    weight += row[PITCH - 3] * rescale;
    sum += *(__local const float4*)(row + d) * rescale;
  }
  if (m0 + r < M && d < VALUE_DEPTH) store(sum * (1.0f / weight), m0 + r, head, d);
}
{% if BOUNDED %}
barrier(CLK_LOCAL_MEM_FENCE);
const int is_short = *again;
barrier(CLK_LOCAL_MEM_FENCE);
if (!is_short) break;
start = 0, end = N;
}
{% endif %}
