{# A whole plan as one launch. Each group draws tickets in order, and before it works on one, waits until
   all tickets of earlier levels are done. It only ever waits for tickets that running groups hold, so the
   groups need not all be resident. #}
{% macro look_up(part) %}
{% if part | length == 1 %}
{% set entry = part[0] %}
kind = {{ entry.kind }}, needs = {{ entry.needs }}, tiles = {{ entry.tiles }}, stride = {{ entry.tickets }}, tile = ticket - {{ entry.first }};
{% for pointer in entry.pointers %}
at{{ loop.index0 }} = {{ pointer.offset }}u;{{ " base%d = %s;" % (loop.index0, pointer.base) if not bases[entry.kind][loop.index0] }}
{% endfor %}
{% for range in entry.coming if prefetches %}
coming[{{ loop.index0 }}] = {{ range.base }}, skip[{{ loop.index0 }}] = {{ range.offset }}u, size[{{ loop.index0 }}] = {{ range.size }}u;
{% endfor %}
{% else %}
{% set middle = part | length // 2 %}
if (ticket < {{ part[middle].first }}) {
  {{ look_up(part[:middle]) | trim | indent(2) }}
} else {
  {{ look_up(part[middle:]) | trim | indent(2) }}
}
{% endif %}
{% endmacro %}
{% macro stamp(word, value="now()") %}
{% if stamps %}
if (tid == 0) ((__global ulong*)({{ stamps | join(" + ") }}))[ticket * 4 + {{ word }}] = {{ value }};
{% endif %}
{% endmacro %}
#if defined(__NV_CL_C_VERSION) || defined(cl_nv_pragma_unroll)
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
INLINE void prefetch_share(__global const char* weights, const uint size, const uint part, const uint parts) {
  const uint share = (size / parts + 1024) & ~1023u, first = part * share;
  if (get_local_id(0) == 32 && first < size) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" : : "l"(weights + first), "r"(min(share, size - first)));
  }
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
#define prefetch_share(weights, size, part, parts)
INLINE ulong now(void) { return 0; }
#endif

{% for kind in kinds %}
CALLED void {{ name }}_{{ loop.index0 }}(
    {% for type in kind.types %}{{ type }} p{{ loop.index0 }}, {% endfor %}const int tile, __local char* scratch) {
  const int tid = get_local_id(0);
  {% for call in kind.calls %}
    {% if not loop.first %}
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    {% endif %}
  {{ call }}, tile, tid, scratch);
  {% endfor %}
}

{% endfor %}
__kernel __attribute__((reqd_work_group_size({{ group_size }}, 1, 1)))
void {{ name }}({{ parameters | join(", ") }}) {
  __local float4 scratch[{{ scratch }}] __attribute__((aligned(32)));
  __local int drawn;
  __global int* next = (__global int*)({{ control | join(" + ") }});
  __global int* done = (__global int*)({{ control | join(" + ") }} + {{ done_offset }});
  const int tid = get_local_id(0);
  for (;;) {
    if (tid == 0) drawn = atomic_inc(next);
    barrier(CLK_LOCAL_MEM_FENCE);
    const int ticket = drawn;
    if (ticket >= {{ total }}) break;
    {{ stamp(0, "get_group_id(0)") }}{{ stamp(1) }}
    int kind, needs, tiles, stride, tile;
{% for slot in range(slots) %}
    __global char* base{{ slot }} = 0;
    uint at{{ slot }} = 0;
{% endfor %}
{% if prefetches %}
    __global char* coming[2] = { 0, 0 };
    uint skip[2] = { 0, 0 }, size[2] = { 0, 0 };
{% endif %}
    {{ look_up(entries) | trim | indent(4) }}
{% if prefetches %}
    prefetch_share(coming[0] + skip[0], size[0], tile, stride);
    prefetch_share(coming[1] + skip[1], size[1], tile, stride);
{% endif %}

    if (tid < 32) {  // a whole warp, which polls as one
      int polls = 0;
      while (load_acquire(done) < needs && polls < {{ most_polls }}) ++polls;
      // Giving up ends every other wait as well, and the count then tells the host.
      if (polls == {{ most_polls }}) atomic_or(done, 1 << 30);
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    {{ stamp(2) }}
    for (; tile < tiles; tile += stride) {
      switch (kind) {
{% for kind in kinds %}
  {% set base = bases[loop.index0] %}
        case {{ loop.index0 }}:
          {{ name }}_{{ loop.index0 }}({% for type in kind.types %}({{ type }})({{ base[loop.index0] or "base%d" % loop.index0 }} + at{{ loop.index0 }}), {% endfor %}tile, (__local char*)scratch);
          break;
{% endfor %}
      }
      barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    }
    {{ stamp(3) }}
    count_release(done, tid == {{ group_size - 1 }});  // beside the thread that draws the next ticket
  }
}
