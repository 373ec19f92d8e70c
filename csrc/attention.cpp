#include "attention.h"

#include <algorithm>

namespace skerry {
namespace {

// With fewer runs of queries than this for each thread, threads share out blocks of keys instead.
constexpr Index kRunsPerThread = 4;

Index head_bytes(Index head_size, bool in_bytes) {
  const Index words = head_size + round_up(head_size, kHeadAlign);
  return kPageSlots * Index(words * (in_bytes ? 1 : 2) + 3 * sizeof(float));
}

}  // namespace

Index layer_page_bytes(Index kv_heads, Index head_size, bool in_bytes) {
  return kv_heads * head_bytes(head_size, in_bytes);
}

PagedLayer::PagedLayer(std::span<uint8_t> storage, Index page_stride, Index heads, Index kv_heads,
                       Index head_size, bool in_bytes)
    : layout{storage.data(), page_stride, head_bytes(head_size, in_bytes), heads,
             kv_heads,       head_size,   round_up(head_size, kHeadAlign), in_bytes} {
  require(head_size > 0 && head_size <= kMaxHeadSize && head_size % 2 == 0,
          "unsupported head size");
  require(heads > 0 && kv_heads > 0 && heads % kv_heads == 0, "heads don't divide into KV heads");
  const Index bytes = layer_page_bytes(kv_heads, head_size, in_bytes);
  require(page_stride >= bytes && std::ssize(storage) >= bytes, "storage is too small");
  pages = (std::ssize(storage) - bytes) / page_stride + 1;
}

Batch::Batch(std::span<const int32_t> first_rows, std::span<const int32_t> first_slots,
             std::span<const int32_t> page_tables, std::span<const int32_t> visible,
             std::span<const float> rotation)
    : first_rows_(first_rows.begin(), first_rows.end()),
      page_tables_(page_tables.begin(), page_tables.end()),
      visible_(visible.begin(), visible.end()),
      rotation_(rotation.begin(), rotation.end()) {
  const Index sequences = std::ssize(first_slots);
  require(sequences > 0 && std::ssize(first_rows) == sequences + 1 && first_rows.front() == 0 &&
              first_rows.back() == std::ssize(visible) && std::ranges::is_sorted(first_rows),
          "the sequences don't cover the rows");
  table_width_ = std::ssize(page_tables) / sequences;
  for (int32_t page : page_tables) {
    require(page >= 0, "negative page");
    pages_needed_ = std::max<Index>(pages_needed_, page + 1);
  }
  for (Index s = 0; s < sequences; ++s) {
    const Index end_slot = Index(first_slots[s]) + first_rows[s + 1] - first_rows[s];
    require(first_slots[s] >= 0 && end_slot <= table_width_ * kPageSlots, "a row has no page");
    for (Index slot = first_slots[s]; slot < end_slot; ++slot) {
      const Index seen = visible[places_.size()];
      require(seen > 0 && seen <= end_slot, "a row attends to no slot, or to an unwritten one");
      places_.push_back({page_tables[s * table_width_ + slot / kPageSlots], int32_t(slot)});
    }
  }
}

// Runs on one KV head follow each other, so that its pages stay in the cores' caches.
std::vector<QueryRun> Batch::query_runs(const Attention& job) const {
  const Index group = job.cache.heads / job.cache.kv_heads;
  std::vector<QueryRun> runs;
  for (Index s = 0; s + 1 < std::ssize(first_rows_); ++s) {
    const Index end = first_rows_[s + 1] * group;
    for (Index kv_head = 0; kv_head < job.cache.kv_heads; ++kv_head) {
      for (Index first = first_rows_[s] * group; first < end; first += kQueryRun) {
        const Index count = std::min(kQueryRun, end - first);
        const auto [least, most] = std::minmax_element(
            visible_.begin() + first / group, visible_.begin() + divide_up(first + count, group));
        runs.push_back({.pages = page_tables_.data() + s * table_width_,
                        .kv_head = kv_head,
                        .first = first,
                        .count = count,
                        .first_block = std::max<Index>(*least - job.window, 0) / kKeyBlock,
                        .end_block = divide_up(*most, kKeyBlock)});
      }
    }
  }
  return runs;
}

void Batch::write_row(Context& context, const Attention& job, Index row, Index kv_head) const {
  context.kernels.write_cache(job, row, kv_head, places_[row].page, places_[row].slot % kPageSlots);
}

// The keys and values of a run's own rows, where they lie in these blocks.
void Batch::write_own(Context& context, const Attention& job, const QueryRun& run,
                      Index first_block, Index end_block) const {
  const Index group = job.cache.heads / job.cache.kv_heads;
  for (Index row = run.first / group; row < (run.first + run.count) / group; ++row) {
    const Index block =
        std::clamp(places_[row].slot / kKeyBlock, run.first_block, run.end_block - 1);
    if (block >= first_block && block < end_block) write_row(context, job, row, run.kv_head);
  }
}

// Returns false, with nothing done, if the blocks' partial results would take too much memory.
bool Batch::attend_by_blocks(Context& context, const Attention& job,
                             const std::vector<QueryRun>& runs, bool writing) const {
  struct Task {
    const QueryRun* run;
    Index block;
    Index offset;
  };
  std::vector<Task> tasks;
  Index floats = 0;
  for (const QueryRun& run : runs) {
    for (Index block = run.first_block; block < run.end_block; ++block) {
      tasks.push_back({&run, block, floats});
      floats += run.count * (job.cache.padded_size + kHeadAlign);
    }
  }
  if (floats * Index(sizeof(float)) > kAttentionScratchBytes) return false;
  float* partials = context.shared.get<float>(floats);
  context.pool.run(std::ssize(tasks), [&](Index index, Index) {
    const Task& task = tasks[index];
    if (writing) write_own(context, job, *task.run, task.block, task.block + 1);
    context.kernels.attend_block(job, *task.run, task.block, partials + task.offset);
  });
  for (const Task& task : tasks) {
    if (task.block == task.run->first_block) {
      context.kernels.merge_blocks(job, *task.run, partials + task.offset);
    }
  }
  return true;
}

void Batch::attend(Context& context, Rows out, Rows qkv, const PagedLayer& cache,
                   Index window) const {
  const CacheLayer& layer = cache.layout;
  const Index rows = std::ssize(visible_);
  require(qkv.count == rows && qkv.width == (layer.heads + 2 * layer.kv_heads) * layer.head_size,
          "the input does not match the batch and the cache");
  require(out.count == rows && out.width == layer.heads * layer.head_size, "wrong output shape");
  require(rotation_.empty() || std::ssize(rotation_) == rows * layer.head_size,
          "the rotation does not match the heads");
  require(pages_needed_ <= cache.pages, "page outside the cache");
  require(window > 0, "empty window");
  const float* rotation = rotation_.empty() ? nullptr : rotation_.data();
  const Attention job = {layer, qkv, out, rotation, visible_.data(), window};

  // In decoding, one run has all of a sequence's queries for a KV head, and writes its keys too.
  const std::vector<QueryRun> runs = query_runs(job);
  const auto rows_of = [&](Index s) { return first_rows_[s + 1] - first_rows_[s]; };
  bool writing = true;
  for (Index s = 0; s + 1 < std::ssize(first_rows_); ++s) {
    writing &= rows_of(s) * (layer.heads / layer.kv_heads) <= kQueryRun;
  }
  // Neighbouring slots share cache lines, so a task writes a page's worth.
  context.pool.run(writing ? 0 : divide_up(rows, kPageSlots) * layer.kv_heads,
                   [&](Index task, Index) {
                     const Index first = task / layer.kv_heads * kPageSlots;
                     for (Index row = first; row < std::min(rows, first + kPageSlots); ++row) {
                       write_row(context, job, row, task % layer.kv_heads);
                     }
                   });

  const Index threads = context.pool.threads();
  const bool few_runs = threads > 1 && std::ssize(runs) < kRunsPerThread * threads;
  if (few_runs && attend_by_blocks(context, job, runs, writing)) return;
  // Later rows see more keys. Taking them first leaves the short tasks for the end.
  context.pool.run(std::ssize(runs), [&](Index task, Index) {
    const QueryRun& run = runs[runs.size() - 1 - task];
    if (writing) write_own(context, job, run, run.first_block, run.end_block);
    context.kernels.attend(job, run);
  });
}

}  // namespace skerry
