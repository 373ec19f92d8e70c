#include "sampling.h"

#include <algorithm>
#include <cmath>

namespace skerry {
namespace {

// Below this, dividing by the temperature could overflow, and the result is the same as at 0.
constexpr float kLeastTemperature = 1e-6f;
// Relative to the likeliest token. No draw of 53 bits could tell less from nothing.
constexpr float kLeastWeight = 0x1p-80f;

struct Candidate {
  float weight;
  int32_t token;
};
using Candidates = std::span<Candidate>;

bool likelier(Candidate a, Candidate b) {
  return a.weight > b.weight || (a.weight == b.weight && a.token < b.token);
}

double total_weight(Candidates candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

// The fewest likeliest candidates that weigh at least `needed`, found by halving, with no sort.
Candidates nucleus(Candidates candidates, double needed) {
  size_t kept = 0, end = candidates.size();
  while (end - kept > 1) {
    const size_t middle = (kept + end) / 2;
    const auto all = candidates.begin();
    std::nth_element(all + kept, all + middle, all + end, likelier);
    const double weight = total_weight(candidates.subspan(kept, middle - kept));
    if (weight >= needed) {
      end = middle;
    } else {
      needed -= weight;
      kept = middle;
    }
  }
  return candidates.first(end);
}

// Only the stretch that holds it is searched one value at a time.
Candidate first_largest(const Kernels& kernels, std::span<const float> logits) {
  constexpr size_t kStretch = 512;
  float top = -INFINITY;
  size_t from = 0;
  for (size_t start = 0; start < logits.size(); start += kStretch) {
    const float most = kernels.largest(&logits[start], std::min(kStretch, logits.size() - start));
    if (most > top) top = most, from = start;
  }
  const auto found = std::find(logits.begin() + from, logits.end(), top);
  return {top, int32_t((found - logits.begin()) % logits.size())};
}

std::vector<float>& weight_buffer(size_t size) {
  thread_local std::vector<float> weights;
  weights.resize(size);
  return weights;
}

}  // namespace

int32_t sample(const Kernels& kernels, std::span<const float> logits, const Filters& filters,
               double uniform) {
  const Index vocabulary = std::ssize(logits);
  const auto [top, likeliest] = first_largest(kernels, logits);
  if (filters.temperature < kLeastTemperature || !std::isfinite(top)) return likeliest;
  std::vector<float>& weights = weight_buffer(logits.size());
  double total =
      kernels.exponentiate(weights.data(), logits.data(), vocabulary, top, 1 / filters.temperature);

  // The likeliest token weighs 1. Both top_p and min_p keep a run of the likeliest, so min_p can
  // go first, as long as top_p's share is of the total before it.
  float least = std::max(filters.min_p, kLeastWeight);
  thread_local std::vector<Candidate> found;
  found.clear();
  if (filters.top_k > 0 && filters.top_k < vocabulary) {
    total = 0;
    for (int32_t token : top_tokens(logits, filters.top_k)) {
      total += weights[token];
      if (weights[token] >= least) found.push_back({weights[token], token});
    }
  } else {
    // Tokens this light can't add up to what top_p leaves out, so it leaves out all of them.
    least = std::max(least, float((1 - filters.top_p) * total / double(vocabulary + 1)));
    for (int32_t token = 0; token < vocabulary; ++token) {
      if (weights[token] >= least) found.push_back({weights[token], token});
    }
  }
  if (found.empty()) return top_tokens(logits, 1)[0];
  const Candidates kept = filters.top_p < 1 ? nucleus(found, filters.top_p * total) : found;

  double remaining = uniform * total_weight(kept);
  for (const Candidate& candidate : kept) {
    remaining -= candidate.weight;
    if (remaining < 0) return candidate.token;
  }
  return kept.back().token;
}

double log_sum_exp(const Kernels& kernels, std::span<const float> logits) {
  const Index count = std::ssize(logits);
  const float top = kernels.largest(logits.data(), count);
  float* weights = weight_buffer(logits.size()).data();
  return top + std::log(kernels.exponentiate(weights, logits.data(), count, top, 1));
}

std::vector<int32_t> top_tokens(std::span<const float> logits, Index count) {
  // A heap with the least likely of the best on top: most tokens cost one comparison.
  count = std::clamp<Index>(count, 0, std::ssize(logits));
  std::vector<Candidate> best;
  for (int32_t token = 0; token < count; ++token) best.push_back({logits[token], token});
  std::ranges::make_heap(best, likelier);
  for (int32_t token = count; count > 0 && token < std::ssize(logits); ++token) {
    if (logits[token] > best.front().weight) {
      std::ranges::pop_heap(best, likelier);
      best.back() = {logits[token], token};
      std::ranges::push_heap(best, likelier);
    }
  }
  std::ranges::sort_heap(best, likelier);
  std::vector<int32_t> tokens;
  for (const Candidate& candidate : best) tokens.push_back(candidate.token);
  return tokens;
}

}  // namespace skerry
