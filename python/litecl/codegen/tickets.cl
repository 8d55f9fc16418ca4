{# A whole plan as one launch. Each group draws tickets in order, and before it works on one, waits until
   all tickets of earlier levels are done. It only ever waits for tickets that running groups hold, so the
   groups need not all be resident. The loop keeps next to nothing in registers while a body runs. #}
{% macro look_up(part) %}
{% if part | length == 1 %}
  {% set entry = part[0] %}
{{ name }}_{{ entry.kind }}({% for pointer in entry.pointers %}{{ pointer.base }}, {{ pointer.offset // unit }}u, {% endfor %}ticket - {{ entry.first }}, done, {{ entry.needs }}, {{ "stamps, " if stamps }}scratch);
{% else %}
  {% set middle = part | length // 2 %}
if (ticket < {{ part[middle].first }}) {
  {{ look_up(part[:middle]) | trim | indent(2) }}
} else {
  {{ look_up(part[middle:]) | trim | indent(2) }}
}
{% endif %}
{% endmacro %}
#ifdef HAS_PTX
// Inlined, the bodies would take half as long again to compile.
#define CALLED __attribute__((noinline))
INLINE int load_acquire(__global int* counter) {
  int value;
  asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
  return value;
}
// Without a branch, so that no warp parts just before the loop's next barrier.
INLINE void count_release(__global int* counter, const int wanted) {
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %1, 0; @p red.release.gpu.global.add.s32 [%0], 1; }"
               : : "l"(counter), "r"(wanted) : "memory");
}
INLINE ulong now(void) {
  ulong time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time) : : "memory");
  return time;
}
#else  // a CPU driver that emulates such a GPU
#define CALLED INLINE
INLINE int load_acquire(__global int* counter) { return atomic_add(counter, 0); }
INLINE void count_release(__global int* counter, const int wanted) { if (wanted) atomic_inc(counter); }
INLINE ulong now(void) { return 0; }
#endif

INLINE void await_levels(__global int* done, const int needs) {
  if (get_local_id(0) < 32) {  // a whole warp, which polls as one
    int polls = 0;
    #pragma unroll 1
    while (load_acquire(done) < needs && polls < {{ most_polls }}) ++polls;
    // Giving up ends every other wait as well, and the count then tells the host.
    if (polls == {{ most_polls }}) atomic_or(done, 1 << 30);
  }
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
}

{% for kind in kinds %}
CALLED void {{ name }}_{{ loop.index0 }}(
    {% for type in kind.types %}__global char* base{{ loop.index0 }}, const uint at{{ loop.index0 }}, {% endfor +%}
    int tile, __global int* done, const int needs, {{ "__global ulong* stamps, " if stamps }}__local char* scratch) {
  const int tid = get_local_id(0);
  {% for type in kind.types %}
  {{ type }} p{{ loop.index0 }} = ({{ type }})(base{{ loop.index0 }} + (size_t)at{{ loop.index0 }} * {{ unit }});
  {% endfor %}
  await_levels(done, needs);
  {% if stamps %}
  if (tid == 0) stamps[2] = now();
  {% endif %}
  {% if kind.tiles > kind.tickets %}
  #pragma unroll 1
  for (; tile < {{ kind.tiles }}; tile += {{ kind.tickets }})
  {% endif %}
  {
  {% for call in kind.calls %}
    {{ call }}, tile, tid, scratch);
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  {% endfor %}
  }
  {% if stamps %}
  if (tid == 0) stamps[3] = now();
  {% endif %}
  count_release(done, tid == {{ group_size - 1 }});  // beside the thread that draws the next ticket
}

{% endfor %}
{% for section in sections %}
{{ "CALLED" if sections[1:] else "INLINE" }} void {{ name }}_section{{ loop.index0 }}(
    {% for base in section.bases %}__global char* {{ base }}, {% endfor +%}
    const int ticket, __global int* done, {{ "__global ulong* stamps, " if stamps }}__local char* scratch) {
  {{ look_up(section.entries) | trim | indent(2) }}
}

{% endfor %}
{# Told the size of a group, NVIDIA's assembler may leave room for two, and spill registers for that. #}
__kernel void {{ name }}({{ parameters | join(", ") }}) {
  __local float4 scratch[{{ scratch }}] __attribute__((aligned(32)));
  __local int drawn;
  __global int* next = (__global int*)({{ control | join(" + ") }});
  __global int* done = (__global int*)({{ control | join(" + ") }} + {{ done_offset }});
  for (;;) {
    if (get_local_id(0) == 0) drawn = atomic_inc(next);
    barrier(CLK_LOCAL_MEM_FENCE);
    const int ticket = drawn;
    if (ticket >= {{ total }}) break;
{% if stamps %}
    __global ulong* stamps = (__global ulong*)({{ stamps | join(" + ") }}) + ticket * 4;
    if (get_local_id(0) == 0) stamps[0] = get_group_id(0), stamps[1] = now();
{% endif %}
{% for section in sections %}
    {{ "else " if not loop.first }}{{ "if (ticket < %d) " % loop.nextitem.entries[0].first if not loop.last -}}
    {{ name }}_section{{ loop.index0 }}({{ section.bases | join(", ") }}, ticket, done, {{ "stamps, " if stamps }}(__local char*)scratch);
{% endfor %}
  }
}
