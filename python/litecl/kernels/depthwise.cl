{# A thread makes BLOCK neighbours in a row, for one vector of channels, and loads each input under
   them once. `taps` lists, for each column that it loads, the outputs and filter columns that use it. #}
const int index = tile * THREADS + tid;
if (index < BATCH * OUT_H * BLOCKS * VECTORS) {
  const int c = umod(index, VECTORS) * WIDTH, x = umod(udiv(index, VECTORS), BLOCKS) * BLOCK;
  const int line = udiv(index, VECTORS * BLOCKS), y = umod(line, OUT_H), b = udiv(line, OUT_H);

  acc_t acc[BLOCK];
  #pragma unroll
  for (int i = 0; i < BLOCK; ++i) acc[i] = (acc_t)(0);

  #pragma unroll {{ unroll }}
  for (int ky = 0; ky < FILTER_H; ++ky) {
    const int in_y = y * STRIDE_Y + ky * DILATION_Y;
    acc_t w[FILTER_W], value;
    #pragma unroll
    for (int kx = 0; kx < FILTER_W; ++kx) w[kx] = filter(ky, kx, c);
{% for column, uses in taps %}
  {% set in_x = "x * STRIDE_X + %d" % column %}
    value = input(b, in_y, {{ in_x if column <= last_safe_column else "min(%s, IN_W - 1)" % in_x }}, c);
   {% for i, kx in uses %} acc[{{ i }}] += value * w[{{ kx }}];{% endfor +%}
{% endfor %}
  }

  #pragma unroll
  for (int i = 0; i < BLOCK; ++i) {
    if (OUT_W % BLOCK == 0 || x + i < OUT_W) store(acc[i], line, x + i, c);
  }
}
