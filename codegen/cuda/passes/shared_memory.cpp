#include "codegen/cuda/passes/shared_memory.h"

#include <algorithm>

#include "tecc/error.h"

namespace tecc::cuda {
namespace {

constexpr int64_t kBankRowBytes = 128;
// wgmma swizzles by the address, in a pattern of eight such rows.
constexpr int64_t kSwizzleBytes = 8 * kBankRowBytes;
constexpr int64_t kLargestSize = int64_t{1} << 40;

/// A buffer, and the first and last stretch between outermost barriers that uses it.
struct Lifetime {
  const Buffer* buffer;
  size_t first;
  size_t last;
};

std::vector<Lifetime> find_lifetimes(const Block& body) {
  std::vector<Lifetime> lifetimes;
  size_t stretch = 0;
  const auto note = [&](const Buffer* buffer) {
    if (buffer == nullptr || buffer->scope != Scope::kShared) return;
    const auto known = std::ranges::find(lifetimes, buffer, &Lifetime::buffer);
    (known != lifetimes.end() ? *known : lifetimes.emplace_back(buffer, stretch)).last = stretch;
  };
  for (const Stmt& statement : body) {
    if (statement.kind == StmtKind::kBarrier) ++stretch;
    const Block alone{statement};
    for_each_stmt(alone, [&](const Stmt& inner) {
      if (inner.kind != StmtKind::kAllocate) note(inner.buffer);
    });
    for_each_expr(alone, [&](Expr part) { note(part->buffer); });
  }
  return lifetimes;
}

int64_t bytes_of(const Buffer* buffer) {
  const int64_t size = buffer->size.upper_bound();
  if (size > kLargestSize) {
    refuse("the shared buffer ", buffer->name, " needs a bounded size, not ", buffer->size);
  }
  return ceildiv(size * byte_size(buffer->type), kBankRowBytes).value() * kBankRowBytes;
}

}  // namespace

SharedLayout lay_out_shared_memory(const Block& body) {
  const std::vector<Lifetime> lifetimes = find_lifetimes(body);
  SharedLayout layout;
  for (auto current = lifetimes.begin(); current != lifetimes.end(); ++current) {
    int64_t offset = 0;
    for (auto earlier = lifetimes.begin(); earlier != current; ++earlier) {
      if (earlier->last < current->first) continue;
      offset = std::max(offset, layout.offsets[earlier->buffer] + bytes_of(earlier->buffer));
    }
    if (bytes_of(current->buffer) % kSwizzleBytes == 0) {
      offset = ceildiv(offset, kSwizzleBytes).value() * kSwizzleBytes;
    }
    layout.offsets[current->buffer] = offset;
    layout.bytes = std::max(layout.bytes, offset + bytes_of(current->buffer));
  }
  return layout;
}

}  // namespace tecc::cuda
