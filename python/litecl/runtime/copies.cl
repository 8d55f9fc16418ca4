// Makes a dense copy of a tensor whose elements lie at any strides. A thread moves one ELEMENT.
// `shape` and `strides` begin with the last axis, and `first` is the place of the first element.
__kernel void gather(__global const ELEMENT* in, __global ELEMENT* out, const int8 shape, const int8 strides,
                     const int first, const int count) {
  const int index = get_global_id(0);
  if (index >= count) return;
  int extents[8], steps[8], rest = index, at = first;
  vstore8(shape, 0, extents);
  vstore8(strides, 0, steps);
  for (int axis = 0; axis < 8; ++axis) {
    at += rest % extents[axis] * steps[axis];
    rest /= extents[axis];
  }
  out[index] = in[at];
}
