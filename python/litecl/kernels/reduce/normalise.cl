{# Computes statistics over an axis, and then each element's result from them; columns.cl has the layout of
   threads and tiles. If SPLITS is 1, one tile function does it all. Otherwise each statistic has a tile
   function that writes its partial results, and every later one combines those of the MERGED statistics
   before it. `calls` has the calls of the loaders, with the statistics that they take. #}
{% import "kernels/reduce/columns.cl" as columns with context %}
{{ columns.place() }}
{% for statistic in statistics %}
  {% set name = "statistic%d" % loop.index0 %}
  {% if loop.index0 < MERGED %}
result_t {{ name }} = (result_t)({{ statistic.identity }});
#pragma unroll {{ [(SPLITS + LANES - 1) // LANES, 16] | min }}
for (int part = 0; part < SPLITS; part += LANES) {
  if (part + lane < SPLITS) {{ name }} = {{ statistic.combine.format(name, "parts%d((part + lane) * OUTER + outer, inner)" % loop.index0) }};
}
{{ columns.share(name, statistic.combine) }}
  {% else %}
{{ columns.reduce(name, calls[loop.index0], statistic.identity, statistic.combine) }}
  {% endif %}
  {% if LANES > 1 %}
barrier(CLK_LOCAL_MEM_FENCE);
  {% endif %}
{% endfor %}

{% if FINAL %}
#pragma unroll 1
for (int first = 0; first < CHUNK / LANES; first += BATCH) {
  acc_t results[BATCH];  // all are loaded before any is stored, which a compiler may not arrange by itself
  fetched_t fetched[BATCH];
  #pragma unroll
  for (int i = 0; i < BATCH; ++i) {
    const int r = min(split * CHUNK + (first + i) * LANES + lane, EXTENT - 1);
    results[i] = {{ calls[-1] }};
    fetched[i] = fetch(outer, r, inner);
  }
  #pragma unroll
  for (int i = 0; i < BATCH; ++i) {
    const int r = split * CHUNK + (first + i) * LANES + lane;
    if (first + i < CHUNK / LANES && r < EXTENT && column < OUTER * VECTORS) store(results[i], fetched[i], outer, r, inner);
  }
}
{% else %}
if (lane == 0 && column < OUTER * VECTORS) store(statistic{{ MERGED }}, split * OUTER + outer, inner);
{% endif %}
