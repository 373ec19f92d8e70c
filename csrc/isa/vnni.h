// Products of bytes with VNNI, at any width. The layer before this file gives dot_bytes.
#pragma once

namespace skerry {
namespace {

// VNNI multiplies unsigned bytes by signed ones, so weights are stored plus 128, and a dot product
// starts from minus 128 times the sum of the activations.
constexpr int kWeightOffset = 128;
// It also starts from the bits of this float, whose last place is worth 1. The integer sum then
// reads as a float with no conversion, and one fused operation takes the constant off and scales
// the rest. That is exact, since an f16 scale times this constant is.
constexpr float kBias = 0x1.8p23f;
constexpr int32_t kBiasBits = 0x4b400000;

using WeightBytes = Ints;
SKERRY_INLINE WeightBytes load_weights(const void* p) { return load_ints(p); }
SKERRY_INLINE Ints dot_start(const QuantizedBlock& block) { return splat_int(block.start); }
SKERRY_INLINE Floats scale_dot(Ints sums, Floats scales) {
  return mul_add(reinterpret_cast<Floats>(sums), scales, mul(scales, splat(-kBias)));
}

// A narrow format's scale has at most 19 bits, so the same holds for it.
SKERRY_INLINE int32_t narrow_start(const int8_t* values, Index count, int offset) {
  return kBiasBits - offset * sum_bytes(values, count);
}
SKERRY_INLINE Ints dot_narrow(Ints sums, Ints weights, Ints activations) {
  return dot_bytes(sums, weights, activations);
}
SKERRY_INLINE Floats scale_narrow(Ints sums, Floats scales) { return scale_dot(sums, scales); }

}  // namespace
}  // namespace skerry
