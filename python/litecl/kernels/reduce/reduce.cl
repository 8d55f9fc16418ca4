{# Reduces the middle axis of [OUTER, EXTENT, inner]. A tile is COLUMNS result vectors, and LANES threads
   share each; columns.cl has the layout. If SPLITS is above 1, each split writes a partial result. #}
{% import "kernels/reduce/columns.cl" as columns with context %}
{{ columns.place() }}
{{ columns.reduce("result", "input(outer, r, inner)", identity, combine) }}
if (lane == 0 && column < OUTER * VECTORS) store(result, split * OUTER + outer, inner);
