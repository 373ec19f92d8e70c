// Rows of weights and activations, into and out of the layouts that the tiles read.
//
// A block of a panel, by format:
//   8-bit      [input / 4][output][4] bytes, then an f16 scale for each output
//   bf16       [input][lane][2], with the first vector in each lane's low half
//   f16, f32   [input][output]
#pragma once

#include "loops/elementwise.h"

namespace skerry {
namespace {

constexpr Index kPanel = 2 * kLanes;
constexpr Index kBlockVectors = kBlock / kLanes;
constexpr Index kQuantizedBlockBytes = kPanel * (kBlock + 2);

struct FloatBlock {
  float values[kBlock];
};

SKERRY_INLINE float from_bf16(uint16_t x) { return reinterpret<float>(uint32_t(x) << 16); }

void widen(float* out, const uint8_t* values, Format format, Index count) {
  if (format == Format::kBF16) {
    for (Index i = 0; i < count; ++i) out[i] = from_bf16(read<uint16_t>(values + 2 * i));
  } else if (format == Format::kF16) {
    Index i = 0;
    for (; i + kLanes <= count; i += kLanes) store(out + i, load_f16(values + 2 * i));
    for (; i < count; ++i) out[i] = from_f16(read<uint16_t>(values + 2 * i));
  } else {
    memcpy(out, values, count * sizeof(float));
  }
}

// Calls body(index, vectors) for each block of a row, with zeros past the row's end.
template <class Body>
SKERRY_INLINE void for_blocks(const float* row, Index width, Body body) {
  for (Index start = 0; start < width; start += kBlock) {
    const float* values = row + start;
    FloatBlock padded;
    if (width - start < kBlock) {
      padded = {};
      memcpy(padded.values, values, (width - start) * sizeof(float));
      values = padded.values;
    }
    Floats vectors[kBlockVectors];
    SKERRY_UNROLL
    for (Index v = 0; v < kBlockVectors; ++v) vectors[v] = load(values + v * kLanes);
    body(start / kBlock, vectors);
  }
}

SKERRY_INLINE float block_step(const Floats (&values)[kBlockVectors]) {
  Floats most = magnitude(values[0]);
  SKERRY_UNROLL
  for (Index v = 1; v < kBlockVectors; ++v) most = max(most, magnitude(values[v]));
  return max_lanes(most) * (1.0f / 127);
}

SKERRY_INLINE void quantize(QuantizedBlock& block, const Floats (&values)[kBlockVectors],
                            float step) {
  const Floats inverse = splat(1 / greater(1e-30f, step));
  Ints rounded[kBlockVectors];
  SKERRY_UNROLL
  for (Index v = 0; v < kBlockVectors; ++v) rounded[v] = round_to_ints(mul(values[v], inverse));
  store_block(block, rounded);
  block.scale = step;
}

// Where one output's weights lie.
struct PackedRow {
  uint8_t* panel;
  Index lane;

  PackedRow(const PackedMatrix& matrix, Index slot)
      : panel(matrix.data + slot / kPanel * matrix.panel_bytes), lane(slot % kPanel) {}

  uint8_t* four_bytes(Index block, Index group) const {
    return panel + block * kQuantizedBlockBytes + (group * kPanel + lane) * 4;
  }
  uint16_t& scale(Index block) const {
    return reinterpret_cast<uint16_t*>(panel + block * kQuantizedBlockBytes +
                                       kPanel * kBlock)[lane];
  }
  uint16_t& bf16(Index input) const {
    return reinterpret_cast<uint16_t*>(panel)[input * kPanel + lane % kLanes * 2 + lane / kLanes];
  }
  uint16_t& f16(Index input) const {
    return reinterpret_cast<uint16_t*>(panel)[input * kPanel + lane];
  }
  float& f32(Index input) const { return reinterpret_cast<float*>(panel)[input * kPanel + lane]; }
};

constexpr uint32_t kOffsetBytes = kWeightOffset * 0x01010101u;

// The matrix starts out as zeros, and a float format is never narrower than the row's source.
void pack_row(const PackedMatrix& matrix, Index slot, const float* row) {
  const PackedRow packed(matrix, slot);
  const Index inputs = matrix.inputs;
  switch (matrix.format) {
    case Format::kQ8:
      return for_blocks(row, inputs, [&](Index index, const Floats(&values)[kBlockVectors]) {
        // Values are rounded against the scale as stored, which must not leave any above 127.
        const float step = block_step(values);
        uint16_t scale = to_f16(step);
        if (from_f16(scale) * 127.49f < step * 127) ++scale;
        QuantizedBlock block;
        quantize(block, values, from_f16(scale));
        packed.scale(index) = scale;
        for (Index group = 0; group < kBlock / 4; ++group) {
          const uint32_t bytes = read<uint32_t>(block.values + 4 * group) ^ kOffsetBytes;
          memcpy(packed.four_bytes(index, group), &bytes, 4);
        }
      });
    case Format::kBF16:
      for (Index i = 0; i < inputs; ++i) packed.bf16(i) = reinterpret<uint32_t>(row[i]) >> 16;
      return;
    case Format::kF16:
      for (Index i = 0; i < inputs; ++i) packed.f16(i) = to_f16(row[i]);
      return;
    case Format::kF32:
      for (Index i = 0; i < inputs; ++i) packed.f32(i) = row[i];
      return;
  }
}

void unpack_row(const PackedMatrix& matrix, Index slot, float* row) {
  const PackedRow packed(matrix, slot);
  const Index inputs = matrix.inputs;
  switch (matrix.format) {
    case Format::kQ8:
      for (Index i = 0; i < inputs; ++i) {
        const auto value =
            int8_t(packed.four_bytes(i / kBlock, i % kBlock / 4)[i % 4] ^ kWeightOffset);
        row[i] = value * from_f16(packed.scale(i / kBlock));
      }
      return;
    case Format::kBF16:
      for (Index i = 0; i < inputs; ++i) row[i] = from_bf16(packed.bf16(i));
      return;
    case Format::kF16:
      for (Index i = 0; i < inputs; ++i) row[i] = from_f16(packed.f16(i));
      return;
    case Format::kF32:
      for (Index i = 0; i < inputs; ++i) row[i] = packed.f32(i);
      return;
  }
}

// A row's first block. Its next one is TileRows further on.
template <class Block, int TileRows>
SKERRY_INLINE Block* prepared_row(const Matmul& job, Index row) {
  const Index tile_start = row / TileRows * TileRows * job.matrix.blocks;
  return reinterpret_cast<Block*>(job.prepared) + tile_start + row % TileRows;
}

void prepare_row(const Matmul& job, Index row, const float* values) {
  if (job.matrix.format == Format::kQ8) {
    auto* blocks = prepared_row<QuantizedBlock, kQuantizedTileRows>(job, row);
    for_blocks(values, job.matrix.inputs, [&](Index index, const Floats(&block)[kBlockVectors]) {
      quantize(blocks[index * kQuantizedTileRows], block, block_step(block));
    });
  } else {
    auto* blocks = prepared_row<FloatBlock, kFloatTileRows>(job, row);
    for_blocks(values, job.matrix.inputs, [&](Index index, const Floats(&block)[kBlockVectors]) {
      memcpy(&blocks[index * kFloatTileRows], block, sizeof(FloatBlock));
    });
  }
}

}  // namespace
}  // namespace skerry
