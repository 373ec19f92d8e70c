// Floats to Q4_0 and Q4_K. Each lane works on a block of its own.
#pragma once

#include "loops/packing.h"

namespace skerry {
namespace {

// A block's weights are scale x level + base.
struct Grid {
  Floats scale;
  Floats base;
};

struct Blocks {
  Floats values[kBlock];
  Floats lowest;
  Floats highest;

  // Lanes past `count` blocks hold zeros.
  Blocks(const float* row, Index count) : lowest(splat(0.0f)), highest(splat(0.0f)) {
    alignas(64) float turned[kBlock][kLanes] = {};
    for (Index block = 0; block < count; ++block) {
      for (Index i = 0; i < kBlock; ++i) turned[i][block] = row[block * kBlock + i];
    }
    for (Index i = 0; i < kBlock; ++i) {
      values[i] = load(turned[i]);
      lowest = min(lowest, values[i]);
      highest = max(highest, values[i]);
    }
  }
};

SKERRY_INLINE Floats ratio_or_zero(Floats a, Floats b) {
  return if_less(magnitude(b), splat(1e-30f), splat(0.0f), divide(a, b));
}

// The nearest of 16 levels from `Least` on.
template <int Least>
struct Levels {
  Floats slope;
  Floats intercept;

  SKERRY_INLINE explicit Levels(Grid grid)
      : slope(ratio_or_zero(splat(1.0f), grid.scale)),
        intercept(sub(splat(0.0f), mul(grid.base, slope))) {}

  SKERRY_INLINE Floats of(Floats x) const {
    const Floats level = min(max(mul_add(x, slope, intercept), splat(Least)), splat(Least + 15));
    return sub(add(level, splat(0x1.8p23f)), splat(0x1.8p23f));
  }

  // Four values' levels, counted from the least, as the bytes of a word.
  SKERRY_INLINE Ints word(const Floats* four) const {
    Ints word = splat_int(0);
    SKERRY_UNROLL
    for (int i = 0; i < 4; ++i) {
      word = either(word, shift_left(round_to_ints(sub(of(four[i]), splat(Least))), 8 * i));
    }
    return word;
  }
};

// Rounds to each grid that it is offered, fits a new grid to those levels by least squares, and
// keeps the fit that errs least. An error in a large weight harms a model more, so it counts more.
template <int Least>
struct Search {
  static constexpr bool kHasBase = Least == 0;

  const Floats* x;
  Floats importance[kBlock];
  Floats sum_w = splat(0.0f), sum_x = splat(0.0f);
  Floats least_error = splat(INFINITY);
  Grid best = {splat(NAN), splat(0.0f)};  // stays so for weights that are not finite

  explicit Search(const Blocks& blocks) : x(blocks.values) {
    const Floats unit = ratio_or_zero(splat(1.0f), sub(blocks.highest, blocks.lowest));
    Floats sizes = splat(0.0f);
    for (Index i = 0; i < kBlock; ++i) sizes = add(sizes, magnitude(x[i]));
    const Floats floor = mul_add(sizes, mul(unit, splat(1.0f / kBlock)), splat(0.01f));
    for (Index i = 0; i < kBlock; ++i) {
      importance[i] = mul_add(magnitude(x[i]), unit, floor);
      sum_w = add(sum_w, importance[i]);
      sum_x = mul_add(importance[i], x[i], sum_x);
    }
  }

  // Of the weights rounded to this very grid.
  Floats error_on(Grid grid) const {
    const Levels<Least> levels(grid);
    Floats error = splat(0.0f);
    for (Index i = 0; i < kBlock; ++i) {
      const Floats miss = sub(mul_add(levels.of(x[i]), grid.scale, grid.base), x[i]);
      error = mul_add(mul(importance[i], miss), miss, error);
    }
    return error;
  }

  void offer(Grid grid) {
    const Levels<Least> levels(grid);
    Floats sum_l = splat(0.0f), sum_ll = sum_l, sum_lx = sum_l;
    for (Index i = 0; i < kBlock; ++i) {
      const Floats level = levels.of(x[i]), weighted = mul(importance[i], level);
      sum_l = add(sum_l, weighted);
      sum_ll = mul_add(weighted, level, sum_ll);
      sum_lx = mul_add(weighted, x[i], sum_lx);
    }
    Floats base = splat(0.0f);
    if constexpr (kHasBase) {  // the format stores none above zero
      const Floats spread = sub(mul(sum_w, sum_ll), mul(sum_l, sum_l));
      const Floats fitted = divide(sub(mul(sum_ll, sum_x), mul(sum_l, sum_lx)), spread);
      const Floats flat = divide(sum_x, sum_w);
      const Floats noise = mul(mul(sum_w, sum_ll), splat(1e-5f));  // with all on one level
      base = min(base, if_less(noise, spread, fitted, flat));
    }
    const Floats explained = sub(sum_lx, mul(base, sum_l));
    const Floats scale = ratio_or_zero(explained, sum_ll);
    // Less the sum of the squared weights, which is the same for every grid.
    const Floats error =
        sub(mul(base, sub(mul(base, sum_w), add(sum_x, sum_x))), mul(scale, explained));
    best.scale = if_less(error, least_error, scale, best.scale);
    best.base = if_less(error, least_error, base, best.base);
    least_error = min(error, least_error);
  }
};

template <int Least>
void level_words(uint32_t (&words)[kBlock / 4][kLanes], const Blocks& blocks, Grid grid) {
  const Levels<Least> levels(grid);
  for (Index group = 0; group < kBlock / 4; ++group) {
    store_ints(words[group], levels.word(blocks.values + 4 * group));
  }
}

void pack_q4_0(const PackedRow& packed, const float* row, Index inputs) {
  for (Index first = 0; first < inputs / kBlock; first += kLanes) {
    const Index count = lesser(kLanes, inputs / kBlock - first);
    const Blocks blocks(row + first * kBlock, count);
    // The longer side of the levels, which is the negative one, goes to the largest weight.
    const Floats extreme =
        if_less(blocks.highest, magnitude(blocks.lowest), blocks.lowest, blocks.highest);
    Search<-8> search(blocks);
    for (int step = -4; step <= 4; ++step) {
      search.offer({mul(extreme, splat(-1 / (8 + 0.2f * float(step)))), splat(0.0f)});
    }

    float scales[kLanes];
    uint16_t halves[kLanes];
    store(scales, search.best.scale);
    for (Index lane = 0; lane < kLanes; ++lane) halves[lane] = to_f16(scales[lane]);
    uint32_t words[kBlock / 4][kLanes];
    level_words<-8>(words, blocks, {load_f16(halves), splat(0.0f)});
    for (Index lane = 0; lane < count; ++lane) {
      uint8_t unit[18];
      memcpy(unit, halves + lane, 2);
      for (Index i = 0; i < 4; ++i) {
        const uint32_t word = words[i][lane] | words[i + 4][lane] << 4;
        memcpy(unit + 2 + 4 * i, &word, 4);
      }
      pack_unit(packed, Format::kQ4_0, first + lane, unit);
    }
  }
}

// A unit stores its eight blocks' scales, and their minima, as 6-bit multiples of an f16.
struct Multiples {
  uint16_t steps[kLanes];
  Floats step;
  Floats below;

  explicit Multiples(Floats factors) {
    float values[kLanes];
    store(values, factors);
    for (Index first = 0; first < kLanes; first += 8) {
      float most = 0;
      for (Index i = 0; i < 8 && most == most; ++i) most = greater(most, values[first + i]);
      uint16_t stored = to_f16(most / 63);
      if (from_f16(stored) * 63.5f < most) ++stored;  // a subnormal can round down a long way
      for (Index i = 0; i < 8; ++i) steps[first + i] = stored;
    }
    step = load_f16(steps);
    const Floats exact = min(max(ratio_or_zero(factors, step), splat(0.0f)), splat(62.5f));
    below = sub(exact, fraction(exact));
  }
};

void pack_q4_k(const PackedRow& packed, const float* row, Index inputs) {
  constexpr Index kBytes = kUnits[int(Format::kQ4_K)].bytes;
  for (Index first = 0; first < inputs / kBlock; first += kLanes) {
    const Index count = lesser(kLanes, inputs / kBlock - first);
    const Blocks blocks(row + first * kBlock, count);
    const Floats range = sub(blocks.highest, blocks.lowest);
    Search<0> search(blocks);
    // Each end of the range may lie a little inside or outside the levels.
    constexpr float kOverhangs[] = {-0.25f, 0.1f, 0.45f};
    for (float below : kOverhangs) {
      for (float above : kOverhangs) {
        const Floats scale = mul(range, splat(1 / (15 + below + above)));
        search.offer({scale, mul_add(scale, splat(below), blocks.lowest)});
      }
    }
    search.offer(search.best);

    // Of the multiples on either side of the best fit, the pair that errs least.
    const Multiples scales(search.best.scale), minima(sub(splat(0.0f), search.best.base));
    const auto grid = [&](Floats scale, Floats minimum) {
      return Grid{mul(scale, scales.step), sub(splat(0.0f), mul(minimum, minima.step))};
    };
    Floats best_scale = scales.below, best_minimum = minima.below, least_error = splat(INFINITY);
    for (int corner = 0; corner < 4; ++corner) {
      const Floats scale = add(scales.below, splat(float(corner / 2)));
      const Floats minimum = add(minima.below, splat(float(corner % 2)));
      const Floats error = search.error_on(grid(scale, minimum));
      best_scale = if_less(error, least_error, scale, best_scale);
      best_minimum = if_less(error, least_error, minimum, best_minimum);
      least_error = min(error, least_error);
    }

    uint32_t multiples[2][kLanes], words[kBlock / 4][kLanes];
    store_ints(multiples[0], round_to_ints(best_scale));
    store_ints(multiples[1], round_to_ints(best_minimum));
    level_words<0>(words, blocks, grid(best_scale, best_minimum));
    for (Index u = 0; u < count / 8; ++u) {
      const uint32_t *scale = multiples[0] + 8 * u, *minimum = multiples[1] + 8 * u;
      uint8_t unit[kBytes];
      memcpy(unit, scales.steps + 8 * u, 2);
      memcpy(unit + 2, minima.steps + 8 * u, 2);
      for (Index i = 0; i < 4; ++i) {
        unit[4 + i] = uint8_t(scale[i] | scale[i + 4] >> 4 << 6);
        unit[8 + i] = uint8_t(minimum[i] | minimum[i + 4] >> 4 << 6);
        unit[12 + i] = uint8_t((scale[i + 4] & 15) | minimum[i + 4] << 4);
      }
      for (Index i = 0; i < 32; ++i) {
        const uint32_t* pair = words[i % 8] + 8 * u + i / 8 * 2;
        const uint32_t word = pair[0] | pair[1] << 4;
        memcpy(unit + 16 + 4 * i, &word, 4);
      }
      pack_unit(packed, Format::kQ4_K, first / 8 + u, unit);
    }
  }
}

}  // namespace
}  // namespace skerry
