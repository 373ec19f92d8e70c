#include "matmul.h"

#include <algorithm>

namespace skerry {
namespace {

// A task's rows stay in a core's second-level cache while its panels pass over them.
constexpr Index kTaskRowBytes = 192 * 1024;
// Enough tasks to even out the threads, but none so small that claiming it counts.
constexpr Index kTasksPerThread = 32;
constexpr Index kLeastTaskWeightBytes = 16 * 1024;

Index value_bytes(Format format) { return format == Format::kF32 ? 4 : 2; }

Index tile_rows(const Kernels& kernels, Format format) {
  return format == Format::kQ8 ? kernels.quantized_tile_rows : kernels.float_tile_rows;
}

Index prepared_row_bytes(Format format, Index inputs) {
  const Index block = format == Format::kQ8 ? sizeof(QuantizedBlock) : kBlock * sizeof(float);
  return divide_up(inputs, kBlock) * block;
}

PackedMatrix layout(const Kernels& kernels, Format format, Index rows, Index inputs, bool gated) {
  require(rows > 0 && inputs > 0 && (!gated || rows % 2 == 0), "not the shape of a matrix");
  const Index panel = 2 * kernels.lanes;
  const Index blocks = divide_up(inputs, kBlock);
  const Index block_bytes = format == Format::kQ8 ? kBlock + 2 : kBlock * value_bytes(format);
  return {.data = nullptr,
          .bias = nullptr,
          .format = format,
          .gated = gated,
          .inputs = inputs,
          .blocks = blocks,
          .panels = divide_up(rows, panel),
          .panel_bytes = panel * blocks * block_bytes};
}

}  // namespace

Index Matrix::bytes(const Kernels& kernels, Format format, Index rows, Index inputs, bool gated) {
  const PackedMatrix packed = layout(kernels, format, rows, inputs, gated);
  return packed.panels * packed.panel_bytes;
}

Index Matrix::scratch_bytes(const Kernels& kernels, Format format, Index rows, Index inputs) {
  return round_up(rows, tile_rows(kernels, format)) * prepared_row_bytes(format, inputs);
}

Matrix::Matrix(const Kernels& kernels, Format format, Index rows, Index inputs, bool gated,
               std::span<uint8_t> storage, std::span<const float> bias)
    : kernels_(kernels), rows_(rows), packed_(layout(kernels, format, rows, inputs, gated)) {
  require(std::ssize(storage) >= packed_.panels * packed_.panel_bytes, "storage is too small");
  packed_.data = storage.data();
  if (bias.empty()) return;
  require(std::ssize(bias) == rows, "the bias does not match the matrix");
  bias_.resize(packed_.panels * 2 * kernels.lanes);
  for (Index row = 0; row < rows; ++row) bias_[slot(row)] = bias[row];
  packed_.bias = bias_.data();
}

// Where a row lies among the panels' lanes.
Index Matrix::slot(Index row) const {
  if (!packed_.gated) return row;
  const Index lanes = kernels_.lanes, half = rows_ / 2, output = row % half;
  return output / lanes * 2 * lanes + row / half * lanes + output % lanes;
}

void Matrix::fill(Context& context, Index first_row, std::span<const uint8_t> values,
                  Format source) {
  const Index row_bytes = packed_.inputs * value_bytes(source);
  const Index rows = std::ssize(values) / row_bytes;
  require(source != Format::kQ8 && std::ssize(values) % row_bytes == 0, "not whole rows of floats");
  require(first_row >= 0 && first_row + rows <= rows_, "rows outside the matrix");
  context.for_rows(rows, packed_.inputs, 2 * kernels_.lanes, [&](Index row, float* widened) {
    kernels_.widen(widened, values.data() + row * row_bytes, source, packed_.inputs);
    kernels_.pack_row(packed_, slot(first_row + row), widened);
  });
}

void Matrix::embed(Context& context, Rows out, std::span<const int32_t> tokens) const {
  require(out.count == std::ssize(tokens) && out.width == packed_.inputs, "wrong output shape");
  for (int32_t token : tokens) require(token >= 0 && token < rows_, "token outside the table");
  context.for_rows(out.count, out.width, 1, [&](Index row, float*) {
    kernels_.unpack_row(packed_, slot(tokens[row]), out.data + row * out.width);
  });
}

void Matrix::multiply(Context& context, Rows out, Rows x, const Norm* norm, Activation activation,
                      bool accumulate) const {
  require(x.width == packed_.inputs, "the input does not match the matrix");
  require(out.count == x.count && out.width == rows_ / (packed_.gated ? 2 : 1),
          "wrong output shape");
  if (x.count == 0) return;

  const Index tile = tile_rows(kernels_, packed_.format);
  const Index row_bytes = prepared_row_bytes(packed_.format, x.width);
  uint8_t* prepared =
      context.shared.get<uint8_t>(scratch_bytes(kernels_, packed_.format, x.count, x.width));
  const Matmul job = {packed_, prepared, out, activation, accumulate};

  context.for_rows(x.count, x.width, tile, [&](Index row, float* normed) {
    const float* values = x.data + row * x.width;
    if (norm) kernels_.normalize(normed, values, x.width, *norm);
    kernels_.prepare_row(job, row, norm ? normed : values);
  });

  const Index most_rows = std::max(kTaskRowBytes / row_bytes, 8 * tile);
  const Index task_rows = round_up(divide_up(x.count, divide_up(x.count, most_rows)), tile);
  const Index row_groups = divide_up(x.count, task_rows);
  const Index wanted_groups = divide_up(kTasksPerThread * context.pool.threads(), row_groups);
  const Index task_panels =
      std::max(packed_.panels / wanted_groups,
               divide_up(kLeastTaskWeightBytes, packed_.panel_bytes * x.count));
  const Index panel_groups = divide_up(packed_.panels, task_panels);
  context.pool.run(row_groups * panel_groups, [&](Index task, Index) {
    const Index row = task / panel_groups * task_rows, panel = task % panel_groups * task_panels;
    kernels_.multiply(job, row, std::min(row + task_rows, x.count), panel,
                      std::min(panel + task_panels, packed_.panels));
  });
}

}  // namespace skerry
