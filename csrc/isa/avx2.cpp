// The vector layer for AVX2 alone, which builds its dot products from two or three instructions.
#include "isa/avx2.h"

namespace skerry {
namespace {

// A tile is two vectors wide. 8-bit: 8 integer sums, 2 weights with their magnitudes, a broadcast,
// a product and the ones. The float sums are touched once a block and can live on the stack.
constexpr int kQuantizedTileRows = 4;
// Floats and attention: 12 sums, 2 operands, a broadcast and a product.
constexpr int kFloatTileRows = 6;

SKERRY_INLINE Ints dot_words(Ints sums, Ints a, Ints b) {
  // Given the intrinsic, GCC reorders a block's additions into a tree, and spills the products.
  asm("vpaddd %1, %0, %0" : "+x"(sums) : "x"(_mm256_madd_epi16(a, b)));
  return sums;
}

// The byte multiply takes one unsigned operand, and saturates a pair's sum at 16 bits. Weights
// plus 128 would overflow it. So a weight's sign moves to the activation: 2 x 127 x 127 fits.
constexpr int kWeightOffset = 0;

SKERRY_INLINE void store_block(QuantizedBlock& block, const Ints (&values)[kBlock / kLanes]) {
  store_bytes(block.values, values);
}

struct WeightBytes {
  Ints signs;
  Ints magnitudes;
};
SKERRY_INLINE WeightBytes load_weights(const void* p) {
  const Ints weights = load_ints(p);
  return {weights, _mm256_abs_epi8(weights)};
}
SKERRY_INLINE Ints dot_start(const QuantizedBlock&) { return _mm256_setzero_si256(); }
SKERRY_INLINE Ints dot_bytes(Ints sums, WeightBytes weights, Ints activations) {
  const Ints pairs =
      _mm256_maddubs_epi16(weights.magnitudes, _mm256_sign_epi8(activations, weights.signs));
  return dot_words(sums, pairs, _mm256_set1_epi16(1));
}
SKERRY_INLINE Floats scale_dot(Ints sums, Floats scales) { return mul(to_floats(sums), scales); }

// Narrow weights are summed in 16 bits, two sums a lane. These may wrap on the way, but with the
// offset taken off they end within 16 x 16 x 127, or 8 x 32 x 127 for 6 bits.
SKERRY_INLINE int32_t narrow_start(const int8_t* values, Index count, int offset) {
  int low = 0, high = 0;
  for (Index i = 0; i < count; i += 4) {
    low += values[i] + values[i + 1];
    high += values[i + 2] + values[i + 3];
  }
  return int32_t(uint16_t(-offset * low) | uint32_t(-offset * high) << 16);
}
SKERRY_INLINE Ints dot_narrow(Ints sums, Ints weights, Ints activations) {
  asm("vpaddw %1, %0, %0" : "+x"(sums) : "x"(_mm256_maddubs_epi16(weights, activations)));
  return sums;
}
SKERRY_INLINE Floats scale_narrow(Ints sums, Floats scales) {
  return scale_dot(_mm256_madd_epi16(sums, _mm256_set1_epi16(1)), scales);
}

}  // namespace
}  // namespace skerry

#include "loops/table.h"

const skerry::Kernels skerry::kAvx2Kernels = make_kernels("avx2");
