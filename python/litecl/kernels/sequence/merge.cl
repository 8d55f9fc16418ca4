{# Merges each row's RUNS runs of keys, all in falling order, and keeps the KEPT largest. A thread takes one
   key, and finds its place by counting the keys before it with a binary search in every other run. Of equal
   keys, those of earlier runs come first. #}
const int index = tile * THREADS + tid;
if (index < ROWS * RUNS * LENGTH) {
  const int row = udiv(index, RUNS * LENGTH), mine = umod(udiv(index, LENGTH), RUNS);
  int place = umod(index, LENGTH);
  const long key = input(row, mine, place);
  for (int run = 0; run < RUNS && place < KEPT; ++run) {
    int low = 0, high = run == mine ? 0 : LENGTH;
    while (low < high) {
      const int middle = udiv(low + high, 2);
      const long other = input(row, run, middle);
      if (other > key || (other == key && run < mine)) low = middle + 1; else high = middle;
    }
    place += low;
  }
  if (place < KEPT) store(key, row, place);
}
