#include "codegen/cpu/split_tiles.h"

#include <algorithm>
#include <set>
#include <utility>

#include "codegen/cpu/intrinsics.h"

namespace tecc::cpu {
namespace {

// For the operands of a step.
constexpr int64_t kSpareRegisters = 3;

bool is_vector_loop(const Stmt& statement) {
  return statement.kind == StmtKind::kLoop && statement.loop == LoopKind::kVector;
}

bool is_prefetch(const Stmt& statement) {
  return statement.kind == StmtKind::kEvaluate &&
         statement.value->intrinsic == &intrinsics::prefetch;
}

bool allocates_register(const Stmt& statement) {
  return statement.kind == StmtKind::kAllocate && statement.buffer->scope == Scope::kRegister;
}

/// Statements that do all their work in vector loops of one width, where no column sees another's.
class Tile {
 public:
  explicit Tile(const Block& block) : block_(block) {
    const std::vector<const Buffer*> written = written_buffers(block);
    written_.insert(written.begin(), written.end());
    for_each_expr(block, [&](Expr part) { read_.insert(part->buffer); });
    for_each_stmt(block, [&](const Stmt& statement) {
      if (statement.kind == StmtKind::kAccumulate) read_.insert(statement.buffer);
      if (allocates_register(statement)) registers_.insert(statement.buffer);
      if (is_vector_loop(statement)) width_ = statement.index.extent().constant().value_or(0);
    });
  }

  /// The most columns whose registers fit, or 0 if the tile is to stay whole.
  int64_t strip_width(const Target& target) const {
    if (width_ <= target.lanes || width_ % target.lanes != 0 || !is_by_columns(block_)) return 0;
    int64_t rows = 0;
    for (const Buffer* buffer : registers_) rows += buffer->size.value() / width_;
    const int64_t room = (target.vector_registers - kSpareRegisters) * target.lanes;
    int64_t strip = width_;
    while (strip > target.lanes && (rows * strip > room || width_ % strip != 0)) {
      strip -= target.lanes;
    }
    return strip == width_ ? 0 : strip;
  }

  Stmt in_strips(int64_t strip_width) {
    strip_width_ = strip_width;
    strip_ = Index::variable("strip", width_ / strip_width);
    for (const Buffer* buffer : registers_) {
      const int64_t size = buffer->size.value() / width_ * strip_width;
      narrow_[buffer] = make_buffer(buffer->name, buffer->type, buffer->scope, size);
    }
    return {.kind = StmtKind::kLoop, .index = strip_, .body = narrowed(block_, {}, {})};
  }

 private:
  /// `column` is the variable of the enclosing vector loop, if there is one.
  bool is_own_column(const Buffer* buffer, Index address, std::optional<Index> column) const {
    if (!written_.contains(buffer) && !registers_.contains(buffer)) return true;
    if (!column) return false;
    // Each element of a result is written once.
    if (buffer->scope == Scope::kGlobal && !read_.contains(buffer)) return true;
    const Index row = address - *column;
    if (mentions_any(row, {*column})) return false;
    return is_multiple(row, width_) || (!read_.contains(buffer) && are_rows_apart(buffer, row));
  }

  /// Of a buffer with one store, whose address moves with at most one loop over rows.
  bool are_rows_apart(const Buffer* buffer, Index row) const {
    Indices moving;
    int stores = 0;
    for_each_stmt(block_, [&](const Stmt& statement) {
      stores += statement.buffer == buffer ? 1 : 0;
      const bool binds = statement.kind == StmtKind::kLoop || statement.kind == StmtKind::kLet;
      if (binds && mentions(row, statement.index)) moving.push_back(statement.index);
    });
    if (stores != 1 || moving.size() > 1) return false;
    return moving.empty() || stride_of(row, moving[0]).value_or(0).lower_bound() >= width_;
  }

  bool is_by_columns(const Block& block, std::optional<Index> column = {}) const {
    return std::ranges::all_of(block, [&](const Stmt& statement) {
      const auto is_foreign = [&](Expr part) {
        return part->buffer != nullptr && !is_own_column(part->buffer, part->indices[0], column);
      };
      if (statement.value.exists() && contains(statement.value, is_foreign)) return false;
      switch (statement.kind) {
        case StmtKind::kLoop:
          if (!is_vector_loop(statement)) {
            return statement.loop != LoopKind::kParallel && is_by_columns(statement.body, column);
          }
          return !column && statement.index.extent() == width_ &&
                 is_by_columns(statement.body, statement.index);
        case StmtKind::kIf:
          return is_by_columns(statement.body, column) &&
                 is_by_columns(statement.otherwise, column);
        case StmtKind::kLet: return true;
        case StmtKind::kAllocate:
          return allocates_register(statement) && is_multiple(statement.buffer->size, width_);
        case StmtKind::kStore:
        case StmtKind::kAccumulate: return is_own_column(statement.buffer, statement.index, column);
        default: return is_prefetch(statement);
      }
    });
  }

  /// Inside a vector loop, `lane` takes the place of `column` in the registers' addresses.
  Block narrowed(Block block, Index column, Index lane) const {
    const auto address = [&](Index wide) {
      return floordiv(wide - column, width_) * strip_width_ + lane;
    };
    for (Stmt& statement : block) {
      if (is_vector_loop(statement)) {
        const Index wide = std::exchange(statement.index, Index::variable("lane", strip_width_));
        statement.body = substitute(narrowed(statement.body, wide, statement.index),
                                    {{wide, strip_ * strip_width_ + statement.index}});
        continue;
      }
      if (statement.value.exists()) {
        statement.value = rewrite(statement.value, [&](Expr part) {
          const auto found = narrow_.find(part->buffer);
          return found == narrow_.end() ? part : load(found->second, address(part->indices[0]));
        });
      }
      if (const auto found = narrow_.find(statement.buffer); found != narrow_.end()) {
        statement.buffer = found->second;
        if (statement.kind != StmtKind::kAllocate) statement.index = address(statement.index);
      }
      statement.body = narrowed(statement.body, column, lane);
      statement.otherwise = narrowed(statement.otherwise, column, lane);
    }
    return block;
  }

  const Block& block_;
  std::set<const Buffer*> written_;
  std::set<const Buffer*> read_;
  std::set<const Buffer*> registers_;
  int64_t width_ = 0;

  int64_t strip_width_ = 0;
  Index strip_;
  std::map<const Buffer*, const Buffer*> narrow_;
};

}  // namespace

Block split_tiles(const Block& block, const Target& target) {
  Block result;
  for (auto statement = block.begin(); statement != block.end(); ++statement) {
    if (allocates_register(*statement)) {
      const Block rest(statement, block.end());
      Tile tile(rest);
      if (const int64_t width = tile.strip_width(target); width != 0) {
        result.push_back(tile.in_strips(width));
        break;
      }
    }
    Stmt& copy = result.emplace_back(*statement);
    copy.body = split_tiles(copy.body, target);
    copy.otherwise = split_tiles(copy.otherwise, target);
  }
  return result;
}

}  // namespace tecc::cpu
