{# Each thread searches for the first row of its slot, and combines that slot's rows in order. #}
const int index = tile * THREADS + tid;
if (index < ROWS * VECTORS) {
  const int slot = udiv(index, VECTORS), column = umod(index, VECTORS) * WIDTH;
  int low = 0, high = EXTENT;
  while (low < high) {
    const int middle = low + udiv(high - low, 2);
    if (target(middle) < slot) low = middle + 1; else high = middle;
  }
  acc_t total = (acc_t)({{ identity }});
  for (int i = low; i < EXTENT && target(i) == slot; ++i) total = {{ combine.format("total", "input(i, column)") }};
  store(total, slot, column);
}
