// The passes of interface.py for a CPU, built by native.py. A row is a query row.
//
// A vector holds one item's logits for several rows. So the table is read as it is stored, a sum
// over items is a sum of vectors, and a tile's logits never leave the first-level cache. Work is
// cut in a way that does not depend on the number of threads, and so neither do the results.
//
// Sums are in float32. With `halves`, a product's factors are rounded to bfloat16 as they are read,
// and two neighbours along the summed axis share a float's 32 bits. A product then has the same
// shape as in float32, and half the length.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#ifdef __AVX512F__
#include <immintrin.h>
#endif

#include "xla/ffi/api/ffi.h"

namespace {

namespace ffi = xla::ffi;
using Index = int64_t;
using Floats = ffi::Buffer<ffi::F32>;
using Ints = ffi::Buffer<ffi::S32>;
using Result = ffi::ResultBuffer<ffi::F32>;

// A product keeps kDepth x kAcross sums in registers.
#if defined(__AVX512F__)
constexpr int kLanes = 16, kDepth = 8;
#elif defined(__AVX__)
constexpr int kLanes = 8, kDepth = 6;
#else
constexpr int kLanes = 4, kDepth = 6;
#endif
constexpr int kAcross = 2;
constexpr int kBlock = kAcross * kLanes;  // Rows in a block.
constexpr int kTile = 128;                // Items in a tile.
constexpr int kMaxProposals = 8;
constexpr float kMasked = -1e30f;

typedef float Vec __attribute__((vector_size(4 * kLanes)));
typedef int32_t IntVec __attribute__((vector_size(4 * kLanes)));

Index CeilDiv(Index a, Index b) { return (a + b - 1) / b; }
inline Vec Splat(float x) { return x - Vec{}; }
inline Vec Select(IntVec mask, Vec a, Vec b) { return mask ? a : b; }
inline Vec Max(Vec a, Vec b) { return a > b ? a : b; }

inline float Sum(Vec x) {
#ifdef __AVX512F__
  return _mm512_reduce_add_ps(x);
#else
  float sum = 0;
  for (int lane = 0; lane < kLanes; lane++) sum += x[lane];
  return sum;
#endif
}

inline Vec Load(const float* from) {
  Vec loaded;
  std::memcpy(&loaded, from, sizeof loaded);
  return loaded;
}

#ifdef __AVX512BF16__
constexpr bool kHasHalves = true;

inline Vec LoadFirst(const float* from, Index count) {
  return _mm512_maskz_loadu_ps((1u << std::clamp<Index>(count, 0, kLanes)) - 1, from);
}
// Rounds to bfloat16. `Joined` has the lanes of a and then of b, and `Zipped` has them in turn.
inline Vec Joined(Vec a, Vec b) { return (Vec)_mm512_cvtne2ps_pbh(b, a); }
inline Vec Zipped(Vec a, Vec b) {
  constexpr IntVec kLane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return (Vec)_mm512_permutexvar_epi16((__m512i)(kLane | (kLane + kLanes) << 16), (__m512i)Joined(a, b));
}
inline Vec AddPairs(Vec sum, Vec a, Vec b) { return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b); }
#else
constexpr bool kHasHalves = false;  // So none of these is called.

inline Vec LoadFirst(const float*, Index) { return Vec{}; }
inline Vec Joined(Vec, Vec) { return Vec{}; }
inline Vec Zipped(Vec, Vec) { return Vec{}; }
inline Vec AddPairs(Vec, Vec, Vec) { return Vec{}; }
#endif

// Rounds `count` values to bfloat16, in neighbouring pairs. It fills whole vectors of `out`.
inline void Join(const float* values, Index count, Vec* out) {
  for (; count >= 2 * kLanes; count -= 2 * kLanes, values += 2 * kLanes)
    *out++ = Joined(Load(values), Load(values + kLanes));
  if (count) *out = Joined(LoadFirst(values, count), LoadFirst(values + kLanes, count - kLanes));
}

// Rounds a matrix to bfloat16, and pairs each even row with the next. `out` has `wide` vectors a row.
inline void ZipRows(const float* matrix, Index rows, Index width, Vec* out, Index wide) {
  for (Index row = 0; row < rows; row += 2, matrix += 2 * width)
    for (Index j = 0; j < wide; j++) {
      Index e = j * kLanes, left = width - e;
      *out++ = Zipped(LoadFirst(matrix + e, left), LoadFirst(matrix + width + e, left * (row + 1 < rows)));
    }
}

// Computes exp(x) to within about 3e-7 of the larger of it and 1. It is 0 for kMasked, and keeps NaN.
inline Vec Exp(Vec x) {
#ifdef __AVX512DQ__
  x *= 1.44269504f;
  Vec f = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);  // x - floor(x)
  Vec q = (((f * 0.00186713127f + 0.00901702776f) * f + 0.055799915f) * f + 0.24016445f) * f + 0.693151312f;
  return _mm512_scalef_ps(q * f + 1.f, x);
#else
  constexpr float kRounds = 12582912.f + 127;  // Leaves a float's biased exponent in the low bits.
  x = Max(Splat(-88.f), x);
  Vec shifted = x * 1.44269504f + kRounds;
  Vec n = shifted - kRounds;
  Vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
  Vec p = r * 0.0082903094f + 0.041897972f;  // The quintic with the least relative error.
  p = (((p * r + 0.16667637f) * r + 0.49999149f) * r + 0.99999971f) * r + 1.f;
  return p * (Vec)((IntVec)shifted << 23);
#endif
}

// The threads of XLA's pool that are free help the caller, which never waits for one to start.
void ParallelFor(ffi::ThreadPool& pool, Index count, const std::function<void(Index)>& task) {
  struct Progress {
    std::atomic<Index> next{0}, done{0};
  };
  auto progress = std::make_shared<Progress>();
  auto work = [progress, count, &task] {
    for (Index i; (i = progress->next++) < count; progress->done++) task(i);
  };
  for (Index i = std::min(pool.num_threads(), count); i > 1; i--)
    pool.Schedule(decltype(work)(work));
  work();
  while (progress->done < count) std::this_thread::yield();
}

// A matrix of scalars with any strides, and one whose rows are vectors.
struct Scalars {
  const float* at;
  Index down, along;
};
template <typename V>
struct Vectors {
  V* at;
  Index down;
};

template <int kHeight, bool kAdds, bool kHalves>
inline void Strip(Scalars a, Vectors<const Vec> b, Vectors<Vec> c, Index inner) {
  Vec sums[kHeight][kAcross] = {};
  const float* ahead = a.at + 32 * a.down;  // With few rows, logits would wait for the table.
  for (Index k = 0; k < inner; k++, a.at += a.along, b.at += b.down, ahead += kHeight) {
    if (!kAdds && !kHalves) __builtin_prefetch(ahead, 0, 2);
#pragma GCC unroll 16
    for (int i = 0; i < kHeight; i++)
      for (int j = 0; j < kAcross; j++)
        if constexpr (kHalves) {
          int32_t pair;
          std::memcpy(&pair, a.at + i * a.down, sizeof pair);
          sums[i][j] = AddPairs(sums[i][j], (Vec)(pair - IntVec{}), b.at[j]);
        } else {
          sums[i][j] += a.at[i * a.down] * b.at[j];
        }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kHeight; i++)
    for (int j = 0; j < kAcross; j++)
      c.at[i * c.down + j] = kAdds ? c.at[i * c.down + j] + sums[i][j] : sums[i][j];
}

template <bool kAdds, bool kHalves>
__attribute__((noinline)) void Strips(Scalars a, Vectors<const Vec> b, Vectors<Vec> c, Index height,
                                      Index inner) {
  auto done = [&](int rows) { a.at += rows * a.down, c.at += rows * c.down, height -= rows; };
  // Two strips of 4 keep the multipliers busy, where one of 6 and one of 2 would not.
  for (; height >= kDepth && height != kDepth + 2; done(kDepth))
    Strip<kDepth, kAdds, kHalves>(a, b, c, inner);
  for (; height >= 4; done(4)) Strip<4, kAdds, kHalves>(a, b, c, inner);
  for (; height >= 1; done(1)) Strip<1, kAdds, kHalves>(a, b, c, inner);
}

// Sets c[height, kBlock] to a[height, inner] b[inner, kBlock], or with kAdds adds that to c.
template <bool kAdds>
void Multiply(bool halves, Scalars a, Vectors<const Vec> b, Vectors<Vec> c, Index height, Index inner) {
  if (halves) return Strips<kAdds, kHasHalves>(a, b, c, height, CeilDiv(inner, 2));
  Strips<kAdds, false>(a, b, c, height, inner);
}

// The arguments that every pass begins with: see `QueryRows` in rows.py.
struct Rows {
  Rows(Floats hidden, Ints history, Ints count, Ints mask_bits, Floats table, bool halves)
      : hidden(hidden.typed_data()), table(table.typed_data()), history(history.typed_data()),
        mask_bits(mask_bits.typed_data()), slots(hidden.dimensions()[0]), width(hidden.dimensions()[1]),
        items(table.dimensions()[0]), active(*count.typed_data()), halves(halves) {}

  const float *hidden, *table;
  const int32_t *history, *mask_bits;
  Index slots, width, items, active;
  bool halves;
};

// Some consecutive items' embeddings, as the first factor of their logits.
struct Tile {
  Index first, items;
  Scalars weights;
};

// Calls `visit(tile)` for each tile from `begin` to `end`.
template <typename Visit>
void ForTiles(const Rows& rows, Index begin, Index end, Visit visit) {
  Index width = rows.width, wide = CeilDiv(width, 2 * kLanes);
  std::unique_ptr<Vec[]> joined(new Vec[rows.halves * kTile * wide]);
  for (Index first = begin; first < end; first += kTile) {
    Tile tile = {first, std::min<Index>(kTile, end - first), {rows.table + first * width, width, 1}};
    if (rows.halves) {
      for (Index i = 0; i < tile.items; i++) Join(tile.weights.at + i * width, width, &joined[i * wide]);
      tile.weights = {reinterpret_cast<float*>(joined.get()), wide * kLanes, 1};
    }
    visit(tile);
  }
}

// A subset of the rows, transposed in blocks. The lanes after the last row hold zeros.
class Blocks {
 public:
  Blocks(const Rows& rows, std::vector<Index> chosen)
      : chosen(std::move(chosen)), count(CeilDiv(this->chosen.size(), kBlock)), rows_(rows),
        hidden_(count * rows.width * kAcross), words_(count * kAcross), bits_(count * kAcross) {
    for (Index i = 0; i < size(); i++) {
      Index row = this->chosen[i], vector = i / kLanes, lane = i % kLanes;
      for (Index e = 0; e < rows.width; e++)
        hidden_[(i / kBlock * rows.width + e) * kAcross + vector % kAcross][lane] =
            rows.hidden[row * rows.width + e];
      words_[vector][lane] = rows.history[row] / 32;
      bits_[vector][lane] = 1u << rows.history[row] % 32;
    }
    for (Index block = 0; rows.halves && block < count; block++) {
      Vec* own = &hidden_[block * rows.width * kAcross];
      ZipRows(reinterpret_cast<float*>(own), rows.width, kBlock, own, kAcross);
    }
  }
  explicit Blocks(const Rows& rows) : Blocks(rows, Upto(rows.active)) {}

  Index size() const { return chosen.size(); }

  // One value for each row, in the rows' lanes.
  template <typename V, typename T>
  std::vector<V> Spread(const T* values, Index stride = 1) const {
    std::vector<V> spread(count * kAcross);
    for (Index i = 0; i < size(); i++) spread[i / kLanes][i % kLanes] = values[chosen[i] * stride];
    return spread;
  }

  void Logits(Index block, const Tile& tile, Vectors<Vec> out) const {
    auto [first, items, weights] = tile;
    Multiply<false>(rows_.halves, weights, {&hidden_[block * rows_.width * kAcross], kAcross}, out,
                    items, rows_.width);
    Index last = std::min(size(), (block + 1) * kBlock) - 1;  // Rows are in order of history.
    for (int32_t word = words_[block * kAcross][0]; word <= words_[last / kLanes][last % kLanes];
         word++) {
      const int32_t* mask_bits = rows_.mask_bits + word * rows_.items + first;
      int32_t any = 0;
      for (Index i = 0; i < items; i++) any |= mask_bits[i];
      if (!any) continue;
      for (int j = 0; j < kAcross; j++) {
        IntVec bits = bits_[block * kAcross + j] & (words_[block * kAcross + j] == word);
        for (Index i = 0; i < items; i++) {
          Vec& logit = out.at[i * out.down + j];
          logit = Select((bits & mask_bits[i]) != 0, Splat(kMasked), logit);
        }
      }
    }
  }

  static std::vector<Index> Upto(Index count) {
    std::vector<Index> all(count);
    for (Index i = 0; i < count; i++) all[i] = i;
    return all;
  }

  const std::vector<Index> chosen;
  const Index count;

 private:
  const Rows& rows_;
  std::vector<Vec> hidden_;
  std::vector<IntVec> words_, bits_;
};

// A softmax's sums for one vector of rows, relative to the highest logit so far.
struct Running {
  Vec peak = Splat(kMasked), mass = {}, weighted = {};

  void Add(const Vec* logits, Index items) {
    Vec peaks[4] = {peak, peak, peak, peak};  // Four chains, so that none waits on another.
    Index i = 0;
    for (; i + 4 <= items; i += 4)
      for (int k = 0; k < 4; k++) peaks[k] = Max(peaks[k], logits[(i + k) * kAcross]);
    for (; i < items; i++) peaks[0] = Max(peaks[0], logits[i * kAcross]);
    Vec highest = Max(Max(peaks[0], peaks[1]), Max(peaks[2], peaks[3])), sum = {}, product = {};
    for (i = 0; i < items; i++) {
      Vec logit = logits[i * kAcross], share = Exp(logit - highest);
      sum += share, product += share * logit;
    }
    Vec rescale = Exp(peak - highest);
    peak = highest, mass = mass * rescale + sum, weighted = weighted * rescale + product;
  }
};

// Computes each row's log-sum-exp and mean logit over each span of the table. `span` divides a tile
// or is a whole number of tiles.
ffi::Error Totals(ffi::ThreadPool pool, const Rows& rows, Index span, Result log_mass, Result mean) {
  Blocks blocks(rows);
  Index spans = log_mass->dimensions()[1], share = std::max<Index>(span, 4 * kTile);
  ParallelFor(pool, rows.active ? CeilDiv(rows.items, share) : 0, [&](Index task) {
    std::vector<Running> running(blocks.count * kAcross);
    Vec logits[kTile * kAcross];
    Index end = std::min(rows.items, (task + 1) * share);
    ForTiles(rows, task * share, end, [&](const Tile& tile) {
      Index first = tile.first, items = tile.items;
      for (Index v = 0; v < blocks.count * kAcross; v++) {
        if (v % kAcross == 0) blocks.Logits(v / kAcross, tile, {logits, kAcross});
        for (Index i = 0; i < items; i += span) {
          Index taken = std::min(span, items - i), next = first + i + taken;
          Running& sums = running[v];
          sums.Add(logits + i * kAcross + v % kAcross, taken);
          if (next % span && next < end) continue;
          Vec means = sums.weighted / sums.mass;
          for (Index lane = 0; lane < std::min<Index>(kLanes, rows.active - v * kLanes); lane++) {
            Index place = (v * kLanes + lane) * spans + (first + i) / span;
            log_mass->typed_data()[place] = sums.peak[lane] + std::log(sums.mass[lane]);
            mean->typed_data()[place] = means[lane];
          }
          sums = Running();
        }
      }
    });
  });
  return ffi::Error::Success();
}

// The k best items that one row has seen so far. The worst of them is at the front of the heap.
struct Best {
  using Entry = std::pair<float, int32_t>;  // Minus the logit, and the item: ties go to the lower.
  std::vector<Entry> heap;

  // Returns the logit that a later item has to exceed.
  float Add(Entry entry, size_t k) {
    heap.push_back(entry);
    std::push_heap(heap.begin(), heap.end());
    if (heap.size() > k) std::pop_heap(heap.begin(), heap.end()), heap.pop_back();
    return heap.size() < k ? kMasked : -heap.front().first;
  }
};

inline bool Any(IntVec mask) {
  int32_t any = 0;
  for (int lane = 0; lane < kLanes; lane++) any |= mask[lane];
  return any;
}

// A task has a group of blocks and one of a few long spans, in which few items enter the heap.
ffi::Error TopLogits(ffi::ThreadPool pool, const Rows& rows, Floats floors, Result log_mass,
                     Result logits, ffi::ResultBuffer<ffi::S32> items) {
  constexpr Index kGroup = 512 / kBlock, kSpan = 256 * kTile, kRun = 16;
  Blocks blocks(rows);
  Index k = logits->dimensions()[1], spans = CeilDiv(rows.items, kSpan);
  Index vectors = blocks.count * kAcross;
  std::vector<Running> running(spans * vectors);
  std::vector<Best> best(spans * vectors * kLanes);
  ParallelFor(pool, spans * CeilDiv(blocks.count, kGroup), [&](Index task) {
    Index span = task % spans, begin = task / spans * kGroup * kAcross;
    Vec found[kTile * kAcross], bars[kGroup * kAcross];
    for (Index i = 0; i < kGroup * kBlock; i++)
      bars[i / kLanes][i % kLanes] =
          begin * kLanes + i < rows.active ? floors.typed_data()[begin * kLanes + i] : INFINITY;
    ForTiles(rows, span * kSpan, std::min(rows.items, (span + 1) * kSpan), [&](const Tile& tile) {
      Index first = tile.first, count = tile.items;
      for (Index v = begin; v < std::min(vectors, begin + kGroup * kAcross); v++) {
        if (v % kAcross == 0) blocks.Logits(v / kAcross, tile, {found, kAcross});
        const Vec* own = found + v % kAcross;
        running[span * vectors + v].Add(own, count);
        Vec& bar = bars[v - begin];
        for (Index run = 0; run < count; run += kRun) {
          Index end = std::min(count, run + kRun);
          Vec peak = bar;
          for (Index i = run; i < end; i++) peak = Max(own[i * kAcross], peak);
          if (!Any(peak > bar)) continue;
          for (int lane = 0; lane < kLanes; lane++)
            for (Index i = run; i < end && peak[lane] > bar[lane]; i++)
              if (float logit = own[i * kAcross][lane]; logit > bar[lane])
                bar[lane] = std::max(
                    +bar[lane], best[(span * vectors + v) * kLanes + lane].Add({-logit, first + i}, k));
        }
      }
    });
  });

  for (Index row = 0; row < rows.active; row++) {
    Index v = row / kLanes, lane = row % kLanes;
    float peak = kMasked, mass = 0;
    for (Index span = 0; span < spans; span++)
      peak = std::max(peak, +running[span * vectors + v].peak[lane]);
    for (Index span = 0; span < spans; span++) {
      const Running& own = running[span * vectors + v];
      mass += own.mass[lane] * std::exp(own.peak[lane] - peak);
      if (span)
        for (Best::Entry entry : best[span * vectors * kLanes + row].heap) best[row].Add(entry, k);
    }
    log_mass->typed_data()[row] = peak + std::log(mass);
    best[row].heap.resize(k, {INFINITY, 0});
    for (Index i = 0; i < k; i++) {
      logits->typed_data()[row * k + i] = -best[row].heap[i].first;
      items->typed_data()[row * k + i] = best[row].heap[i].second;
    }
  }
  return ffi::Error::Success();
}

// Each task has a span of the table to itself, and its own term of the rows' gradient.
ffi::Error Gradients(ffi::ThreadPool pool, const Rows& rows, Floats normaliser, Floats weight,
                     Index span, Result d_hidden, Result d_table) {
  constexpr int kGroup = 64 / kBlock;  // Blocks whose terms of a tile's gradient are one product.
  Blocks blocks(rows);
  auto normalisers = blocks.Spread<Vec>(normaliser.typed_data());
  auto weights = blocks.Spread<Vec>(weight.typed_data());
  Index width = rows.width, wide = CeilDiv(width, kBlock) * kAcross, tasks = CeilDiv(rows.items, span);
  std::vector<Vec> hidden(rows.active * wide);
  if (rows.halves) ZipRows(rows.hidden, rows.active, width, hidden.data(), wide);
  for (Index row = 0; !rows.halves && row < rows.active; row++)
    std::memcpy(&hidden[row * wide], rows.hidden + row * width, width * sizeof(float));

  std::vector<std::vector<Vec>> terms(tasks);
  ParallelFor(pool, tasks, [&](Index task) {
    terms[task].resize(blocks.count * width * kAcross);
    // The logits' gradient is summed over items for the rows, and over rows for the table. So in
    // bfloat16 it is held twice: paired by item in `d_logits`, and by row in `by_row`.
    Index halves = rows.halves, across = kGroup * kAcross;
    std::vector<Vec> d_tile(kTile * wide), d_logits(kTile * (halves ? kAcross : across));
    std::vector<Vec> weights_by_item(halves * kTile / 2 * wide), by_row(halves * kTile * kGroup);
    ForTiles(rows, task * span, std::min(rows.items, (task + 1) * span), [&](const Tile& tile) {
      Index first = tile.first, items = tile.items;
      Scalars transposed = {rows.table + first * width, 1, width};
      Scalars of_group = {reinterpret_cast<float*>(d_logits.data()), kGroup * kBlock, 1};
      if (halves) {
        ZipRows(transposed.at, items, width, weights_by_item.data(), wide);
        transposed = {reinterpret_cast<float*>(weights_by_item.data()), 1, wide * kLanes};
        of_group = {reinterpret_cast<float*>(by_row.data()), kGroup * kLanes, 1};
      }
      std::fill(d_tile.begin(), d_tile.end(), Vec{});
      for (Index group = 0; group < blocks.count; group += kGroup) {
        for (Index block = group; block < std::min(group + kGroup, blocks.count); block++) {
          Vectors<Vec> own = {&d_logits[(block - group) * kAcross], across};
          if (halves) own = {d_logits.data(), kAcross};
          blocks.Logits(block, tile, own);
          for (int j = 0; j < kAcross; j++) {
            Vec shift = normalisers[block * kAcross + j], scale = weights[block * kAcross + j];
            for (Vec* x = own.at + j; x < own.at + items * own.down; x += own.down)
              *x = scale * Exp(*x - shift);
          }
          if (halves) {
            for (Index i = 0; i < items; i++)
              by_row[i * kGroup + block - group] = Joined(own.at[i * kAcross], own.at[i * kAcross + 1]);
            ZipRows(reinterpret_cast<float*>(own.at), items, kBlock, own.at, kAcross);
          }
          Multiply<true>(halves, transposed, {own.at, own.down},
                         {&terms[task][block * width * kAcross], kAcross}, width, items);
        }
        Index row = group * kBlock, inner = std::min<Index>(kGroup * kBlock, rows.active - row);
        for (Index j = 0; j < wide; j += kAcross)
          Multiply<true>(halves, of_group, {&hidden[(row >> halves) * wide + j], wide},
                         {&d_tile[j], wide}, items, inner);
      }
      for (Index i = 0; i < items; i++)
        std::memcpy(d_table->typed_data() + (first + i) * width, &d_tile[i * wide],
                    width * sizeof(float));
    });
  });

  ParallelFor(pool, blocks.count, [&](Index block) {
    Vec* sum = &terms[0][block * width * kAcross];
    for (Index task = 1; task < tasks; task++)
      for (Index i = 0; i < width * kAcross; i++) sum[i] += terms[task][block * width * kAcross + i];
    for (Index i = 0; i < std::min<Index>(kBlock, rows.active - block * kBlock); i++)
      for (Index e = 0; e < width; e++)
        d_hidden->typed_data()[(block * kBlock + i) * width + e] =
            sum[e * kAcross + i / kLanes][i % kLanes];
  });
  return ffi::Error::Success();
}

// The table is read in stages. A row drops out once its first proposal would be accepted even if
// all unread items were likelier, which for most rows is after a small part of the table.
ffi::Error LikelierMass(ffi::ThreadPool pool, const Rows& rows, Ints tokens, Floats bars,
                        Floats limit, Floats normaliser, Floats table_share, Result mass) {
  constexpr Index kStages = 16, kTasks = 16;
  constexpr float kRounding = 1e-4f;
  Index proposals = bars.dimensions()[1], sums = proposals + 1;  // The last sum is over all items.
  if (proposals > kMaxProposals) return ffi::Error::InvalidArgument("Too many proposals");
  Index span = std::max<Index>(2, CeilDiv(rows.items, kStages * kTasks * kTile)) * kTile;
  std::vector<float> seen(rows.active);
  std::fill_n(mass->typed_data(), mass->element_count(), 0.f);

  std::vector<Index> pending = Blocks::Upto(rows.active);
  for (Index begin = 0; begin < rows.items && !pending.empty(); begin += kTasks * span) {
    Blocks blocks(rows, pending);
    Index vectors = blocks.count * kAcross, tasks = std::min(kTasks, CeilDiv(rows.items - begin, span));
    auto normalisers = blocks.Spread<Vec>(normaliser.typed_data());
    std::vector<std::vector<Vec>> bar;
    std::vector<std::vector<IntVec>> token;
    for (Index p = 0; p < proposals; p++) {
      bar.push_back(blocks.Spread<Vec>(bars.typed_data() + p, proposals));
      token.push_back(blocks.Spread<IntVec>(tokens.typed_data() + p, proposals));
    }
    std::vector<Vec> terms(tasks * vectors * sums);
    ParallelFor(pool, tasks, [&](Index task) {
      Vec logits[kTile * kAcross], probs[kTile];
      Index start = begin + task * span;
      ForTiles(rows, start, std::min(rows.items, start + span), [&](const Tile& tile) {
        Index first = tile.first, items = tile.items;
        for (Index v = 0; v < vectors; v++) {
          if (v % kAcross == 0) blocks.Logits(v / kAcross, tile, {logits, kAcross});
          const Vec* own = logits + v % kAcross;
          Vec *term = &terms[(task * vectors + v) * sums], all = {}, shift = normalisers[v];
          for (Index i = 0; i < items; i++) all += probs[i] = Exp(own[i * kAcross] - shift);
          term[proposals] += all;
          for (Index p = 0; p < proposals; p++) {
            Vec above = {}, height = bar[p][v];
            IntVec ahead = token[p][v] - int32_t(first);
            for (Index i = 0; i < items; i++, ahead -= 1)
              above += (Vec)((IntVec)probs[i] & (own[i * kAcross] > height) & (ahead != 0));
            term[p] += above;
          }
        }
      });
    });

    pending.clear();
    for (Index i = 0; i < blocks.size(); i++) {
      Index row = blocks.chosen[i];
      float* above = mass->typed_data() + row * proposals;
      for (Index task = 0; task < tasks; task++) {
        const Vec* term = &terms[(task * vectors + i / kLanes) * sums];
        for (Index p = 0; p < proposals; p++) above[p] += term[p][i % kLanes];
        seen[row] += term[proposals][i % kLanes];
      }
      float at_most = above[0] + table_share.typed_data()[row] - seen[row] + kRounding;
      if (at_most >= limit.typed_data()[row * proposals]) pending.push_back(row);
    }
  }
  return ffi::Error::Success();
}

ffi::Error SegmentLogits(ffi::ThreadPool pool, const Rows& rows, Ints first, Result logits) {
  Index proposals = first.dimensions()[1], segment = logits->dimensions()[2], width = rows.width;
  ParallelFor(pool, rows.active, [&](Index row) {
    const float* hidden = rows.hidden + row * width;
    std::vector<Vec> joined(rows.halves * CeilDiv(width, 2 * kLanes));
    if (rows.halves) Join(hidden, width, joined.data());
    for (Index p = row * proposals; p < (row + 1) * proposals; p++) {
      Index begin = first.typed_data()[p];
      float* out = logits->typed_data() + p * segment;
      std::fill_n(out, segment, 0.f);
      for (Index i = 0; begin >= 0 && i < std::min(segment, rows.items - begin); i++) {
        const float* weights = rows.table + (begin + i) * width;
        Vec products = {};
        float sum = 0;
        Index e = 0;
        for (; rows.halves && e < width; e += 2 * kLanes) {
          Vec pairs;
          Join(weights + e, std::min<Index>(2 * kLanes, width - e), &pairs);
          products = AddPairs(products, pairs, joined[e / (2 * kLanes)]);
        }
        for (; e + kLanes <= width; e += kLanes) products += Load(weights + e) * Load(hidden + e);
        for (; e < width; e++) sum += weights[e] * hidden[e];
        out[i] = sum + Sum(products);
      }
    }
  });
  return ffi::Error::Success();
}

auto BindRows() {
  return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>()
      .Arg<Floats>().Arg<Ints>().Arg<Ints>().Arg<Ints>().Arg<Floats>().Attr<bool>("halves");
}

template <auto Pass>
constexpr auto OnRows = [](ffi::ThreadPool pool, Floats hidden, Ints history, Ints count,
                           Ints mask_bits, Floats table, bool halves, auto... rest) {
  return Pass(pool, Rows(hidden, history, count, mask_bits, table, halves), rest...);
};

}  // namespace

extern "C" int has_bfloat16() { return kHasHalves; }

XLA_FFI_DEFINE_HANDLER_SYMBOL(totals, OnRows<Totals>,
                              BindRows().Attr<Index>("span").Ret<Floats>().Ret<Floats>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(top_logits, OnRows<TopLogits>,
                              BindRows().Arg<Floats>().Ret<Floats>().Ret<Floats>().Ret<Ints>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    gradients, OnRows<Gradients>,
    BindRows().Arg<Floats>().Arg<Floats>().Attr<Index>("span").Ret<Floats>().Ret<Floats>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    likelier_mass, OnRows<LikelierMass>,
    BindRows().Arg<Ints>().Arg<Floats>().Arg<Floats>().Arg<Floats>().Arg<Floats>().Ret<Floats>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(segment_logits, OnRows<SegmentLogits>,
                              BindRows().Arg<Ints>().Ret<Floats>());
