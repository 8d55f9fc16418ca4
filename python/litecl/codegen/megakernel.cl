{# The megakernel runs a whole plan in one launch. A task is a share of the tiles of one chain. Each work
   group takes tasks in order from an atomic counter, and before it works on one, waits until all tasks of
   earlier dependency levels are done. It only ever waits for tasks that running groups hold, so the groups
   need not all be resident. The loop keeps next to nothing in registers while a tile function runs. #}
{# Calls the chain that `task` belongs to, which a binary search over the entries finds. #}
{% macro dispatch(part) %}
{% if part | length == 1 %}
  {% set entry = part[0] %}
{{ name }}_{{ entry.kind }}({% for pointer in entry.pointers %}{{ pointer.base }}, {{ pointer.offset // unit }}u, {% endfor %}task - {{ entry.first }}, done, {{ entry.needs }}, {{ "timestamps, " if timestamps }}scratch);
{% else %}
  {% set middle = part | length // 2 %}
if (task < {{ part[middle].first }}) {
  {{ dispatch(part[:middle]) | trim | indent(2) }}
} else {
  {{ dispatch(part[middle:]) | trim | indent(2) }}
}
{% endif %}
{% endmacro %}
#ifdef HAS_PTX
// If they were inlined, the tile functions would take half as long again to compile.
#define CALLED __attribute__((noinline))
INLINE int load_acquire(__global int* counter) {
  int value;
  asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
  return value;
}
// This has no branch, so that no warp diverges just before the loop's next barrier.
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
    // A timeout sets a high bit, which ends every other wait as well and tells the host.
    if (polls == {{ most_polls }}) atomic_or(done, 1 << 30);
  }
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
}

{% for kind in kinds %}
CALLED void {{ name }}_{{ loop.index0 }}(
    {% for type in kind.types %}__global char* base{{ loop.index0 }}, const uint at{{ loop.index0 }}, {% endfor +%}
    int tile, __global int* done, const int needs, {{ "__global ulong* timestamps, " if timestamps }}__local char* scratch) {
  const int tid = get_local_id(0);
  {% for type in kind.types %}
  {{ type }} p{{ loop.index0 }} = ({{ type }})(base{{ loop.index0 }} + (size_t)at{{ loop.index0 }} * {{ unit }});
  {% endfor %}
  await_levels(done, needs);
  {% if timestamps %}
  if (tid == 0) timestamps[2] = now();
  {% endif %}
  {% if kind.tiles > kind.tasks %}
  #pragma unroll 1
  for (; tile < {{ kind.tiles }}; tile += {{ kind.tasks }})
  {% endif %}
  {
  {% for call in kind.calls %}
    {{ call }}, tile, tid, scratch);
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  {% endfor %}
  }
  {% if timestamps %}
  if (tid == 0) timestamps[3] = now();
  {% endif %}
  count_release(done, tid == {{ group_size - 1 }});  // not thread 0, which meanwhile takes the next task
}

{% endfor %}
{% for section in sections %}
{{ "CALLED" if sections[1:] else "INLINE" }} void {{ name }}_section{{ loop.index0 }}(
    {% for base in section.bases %}__global char* {{ base }}, {% endfor +%}
    const int task, __global int* done, {{ "__global ulong* timestamps, " if timestamps }}__local char* scratch) {
  {{ dispatch(section.entries) | trim | indent(2) }}
}

{% endfor %}
{# The group size is not declared: given it, NVIDIA's assembler may spill registers so that two groups fit. #}
__kernel ITEM_BY_ITEM void {{ name }}({{ parameters | join(", ") }}) {
  __local float4 scratch[{{ scratch }}] __attribute__((aligned(32)));
  __local int taken;
  __global int* next = (__global int*)({{ control | join(" + ") }});
  __global int* done = (__global int*)({{ control | join(" + ") }} + {{ done_offset }});
  for (;;) {
    if (get_local_id(0) == 0) taken = atomic_inc(next);
    barrier(CLK_LOCAL_MEM_FENCE);
    const int task = taken;
    if (task >= {{ total }}) {
      // Each group takes one number past the last task. The last to do so is alone with the counters.
      if (task == {{ total - 1 }} + (int)get_num_groups(0)) {
        await_levels(done, {{ total }});
        if (get_local_id(0) == 0) {
          // A timeout's bit stays, since tasks of this launch may still be counted after this.
          *(__global int*)({{ report | join(" + ") }}) = atomic_and(done, 1 << 30);
          *next = 0;
        }
      }
      break;
    }
{% if timestamps %}
    __global ulong* timestamps = (__global ulong*)({{ timestamps | join(" + ") }}) + task * 4;
    if (get_local_id(0) == 0) timestamps[0] = get_group_id(0), timestamps[1] = now();
{% endif %}
{% for section in sections %}
    {{ "else " if not loop.first }}{{ "if (task < %d) " % loop.nextitem.entries[0].first if not loop.last -}}
    {{ name }}_section{{ loop.index0 }}({{ section.bases | join(", ") }}, task, done, {{ "timestamps, " if timestamps }}(__local char*)scratch);
{% endfor %}
  }
}
