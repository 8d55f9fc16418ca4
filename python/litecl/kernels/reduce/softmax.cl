{# Computes the softmax of each row. A tile is THREADS / LANES rows. LANES threads share each row, and pass
   over it three times: for the maximum, the sum and the results. #}
{% from "kernels/reduce/lanes.cl" import combine_lanes, combine_vector with context %}
{{ skip("tile * (THREADS / LANES)", "ROWS") -}}
const int lane = umod(tid, LANES), wanted = tile * (THREADS / LANES) + udiv(tid, LANES);
const int row = min(wanted, ROWS - 1);

acc_t highest = (acc_t)(-FLT_MAX);
#pragma unroll {{ unroll }}
for (int n = 0, i = lane * WIDTH; n < RUN; ++n, i += LANES * WIDTH) if (i < EXTENT) highest = fmax(highest, input(row, i));
{{ combine_vector("peak", "highest", acc_t, "fmax({0}, {1})") }}
{% if LANES > 1 %}
{{ combine_lanes("peak", acc_t.scalar, "fmax({0}, {1})", 1) }}
barrier(CLK_LOCAL_MEM_FENCE);
{% endif %}

acc_t sums = (acc_t)(0);
#pragma unroll {{ unroll }}
for (int n = 0, i = lane * WIDTH; n < RUN; ++n, i += LANES * WIDTH) if (i < EXTENT) sums += exp((input(row, i) - peak) * {{ beta }});
{{ combine_vector("sum", "sums", acc_t, "{0} + {1}") }}
{% if LANES > 1 %}
{{ combine_lanes("sum", acc_t.scalar, "{0} + {1}", 1) }}
{% endif %}

if (wanted < ROWS) {
  #pragma unroll {{ unroll }}
  for (int n = 0, i = lane * WIDTH; n < RUN; ++n, i += LANES * WIDTH) if (i < EXTENT) {
    store(exp((input(row, i) - peak) * {{ beta }}) / sum, row, i);
  }
}
