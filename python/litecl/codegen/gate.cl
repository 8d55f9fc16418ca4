// A gate holds what a task of a megakernel waits for. Outside a megakernel it is open.
typedef struct {
  __global int* done;  // the count of finished tasks
  int needs, most_polls;
  __global ulong* opened;  // where to record the time, if anywhere
  // Once the wait is over, the first thread takes the group's next task from this counter, if there is one.
  // That hides the counter's latency behind the work.
  __global int* next;
  int* next_task;
} gate_t;
#define OPEN_GATE ((gate_t){0, 0, 0, 0, 0, 0})

#ifdef HAS_PTX
INLINE int load_acquire(__global int* counter) {
  int value;
  asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
  return value;
}
// Unlike `atomic_inc`, this does not wait for its result.
INLINE void take_number(__global int* counter, const int wanted, int* number) {
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %2, 0; @p atom.relaxed.gpu.global.add.s32 %0, [%1], 1; }"
               : "+r"(*number) : "l"(counter), "r"(wanted));
}
INLINE ulong now(void) {
  ulong time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time) : : "memory");
  return time;
}
#else  // a CPU driver that emulates such a GPU
INLINE int load_acquire(__global int* counter) { return atomic_add(counter, 0); }
INLINE void take_number(__global int* counter, const int wanted, int* number) {
  if (wanted) *number = atomic_inc(counter);
}
INLINE ulong now(void) { return 0; }
#endif

INLINE void await(const gate_t gate) {
  if (get_local_id(0) < 32 && gate.needs) {  // a whole warp, which polls as one
    int polls = 0;
    #pragma unroll 1
    while (load_acquire(gate.done) < gate.needs && polls < gate.most_polls) ++polls;
    // A timeout sets a high bit, which ends every other wait as well and tells the host.
    if (polls == gate.most_polls) atomic_or(gate.done, 1 << 30);
  }
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
  if (gate.next_task) take_number(gate.next, get_local_id(0) == 0 && gate.needs, gate.next_task);
  if (gate.opened && get_local_id(0) == 0) *gate.opened = now();
}
