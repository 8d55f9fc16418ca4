{# Computes an implicit GEMM on a matrix unit. A tile is TILE_M by TILE_N outputs. At each step, TILE_K words
   of the rows of both operands are copied to local memory in chunks of 16 bytes, AHEAD steps before they are
   multiplied. A row's chunks are swizzled by its number, which spreads them over the banks. The unit's own
   macros hold the sums, multiply a stage and store. An asynchronous unit works while the next copies start.
   In a megakernel, steps below zero start the copies of the first weights, before the wait for the inputs. #}
{% import "kernels/gemm/common.cl" as gemm with context %}
{% import "kernels/gemm/tensor_tiles.cl" as tiles with context %}
{% import unit.template as product with context %}
{% set sides = [("left", "m0 + r", "TILE_M", "M", "0"), ("right", "n0 + " + product.column_of("r"), "TILE_N", "N", "TILE_M")][:1 if UNIT_COPIES else 2] %}
{% set leads = waits and HAS_WEIGHTS and (UNIT_COPIES or "right" in located) %}
{% set wants = {"left": "step >= 0", "right": "step < 0 || step >= AHEAD" if leads else "true"} %}
{% set multiply %}
if (step >= AHEAD) {
  __local const uint4* from = stages + umod(step - AHEAD, STAGES) * STAGE;
  {{ product.multiply() | trim | indent(2) }}
}
{% endset %}
{{ gemm.place_tile() }}
{{ product.begin() }}

#pragma unroll 1
for (int step = {{ "-AHEAD" if leads else 0 }}; step < STEPS + AHEAD; ++step) {
{% if waits %}
  if (step == 0) AWAIT_INPUTS;
{% endif %}
  if (step >= AHEAD) {
    AWAIT_BATCHES_BUT({{ AHEAD - 1 }});
{% if unit.is_asynchronous %}
    {{ product.publish() }}
{% endif %}
    barrier(CLK_LOCAL_MEM_FENCE);
  }
{% if unit.is_asynchronous %}
  {{ multiply | indent(2) }}
{% endif %}
  const int copied = {{ "step < 0 ? step + AHEAD : step" if leads else "step" }};
  __local uint4* to = stages + umod(copied, STAGES) * STAGE;
  const int k = ((split * STEPS + copied) * CHUNKS + chunk) * WIDTH;
{% for name, row, extent, end, base in sides if name not in located %}
  chunk_t next_{{ name }}[({{ extent }} + SWEEP - 1) / SWEEP];
{% endfor %}
  if (step < STEPS) {
{% if UNIT_COPIES %}
    if ({{ wants.right }}) {
      {{ product.copy_weights() | trim | indent(6) }}
    }
{% endif %}
{% for name, row, extent, end, base in sides %}
  {% set wanted = "(%s %% %s == 0 || %s < %s) && (WHOLE_STEPS || k < K)" % (end, extent, row, end) %}
  {% if leads %}
    if ({{ wants[name] }})
  {% endif %}
  {% filter indent(4, true) %}{% call tiles.each_row(extent) %}
    {% if name in located %}
    start_copy(to + ({{ base }} + r) * CHUNKS + (chunk ^ (r & 7)), {{ name }}(group, {{ row }}, k), {{ wanted }}, {{ "OVERLAPPING" if name == "left" else 0 }});
    {% else %}
    next_{{ name }}[i] = (chunk_t)(0);
    if ({{ wanted }}) next_{{ name }}[i] = {{ name }}(group, {{ row }}, k);
    {% endif %}
  {% endcall %}{% endfilter %}
{% endfor %}
  }
  END_BATCH();
{% if waits and not unit.is_asynchronous %}
  if (step == AHEAD - 1) {
    {{ tiles.fetch_batch(0) | trim | indent(4) }}
  }
{% endif %}

  {{ (product.await_earlier() if unit.is_asynchronous else multiply) | indent(2) }}

{% for name, row, extent, end, base in sides if name not in located %}
  if (step >= 0 && step < STEPS) {
  {% filter indent(4, true) %}{% call tiles.each_row(extent) %}
    to[({{ base }} + r) * CHUNKS + (chunk ^ (r & 7))] = {{ "eight_halves" if mode == "f16" else "as_uint4" }}(next_{{ name }}[i]);
  {% endcall %}{% endfilter %}
  }
{% endfor %}
}

{{ product.finish() }}
