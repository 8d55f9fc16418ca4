// These samplers and functions serve tensors that are stored in images.
__constant sampler_t INSIDE = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
__constant sampler_t ZERO_BEYOND = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;

INLINE float lane_of(const float4 texel, const int lane) {
  return lane < 2 ? (lane == 0 ? texel.s0 : texel.s1) : (lane == 2 ? texel.s2 : texel.s3);
}

// A write to an image of halves may round toward zero, whatever the device reports about its arithmetic.
// This returns the nearest half, with ties to even, which no rounding mode then changes.
INLINE float4 round_to_half(const float4 x) {
  const uint4 bits = as_uint4(x);
  const float4 normal = as_float4((bits + 0xFFFu + ((bits >> 13) & 1u)) & ~0x1FFFu);
  const float4 finite = select(normal, rint(x * 0x1p24f) * 0x1p-24f, fabs(x) < 0x1p-14f);
  return select(x * INFINITY, finite, fabs(x) < 65520.0f);
}
