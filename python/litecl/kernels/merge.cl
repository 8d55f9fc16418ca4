{# Each thread counts the keys that come before its own, by a search in every run, and so finds its place.
   Of equal keys, those of earlier runs come first. #}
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
