// Converts frames to a model's input: it converts colours, samples bilinearly, and looks each level up in a
// table that normalises and quantises it. A thread makes one pixel. Only the frames' FORMAT and the type of the
// result's ELEMENTs are compiled in, so that a new size or region needs no build.

// Returns red, green and blue.
int3 pixel_at(__global const uchar* frame, const int x, const int y, const int2 size) {
#if defined(NV12) || defined(I420)
  __global const uchar* chroma = frame + size.x * size.y;
#ifdef NV12
  const int at = y / 2 * size.x + x / 2 * 2, gap = 1;
#else
  const int at = y / 2 * (size.x / 2) + x / 2, gap = size.x * size.y / 4;
#endif
  // BT.601 with the limited range, in units of 2^-20.
  const int luma = max(frame[y * size.x + x] - 16, 0) * 1220542 + (1 << 19);
  const int u = chroma[at] - 128, v = chroma[at + gap] - 128;
  return clamp((luma + (int3)(1673527 * v, -852492 * v - 409993 * u, 2116026 * u)) >> 20, 0, 255);
#elif defined(GRAY)
  return (int3)(frame[y * size.x + x]);
#else
  __global const uchar* bytes = frame + (y * size.x + x) * PIXEL_BYTES;
#if defined(BGR) || defined(BGRA)
  return (int3)(bytes[2], bytes[1], bytes[0]);
#else
  return (int3)(bytes[0], bytes[1], bytes[2]);
#endif
#endif
}

float3 sample_at(__global const uchar* frame, const int x, const int y, const int2 size, const int channels) {
  const int3 rgb = pixel_at(frame, clamp(x, 0, size.x - 1), clamp(y, 0, size.y - 1), size);
  if (channels == 3) return convert_float3(rgb);
  return (float3)((rgb.x * 9798 + rgb.y * 19235 + rgb.z * 3735 + (1 << 14)) >> 15);
}

// `map` takes a pixel of the result to the frame: x = s0 * column + s1 * row + s2, and y likewise by s4 to s6.
// Only the result's pixels in `box` (left, top, right, bottom) show the frame.
// `source` is the frames' width, height, bytes and count. `result` is its width, height and channels, then the
// strides of its pixels and its channels, whether red comes last, and the fill as one byte for each colour.
__kernel void resample(__global const uchar* frames, __global ELEMENT* out, __global const ELEMENT* table,
                       const int8 result, const int4 source, const int4 box, const float8 map) {
  const int pixels = result.s0 * result.s1, channels = result.s2;
  const int number = get_global_id(1), pixel = get_global_id(0);
  if (pixel >= pixels) return;
  const int column = pixel % result.s0, row = pixel / result.s0;
  const float2 at = (float2)(map.s0 * column + map.s1 * row + map.s2, map.s4 * column + map.s5 * row + map.s6);

  int3 levels = (int3)(result.s6, result.s6 >> 8, result.s6 >> 16) & 255;
  if (column >= box.x && row >= box.y && column < box.z && row < box.w && at.x >= -0.5f && at.y >= -0.5f &&
      at.x <= source.x - 0.5f && at.y <= source.y - 0.5f) {
    __global const uchar* frame = frames + (size_t)number * source.z;
    const float2 corner = floor(at), t = at - corner;
    const int x = corner.x, y = corner.y;
    const float3 top = mix(sample_at(frame, x, y, source.xy, channels),
                           sample_at(frame, x + 1, y, source.xy, channels), t.x);
    const float3 bottom = mix(sample_at(frame, x, y + 1, source.xy, channels),
                              sample_at(frame, x + 1, y + 1, source.xy, channels), t.x);
    levels = clamp(convert_int3(mix(top, bottom, t.y) + 0.5f), 0, 255);
    if (result.s5) levels = levels.zyx;
  }
  out += (size_t)number * pixels * channels + pixel * result.s3;
  out[0] = table[levels.x];
  if (channels == 3) {
    out[result.s4] = table[256 + levels.y];
    out[2 * result.s4] = table[512 + levels.z];
  }
}
