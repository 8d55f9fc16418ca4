{# Computes an RNN or LSTM. A tile is one sequence of the batch, which a work group takes through all its
   steps. The threads share the cells, and the gates and the state stay in local memory. #}
{% macro sync() %}{{ "barrier(CLK_LOCAL_MEM_FENCE);" if THREADS > 1 }}{% endmacro %}
{% macro each(count) %}for (int j = tid; j < {{ count }}; j += THREADS){% endmacro %}
{# As on the CPU, a NaN is clipped to the upper limit. #}
{% macro clipped(value, limit) %}{{ "fmax(fmin(%s, %s), -%s)" % (value, limit, limit) if limit else value }}{% endmacro %}
{% macro logistic(value) %}{{ activations.logistic.format(value) }}{% endmacro %}

{# For layer normalisation, every thread computes a gate's mean and scale for itself. #}
{% macro statistics(g) %}
{% if "gain" in roles %}
  float mean{{ g }} = 0, scale{{ g }} = 0;
  for (int k = 0; k < CELLS; ++k) mean{{ g }} += gates[{{ g }} * CELLS + k];
  mean{{ g }} /= CELLS;
  for (int k = 0; k < CELLS; ++k) scale{{ g }} += pown(gates[{{ g }} * CELLS + k] - mean{{ g }}, 2);
  scale{{ g }} = rsqrt(scale{{ g }} / CELLS + 1e-8f);
{% endif %}
{% endmacro %}

{% macro gate(g) %}
{% if "gain" in roles %}
((gates[{{ g }} * CELLS + j] - mean{{ g }}) * scale{{ g }} * gain({{ g }}, j) + shift({{ g }}, j))
{%- else %}
gates[{{ g }} * CELLS + j]
{%- endif %}
{% endmacro %}

{% macro emit(value) %}store(output[j] = {{ value }}, tile, step * OUTPUTS + j);{% endmacro %}
__local float* gates = (__local float*)scratch;
__local float* output = gates + GATES * CELLS;
{{ each("OUTPUTS") }} output[j] = first_output(tile, j);
{% if GATES > 1 %}
__local float* cell = output + OUTPUTS;
{{ each("CELLS") }} cell[j] = first_cell(tile, j);
{% endif %}

for (int step = 0; step < STEPS; ++step) {
  {{ sync() }}
  {{ each("GATES * CELLS / WIDTH") }} {
    acc_t sum = drive(tile, step, j * WIDTH);
    for (int k = 0; k < OUTPUTS; ++k) sum += output[k] * feedback(k, j * WIDTH);
    {{ "vstore%d(sum, j, gates)" % WIDTH if WIDTH > 1 else "gates[j] = sum" }};
  }
  {{ sync() }}
{% if GATES == 1 %}
  {{ each("CELLS") }} {{ emit(activation.format("gates[j]")) }}
{% else %}
  {% if "peephole" in roles %}
  {{ each("CELLS") }} {
    gates[j] += peephole(0, j) * cell[j];
    gates[CELLS + j] += peephole(1, j) * cell[j];
  }
  {{ sync() }}
  {% endif %}
{{ statistics(0) }}{{ statistics(1) }}{{ statistics(2) }}
  {{ each("CELLS") }} {
    const float candidate = {{ gate(2) }};
    const float next = {{ logistic(gate(1)) }} * cell[j] + {{ logistic(gate(0)) }} * {{ activation.format("candidate") }};
    cell[j] = {{ clipped("next", cell_clip) }};
  {% if "peephole" in roles %}
    gates[3 * CELLS + j] += peephole(3, j) * cell[j];
  {% endif %}
  }
  {{ sync() if "gain" in roles }}
{{ statistics(3) }}
  {{ each("CELLS") }} {
    const float hidden = {{ logistic(gate(3)) }} * {{ activation.format("cell[j]") }};
    {{ "gates[j] = hidden;" if "projection" in roles else emit("hidden") }}
  }
  {% if "projection" in roles %}
  {{ sync() }}
  {{ each("OUTPUTS") }} {
    float sum = {{ "projection_bias(j)" if "projection_bias" in roles else 0 }};
    for (int k = 0; k < CELLS; ++k) sum += gates[k] * projection(k, j);
    {{ emit(clipped("sum", projection_clip)) }}
  }
  {% endif %}
{% endif %}
}
{% if GATES > 1 %}
{{ each("CELLS") }} store(cell[j], tile, STEPS * OUTPUTS + j);
{% endif %}
