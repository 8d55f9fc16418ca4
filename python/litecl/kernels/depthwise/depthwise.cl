{# Computes a depthwise convolution. A thread computes BLOCK_Y by BLOCK neighbouring outputs for one vector of
   channels, and loads each input under them once. A tile is THREADS such blocks. `taps` lists, for each input
   column that a thread loads, the outputs and filter columns that use it. #}
{{ skip("udiv(tile * THREADS, VECTORS * BLOCKS * BLOCKS_Y)", "BATCH") -}}
const int index = tile * THREADS + tid;
if (index < BATCH * BLOCKS_Y * BLOCKS * VECTORS) {
  const int c = umod(index, VECTORS) * WIDTH, x = umod(udiv(index, VECTORS), BLOCKS) * BLOCK;
  const int line = udiv(index, VECTORS * BLOCKS), y = umod(line, BLOCKS_Y) * BLOCK_Y, b = udiv(line, BLOCKS_Y);

  acc_t acc[BLOCK_Y][BLOCK];
  #pragma unroll
  for (int i = 0; i < BLOCK_Y * BLOCK; ++i) acc[i / BLOCK][i % BLOCK] = (acc_t)(0);

  #pragma unroll {{ unroll }}
  for (int r = 0; r < FILTER_H + (BLOCK_Y - 1) * STRIDE_Y; ++r) {
    const int in_y = {{ "y * STRIDE_Y + r * DILATION_Y" if BLOCK_Y == 1 else "min(y * STRIDE_Y + r, IN_H - 1)" }};
{% for column, uses in taps %}
  {% set in_x = "x * STRIDE_X + %d" % column %}
    const acc_t at{{ column }} = input(b, in_y, {{ in_x if column <= last_safe_column else "min(%s, IN_W - 1)" % in_x }}, c);
{% endfor %}
    #pragma unroll
    for (int j = 0; j < BLOCK_Y; ++j) {
      const int ky = r - j * STRIDE_Y;
      if (BLOCK_Y > 1 && (ky < 0 || ky >= FILTER_H)) continue;
      acc_t w[FILTER_W];
      #pragma unroll
      for (int kx = 0; kx < FILTER_W; ++kx) w[kx] = filter(ky, kx, c);
{% for column, uses in taps %}
     {% for i, kx in uses %} acc[j][{{ i }}] += at{{ column }} * w[{{ kx }}];{% endfor +%}
{% endfor %}
    }
  }

  #pragma unroll
  for (int i = 0; i < BLOCK_Y * BLOCK; ++i) {
    const int out_y = y + i / BLOCK, out_x = x + i % BLOCK;
    const bool inside = (OUT_H % BLOCK_Y == 0 || out_y < OUT_H) && (OUT_W % BLOCK == 0 || out_x < OUT_W);
    if (inside) store(acc[i / BLOCK][i % BLOCK], b * OUT_H + out_y, out_x, c);
  }
}
