__constant sampler_t INSIDE = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
__constant sampler_t ZERO_BEYOND = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;

INLINE float lane_of(const float4 texel, const int lane) {
  return lane < 2 ? (lane == 0 ? texel.s0 : texel.s1) : (lane == 2 ? texel.s2 : texel.s3);
}

// To the nearest value with the 11 significant bits of a half, which no rounding mode then changes.
INLINE float4 round_to_half(const float4 x) {
  return select(as_float4((as_uint4(x) + 0x1000u) & ~0x1FFFu), x, isnan(x));
}
