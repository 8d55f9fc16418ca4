// These macros load and store halves as floats. On NVIDIA they use PTX on whole words, since its built-in
// functions move a vector of halves one element at a time.
#ifdef HAS_PTX
INLINE float from_halves(const ushort bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
INLINE float2 from_halves2(const uint word) {
  float low, high;
  asm("{ .reg .f16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }"
      : "=f"(low), "=f"(high) : "r"(word));
  return (float2)(low, high);
}
INLINE uint to_halves2(const float2 x) {
  uint word;
  asm("{ .reg .f16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h}; }"
      : "=r"(word) : "f"(x.x), "f"(x.y));
  return word;
}
INLINE float4 from_halves4(const uint2 words) { return (float4)(from_halves2(words.x), from_halves2(words.y)); }
INLINE float8 from_halves8(const uint4 words) { return (float8)(from_halves4(words.lo), from_halves4(words.hi)); }
INLINE uint2 to_halves4(const float4 x) { return (uint2)(to_halves2(x.lo), to_halves2(x.hi)); }
INLINE uint4 to_halves8(const float8 x) { return (uint4)(to_halves4(x.lo), to_halves4(x.hi)); }
#define LOAD_HALVES(width, space, words_t, at) from_halves##width(*(space const words_t*)(at))
#define LOAD_HALVES_IF(width, space, words_t, at, test, word, fill) \
  from_halves##width((test) ? *(space const words_t*)(at) : (words_t)(word))
#define WORDS_OF_HALVES(words) from_halves4(words)
#define ONE_OF_HALVES(space, at) from_halves(*(space const ushort*)(at))
#define STORE_HALVES(width, words_t, value, at) (*(__global words_t*)(at) = to_halves##width(value))
#else
INLINE float4 from_halves4(const uint2 words) { return vload_half4(0, (const half*)&words); }
#define WORDS_OF_HALVES(words) from_halves4(words)
#define LOAD_HALVES(width, space, words_t, at) vloada_half##width(0, at)
#define LOAD_HALVES_IF(width, space, words_t, at, test, word, fill) \
  ((test) ? vloada_half##width(0, at) : (float##width)(fill))
#define ONE_OF_HALVES(space, at) vload_half(0, at)
#define STORE_HALVES(width, words_t, value, at) vstorea_half##width##_rte(value, 0, at)
#endif
