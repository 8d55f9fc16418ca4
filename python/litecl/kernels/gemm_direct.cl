{# Each thread loads its own operands, DEPTH channels at a time, and relies on the caches for reuse. #}
{% import "gemm.cl" as gemm with context %}
const int column = umod(tid, COLUMNS), slice = umod(udiv(tid, COLUMNS), SLICES), row = udiv(tid, COLUMNS * SLICES);
{{ gemm.begin() }}
const int panel = udiv(n0, PANEL), first = umod(n0, PANEL) + column * WIDTH;

#pragma unroll {{ unroll[0] }}
for (int ky = 0; ky < TAPS_Y; ++ky) {
  #pragma unroll {{ unroll[1] }}
  for (int kx = 0; kx < TAPS_X; ++kx) {
    #pragma unroll {{ unroll[2] }}
    for (int step = 0; step < STEPS; ++step) {
      const int c = (step * SLICES + slice) * DEPTH, k = (ky * TAPS_X + kx) * CHANNELS + c;
      if (CHANNELS % (SLICES * DEPTH) != 0 && SLICES > 1 && c >= CHANNELS) continue;

      union { run_t whole; {{ run_t.scalar }} lanes[DEPTH]; } a[ROWS];
      #pragma unroll
      for (int i = 0; i < ROWS; ++i) a[i].whole = left(group, min(m0 + row + i * ROW_THREADS, M - 1), ky, kx, c);

      #pragma unroll {{ unroll[3] }}
      for (int d = 0; d < DEPTH; ++d) {
        if (CHANNELS % DEPTH != 0 && c + d >= CHANNELS) break;
        #pragma unroll
        for (int j = 0; j < VECTORS; ++j) {
          const acc_t b = right(group, panel, k + d, min(first + j * COLUMNS * WIDTH, PANEL - WIDTH));
          #pragma unroll
          for (int i = 0; i < ROWS; ++i) acc[i][j] += a[i].lanes[d] * b;
        }
      }
    }
  }
}
{{ gemm.finish() }}
