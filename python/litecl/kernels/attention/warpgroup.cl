{# Computes softmax(scores) times values with wgmma. A tile is QUERIES queries of one head, half for each
   warpgroup. A round takes KEYS keys and values, which were copied to local memory in the round before, in
   panels of 64 halves. The weights go from the first product's sums to the second's operand in registers.
   That second product belongs to the next round, where it runs beside the softmax. #}
{% import "kernels/tensor_cores/warp.cl" as warp %}
{% import "kernels/tensor_cores/warpgroup.cl" as warpgroup %}
{# Fills the panels at `to` with `count` rows from `first` on. What lies outside the matrix becomes zeros. #}
{% macro copy(name, to, first, count, length, depth) %}
#pragma unroll
for (int i = 0; i < ({{ depth }} + 63) / 64 * (({{ count }} + 31) / 32); ++i) {
  const int panel = i / (({{ count }} + 31) / 32), r = udiv(tid, 8) + i % (({{ count }} + 31) / 32) * 32;
  const int n = {{ first }} + r, d = panel * 64 + chunk * 8;
  const bool wanted = ({{ length }} % {{ count }} == 0 || n < {{ length }}) && ({{ depth }} % 64 == 0 || d < {{ depth }});
  __local uint4* at = {{ to }} + (panel * {{ count }} + r) * 8 + (chunk ^ (r & 7));
  if ({{ count }} % 32 == 0 || r < {{ count }}) {
{% if name in located %}
    start_copy(at, {{ name }}(head, n, d), wanted, 0);
{% else %}
    *at = wanted ? eight_halves({{ name }}(head, n, d)) : (uint4)(0);
{% endif %}
  }
}
{%- endmacro %}
{% macro copy_round(round) %}
__local uint4* to = stages + umod({{ round }}, STAGES) * STAGE;
{{ copy("key", "to", "(%s) * KEYS" % round, "KEYS", "N", "DEPTH") }}
{{ copy("value", "to + PANELS * KEYS * 8", "(%s) * KEYS" % round, "KEYS", "N", "VALUE_DEPTH") }}
END_BATCH();
{%- endmacro %}
enum { STAGE = (PANELS + VALUE_PANELS) * KEYS * 8, ROUNDS = (N + KEYS - 1) / KEYS };
__local uint* exchange = (__local uint*)(scratch + SCRATCH);
__local uint4* queries = swizzle_aligned(scratch);
__local uint4* stages = queries + PANELS * QUERIES * 8;
const int head = udiv(tile, TILES_M), m0 = umod(tile, TILES_M) * QUERIES, chunk = umod(tid, 8), t = umod(tid, 4);
{{ skip("m0", "M") -}}
const int top = m0 + udiv(tid, 32) * 16 + umod(udiv(tid, 4), 8);
{# Both operands of `min` are vectors: Oclgrind reads past a scalar one. #}
const int2 ms = min(top + (int2)(0, 8), (int2)(M - 1));

{{ copy("query", "queries", "m0", "QUERIES", "M", "DEPTH") }}
{
  {{ copy_round(0) | indent(2) }}
}
float2 peak = (float2)(-FLT_MAX), total = (float2)(0);  // of the upper and the lower row
float means[VALUE_PANELS][32];
#pragma unroll
for (int i = 0; i < VALUE_PANELS * 32; ++i) means[i / 32][i % 32] = 0.0f;

float s[KEYS / 2];
float2 rescale;
uint weights[KEYS / 4] = {0};

{% macro mix_values(round) %}
BEGIN_PRODUCTS();
{% for turn in range(KEYS // 16) %}
  {% for panel in range(VALUE_PANELS) %}
{{ warpgroup.mix("means[%d]" % panel, "weights", 4 * turn, "stages + umod(%s, STAGES) * STAGE + ((PANELS + %d) * KEYS + %d) * 8" % (round, panel, 16 * turn)) }}
  {% endfor %}
{% endfor %}
END_PRODUCTS();
{% endmacro %}
{% macro await_means() %}
AWAIT_PRODUCTS_BUT(0);
#pragma unroll
for (int i = 0; i < VALUE_PANELS * 32; ++i) {{ warpgroup.settle("f16", "means[i / 32][i % 32]") }}
#pragma unroll
for (int i = 0; i < KEYS / 4; ++i) SETTLE("+r", weights[i]);
{% endmacro %}
{% macro take_round(is_first) %}
AWAIT_BATCHES_BUT(0);
PUBLISH_TO_WARPGROUP();
barrier(CLK_LOCAL_MEM_FENCE);
BEGIN_PRODUCTS();
{% for turn in range((DEPTH + 15) // 16) %}
{{ warpgroup.multiply("f16", KEYS, "s", "queries + (%d * QUERIES + udiv(tid, 128) * 64) * 8" % (turn // 4), "stages + umod(round, STAGES) * STAGE + %d * KEYS * 8" % (turn // 4), turn % 4, adds=turn > 0) }}
{% endfor %}
END_PRODUCTS();
{{ mix_values("round - 1") if not is_first }}
if (round + 1 < ROUNDS) {
  {{ copy_round("round + 1") | indent(2) }}
}
AWAIT_PRODUCTS_BUT({{ 0 if is_first else 1 }});

float2 new_peak = peak;
#pragma unroll
for (int i = 0; i < KEYS / 2; ++i) {
  {{ warpgroup.settle("f16", "s[i]") }}
  const int n = round * KEYS + i / 4 * 8 + t * 2 + i % 2;
  const bool inside = N % KEYS == 0 || i / 4 * 8 + 8 <= N % KEYS || n < N;
  const float found = score(s[i], head, i & 2 ? ms.y : ms.x, inside ? n : N - 1);
  s[i] = inside ? found : -INFINITY;
  if (i & 2) new_peak.y = fmax(new_peak.y, s[i]);
  else new_peak.x = fmax(new_peak.x, s[i]);
}
{{ warp.across_row("new_peak", "fmax({0}, {1})") | indent(2) }}
rescale = (float2)(quick_exp2((peak.x - new_peak.x) * {{ rate }}), quick_exp2((peak.y - new_peak.y) * {{ rate }}));
peak = new_peak;
total *= rescale;
#pragma unroll
for (int i = 0; i < KEYS / 2; ++i) {
  s[i] = quick_exp2((s[i] - (i & 2 ? peak.y : peak.x)) * {{ rate }});
  if (i & 2) total.y += s[i];
  else total.x += s[i];
  {{ warpgroup.settle("f16", "s[i]") }}
}
{% endmacro %}
{# This starts the loop's next turn. In the same turn, the assembler would move its wait before the softmax. #}
{% macro end_round() %}
{{ await_means() }}
#pragma unroll
for (int i = 0; i < KEYS / 4; ++i) {
  weights[i] = two_halves(s[2 * i], s[2 * i + 1]);
  SETTLE("+r", weights[i]);
}
#pragma unroll
for (int i = 0; i < VALUE_PANELS * 32; ++i) {
  means[i / 32][i % 32] *= i & 2 ? rescale.y : rescale.x;
  {{ warpgroup.settle("f16", "means[i / 32][i % 32]") }}
}
{% endmacro %}
{
  const int round = 0;
  {{ take_round(true) | trim | indent(2) }}
}
{% if N > KEYS %}
#pragma unroll 1
for (int round = 1; round < ROUNDS; ++round) {
  {{ end_round() | trim | indent(2) }}
  {{ take_round(false) | trim | indent(2) }}
}
{% endif %}
{{ end_round() }}
{{ mix_values("ROUNDS - 1") }}
{{ await_means() }}
{{ warp.across_row("total", "{0} + {1}") }}
const float2 share = 1.0f / total;
#pragma unroll
for (int i = 0; i < (VALUE_DEPTH + 7) / 8 * 4; i += 2) {
  const int m = top + (i & 2) * 4, d = i / 4 * 8 + t * 2;
  const float2 mean = (float2)(means[i / 32][i % 32], means[i / 32][i % 32 + 1]) * (i & 2 ? share.y : share.x);
  if ((M % QUERIES == 0 || m < M) && (VALUE_DEPTH % 8 == 0 || d < VALUE_DEPTH)) store(mean, m, head, d);
}
