{# Copies a tensor that is all views and element-wise work, one vector for each thread. #}
const int index = tile * THREADS + tid;
if (index < ROWS * VECTORS) {
  const int row = udiv(index, VECTORS), column = umod(index, VECTORS) * WIDTH;
  store(input(row, column), row, column);
}
