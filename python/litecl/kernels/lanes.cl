{# Combines `value` over the LANES threads of a group that lie `stride` apart, always in the same
   order, and leaves the result in all of them. Needs room for a `type` for each thread. #}
{% macro combine_lanes(value, type, combine, stride) %}
{
  __local {{ type }}* shared = (__local {{ type }}*)scratch;
  shared[tid] = {{ value }};
  for (int gap = LANES / 2; gap > 0; gap /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane < gap) shared[tid] = {{ combine.format("shared[tid]", "shared[tid + gap * %s]" % stride) }};
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  {{ value }} = shared[tid - lane * {{ stride }}];
}
{%- endmacro %}

{# Combines the lanes of one vector into a new scalar. #}
{% macro combine_vector(name, value, vector, combine) %}
{{ vector.scalar }} {{ name }} = {{ vector.lanes(value, 0, 1) }};
{%- for i in range(1, vector.width) %}

{{ name }} = {{ combine.format(name, vector.lanes(value, i, 1)) }};
{%- endfor %}
{%- endmacro %}
