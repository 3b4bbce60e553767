#include "codegen/cpu/stage_transposes.h"

#include <algorithm>
#include <set>

#include "codegen/cpu/intrinsics.h"
#include "codegen/cpu/tiles/register_tile.h"

namespace tecc::cpu {
namespace {

// A tile takes whole cache lines on both sides, and several fit L1.
constexpr int64_t kTileRows = kCacheLineFloats;
constexpr int64_t kTileColumns = 64;
constexpr size_t kMostTiles = 4;
constexpr int64_t kLeastSide = 8;
constexpr int64_t kLeastStride = 4;

/// The elements of a buffer that the two loops read or write.
struct Staged {
  const Buffer* buffer;
  Index address;
  const Buffer* tile = nullptr;
};

class NestStager {
 public:
  explicit NestStager(const Stmt& rows)
      : stores_(rows.body[0].body), row_(rows.index), column_(rows.body[0].index) {
    const std::vector<const Buffer*> written = written_buffers(stores_);
    for (const Stmt& store : stores_) {
      note(outputs_, store.buffer, store.index);
      for_each_unguarded_load(
          store.value, [&](Expr element) { note(inputs_, element->buffer, element->indices[0]); });
      reads_its_stores_ |= contains(
          store.value, [&](Expr part) { return std::ranges::count(written, part->buffer) != 0; });
    }
  }

  bool applies() const {
    const size_t tiles = inputs_.size() + outputs_.size();
    return tiles > 0 && tiles <= kMostTiles && !reads_its_stores_;
  }

  Block run() {
    const Index height = row_.extent();
    const Index width = column_.extent();
    kernel_.loop("band", ceildiv(height, kTileRows), [&](Index band) {
      kernel_.loop("tile", ceildiv(width, kTileColumns), [&](Index tile) {
        corner_ = {{row_, band * kTileRows}, {column_, tile * kTileColumns}};
        rows_ = part_size(height, kTileRows, band);
        columns_ = part_size(width, kTileColumns, tile);
        build_tile();
      });
    });
    return std::move(kernel_.finish().at(0));
  }

 private:
  void note(std::vector<Staged>& list, const Buffer* buffer, Index address) const {
    if (buffer->type != DType::kBool && is_transposed(address, row_, column_) &&
        tile_for(list, buffer, address) == list.end()) {
      list.push_back({buffer, address});
    }
  }

  static std::vector<Staged>::const_iterator tile_for(const std::vector<Staged>& list,
                                                      const Buffer* buffer, Index address) {
    return std::ranges::find_if(list, [&](const Staged& staged) {
      return staged.buffer == buffer && staged.address == address;
    });
  }

  Substitution at(Index row, Index column) const {
    return {{row_, corner_.at(row_) + row}, {column_, corner_.at(column_) + column}};
  }

  /// A copy of words needs no tile between its two sides.
  bool copy_directly() {
    const Expr source = stores_[0].value;
    if (stores_.size() != 1 || source->kind != ExprKind::kLoad || byte_size(source.type()) != 4) {
      return false;
    }
    const bool gathers = outputs_.empty();
    const auto [along, across] = gathers ? std::pair(row_, column_) : std::pair(column_, row_);
    const auto from_stride = stride_of(source->indices[0], across);
    const auto to_stride = stride_of(stores_[0].index, along);
    if (stride_of(source->indices[0], along) != Index(1) ||
        stride_of(stores_[0].index, across) != Index(1) || !from_stride || !to_stride) {
      return false;
    }
    kernel_.call(intrinsics::transpose_words,
                 {corner_of(stores_[0].buffer, stores_[0].index), *to_stride,
                  corner_of(source->buffer, source->indices[0]), *from_stride,
                  gathers ? columns_ : rows_, gathers ? rows_ : columns_});
    return true;
  }

  Expr corner_of(const Buffer* buffer, Index address) const {
    return address_of(buffer, substitute(address, corner_));
  }

  void build_tile() {
    if (copy_directly()) return;
    for (std::vector<Staged>* list : {&inputs_, &outputs_}) {
      for (Staged& staged : *list) {
        staged.tile = kernel_.allocate("transposed", staged.buffer->type, Scope::kScratch,
                                       kTileRows * kTileColumns);
      }
    }
    for (const Staged& input : inputs_) copy(input, true);
    kernel_.loop("row", rows_, [&](Index row) {
      kernel_.loop("column", columns_, LoopKind::kVector, [&](Index column) {
        for (const Stmt& store : stores_) add_store(store, row, column);
      });
    });
    for (const Staged& output : outputs_) copy(output, false);
  }

  void add_store(const Stmt& store, Index row, Index column) {
    const Index in_tile = row * kTileColumns + column;
    const Expr from_tiles = replace(store.value, [&](Expr part) {
      if (part->kind != ExprKind::kLoad) return Expr();
      const auto input = tile_for(inputs_, part->buffer, part->indices[0]);
      return input == inputs_.end() ? Expr() : load(input->tile, in_tile);
    });
    const Expr value = substitute(from_tiles, at(row, column));
    const auto output = tile_for(outputs_, store.buffer, store.index);
    if (output != outputs_.end()) return kernel_.store(output->tile, in_tile, value);
    kernel_.store(store.buffer, substitute(store.index, at(row, column)), value);
  }

  void copy(const Staged& staged, bool fills_tile) {
    if (byte_size(staged.buffer->type) != 4) return copy_singly(staged, fills_tile);
    const Exprs memory{corner_of(staged.buffer, staged.address),
                       *stride_of(staged.address, column_)};
    const Exprs tile{address_of(staged.tile), Index(kTileColumns)};
    kernel_.call(intrinsics::transpose_words,
                 fills_tile ? Exprs{tile[0], tile[1], memory[0], memory[1], columns_, rows_}
                            : Exprs{memory[0], memory[1], tile[0], tile[1], rows_, columns_});
  }

  void copy_singly(const Staged& staged, bool fills_tile) {
    kernel_.loop("column", columns_, [&](Index column) {
      kernel_.loop("row", rows_, [&](Index row) {
        const Index address = substitute(staged.address, at(row, column));
        const Index in_tile = row * kTileColumns + column;
        if (fills_tile) return kernel_.store(staged.tile, in_tile, load(staged.buffer, address));
        kernel_.store(staged.buffer, address, load(staged.tile, in_tile));
      });
    });
  }

  const Block& stores_;
  Index row_;
  Index column_;
  std::vector<Staged> inputs_;
  std::vector<Staged> outputs_;
  bool reads_its_stores_ = false;
  KernelBuilder kernel_;

  // The tile in hand.
  Substitution corner_;
  Index rows_;
  Index columns_;
};

/// A serial loop that is nothing but a rectangle of stores.
bool is_plain_nest(const Stmt& loop) {
  if (loop.kind != StmtKind::kLoop || loop.loop != LoopKind::kSerial || loop.body.size() != 1) {
    return false;
  }
  const Stmt& inner = loop.body[0];
  const auto is_store = [](const Stmt& statement) { return statement.kind == StmtKind::kStore; };
  return inner.kind == StmtKind::kLoop && inner.loop == LoopKind::kVector &&
         !mentions(inner.index.extent(), loop.index) && std::ranges::all_of(inner.body, is_store);
}

}  // namespace

bool is_transposed(Index address, Index row, Index column) {
  const auto stride = stride_of(address, column);
  return stride_of(address, row) == Index(1) && stride && !mentions(*stride, row) &&
         typical_value(*stride) >= kLeastStride && row.extent().upper_bound() >= kLeastSide &&
         column.extent().upper_bound() >= kLeastSide;
}

void for_each_unguarded_load(Expr value, const std::function<void(Expr)>& visitor) {
  std::set<const ExprNode*> seen;
  const std::function<void(Expr)> search = [&](Expr part) {
    if (!seen.insert(part.get()).second || part->kind == ExprKind::kReduce) return;
    if (part->kind == ExprKind::kLoad) return visitor(part);
    const bool guards = part->kind == ExprKind::kIf || part->kind == ExprKind::kLet;
    if (guards) return search(part->operands[0]);
    std::ranges::for_each(part->operands, search);
  };
  search(value);
}

Block stage_transposes(const Block& block) {
  Block result;
  for (Stmt statement : block) {
    if (is_plain_nest(statement)) {
      NestStager stager(statement);
      if (stager.applies()) {
        std::ranges::move(stager.run(), std::back_inserter(result));
        continue;
      }
    }
    statement.body = stage_transposes(statement.body);
    statement.otherwise = stage_transposes(statement.otherwise);
    result.push_back(std::move(statement));
  }
  return result;
}

}  // namespace tecc::cpu
