{# These macros multiply on tensor cores. In one k-step, a warp multiplies 16 rows by 8 columns, 16 words deep.
   `side_t` holds an operand's fragment in registers. `mode` is f16, tf32, s8 or split. #}
{% macro declare(mode) %}
__local uint* exchange = (__local uint*)(scratch + SCRATCH);
const int warp = udiv(tid, 32), lane = umod(tid, 32);
{% if mode == "split" %}
typedef split_t side_t;
typedef struct { float4 coarse, fine; } sums_t;
const sums_t zeros = { (float4)(0), (float4)(0) };
{% else %}
typedef uint4 side_t;
typedef acc_t sums_t;
const sums_t zeros = (acc_t)(0);
{% endif %}
{% endmacro %}

{% macro side(mode, words, right) %}
{{- "split_floats(%s, %d)" % (words, right) if mode == "split" else words -}}
{% endmacro %}

{# Adds one k-step's product to `sums`. `early` and `late` are the left operand's two halves along k. #}
{% macro multiply(mode, sums, early, late, right) %}
{% if mode == "split" %}
{# A tensor core rounds toward zero, which would shrink a long sum, so the coarse one is kept outside it. #}
{{ sums }}.coarse += mma_tf32({{ late }}.coarse, {{ right }}.coarse.hi, mma_tf32({{ early }}.coarse, {{ right }}.coarse.lo, (float4)(0), exchange), exchange);
{{ sums }}.fine = mma_bf16({{ late }}.fine, {{ right }}.fine.hi, mma_bf16({{ early }}.fine, {{ right }}.fine.lo, {{ sums }}.fine, exchange), exchange);
{%- else %}
{{ sums }} = mma_{{ mode }}({{ late }}, {{ right }}.hi, mma_{{ mode }}({{ early }}, {{ right }}.lo, {{ sums }}, exchange), exchange);
{%- endif %}
{% endmacro %}

{% macro total(mode, sums) %}
{{- "join_sums(%s.coarse, %s.fine)" % (sums, sums) if mode == "split" else sums -}}
{% endmacro %}

{# Combines `value` over the four lanes that hold one row of a fragment. #}
{% macro across_row(value, combine) %}
{% for mask in (1, 2) %}
{{ value }} = {{ combine.format(value, "(float2)(from_lane_xor(%s.x, %d, exchange), from_lane_xor(%s.y, %d, exchange))" % (value, mask, value, mask)) }};
{% endfor %}
{%- endmacro %}
