{% import "columns.cl" as columns with context %}
{{ columns.place() }}
{{ columns.reduce("result", "input(outer, r, inner)", identity, combine) }}
if (lane == 0 && column < OUTER * VECTORS) store(result, split * OUTER + outer, inner);
