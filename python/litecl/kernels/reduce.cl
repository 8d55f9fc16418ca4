{# A tile is COLUMNS result vectors, and LANES threads share the CHUNK of the extent under each.
   ALONG means that the reduced axis is the last, so that vectors and lanes lie along it. #}
{% from "lanes.cl" import combine_lanes, combine_vector %}
const int lane = {{ "umod(tid, LANES)" if ALONG else "udiv(tid, COLUMNS)" }};
const int split = udiv(tile, TILES);
const int column = umod(tile, TILES) * COLUMNS + {{ "udiv(tid, LANES)" if ALONG else "umod(tid, COLUMNS)" }};
const int outer = min(udiv(column, VECTORS), OUTER - 1), inner = umod(column, VECTORS) * WIDTH;

acc_t total = (acc_t)({{ identity }});
#pragma unroll {{ unroll }}
for (int i = 0; i < CHUNK / LANES; ++i) {
  const int r = split * CHUNK + i * LANES + lane;
  if (SPLITS * CHUNK == EXTENT || r < EXTENT) total = {{ combine.format("total", "input(outer, r, inner)") }};
}
{% if ALONG %}
{{ combine_vector("result", "total", acc_t, combine) }}
{% else %}
acc_t result = total;
{% endif %}
{% if LANES > 1 %}
{{ combine_lanes("result", "result_t", combine, 1 if ALONG else COLUMNS) }}
{% endif %}
if (lane == 0 && column < OUTER * VECTORS) store(result, split * OUTER + outer, inner);
