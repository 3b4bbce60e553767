#include "codegen/cuda/tiles/warp_mma.h"

#include "codegen/cuda/intrinsics.h"

namespace tecc::cuda {
namespace {

using Elements = std::function<Expr(Index row, Index k)>;

Elements elements_of(const Tile& tile) {
  return [tile](Index row, Index k) { return load(tile.buffer, tile.address(row, k)); };
}

/// One statement after the allocation fills the registers, so the pass `pipeline` can move it
/// ahead.
const Buffer* load_matrices(KernelBuilder& kernel, const std::string& name, int64_t count,
                            const Intrinsic& ldmatrix, const Tile& tile,
                            const std::function<Index(Index)>& address) {
  const Buffer* values = kernel.allocate(name, DType::kU32, Scope::kRegister, 4 * count);
  unrolled(kernel, "fragment", count, [&](Index number) {
    kernel.call(ldmatrix,
                {address_of(values, 4 * number), address_of(tile.buffer, address(number))});
  });
  return values;
}

/// Fragments, register by register. `value` gets a fragment's number and a register's.
const Buffer* gather(KernelBuilder& kernel, const std::string& name, int64_t count,
                     const std::function<Expr(Index, Index)>& value) {
  const Buffer* values = kernel.allocate(name, DType::kU32, Scope::kRegister, 4 * count);
  unrolled(kernel, "part", 4 * count, [&](Index part) {
    kernel.store(values, part, bitcast(DType::kU32, value(floordiv(part, 4), mod(part, 4))));
  });
  return values;
}

const Buffer* load_a(KernelBuilder& kernel, const Accumulators& c, const Tile& a, int64_t k) {
  return load_matrices(kernel, "a", c.rows / 16, intrinsics::ldmatrix, a, [&](Index m) {
    return a.address(c.first_row + c.fragment_stride * m + mod(c.lane, 16),
                     k + floordiv(c.lane, 16) * chunk_of(a.type()));
  });
}

/// Each fragment has 16 columns, for two instructions.
const Buffer* load_b(KernelBuilder& kernel, const Accumulators& c, const Tile& b, int64_t k) {
  return load_matrices(kernel, "b", c.columns / 16, intrinsics::ldmatrix, b, [&](Index n) {
    return b.address(c.first_column + 16 * n + mod(c.lane, 8) + 8 * floordiv(c.lane, 16),
                     k + mod(floordiv(c.lane, 8), 2) * chunk_of(b.type()));
  });
}

/// What `load_b` would give.
const Buffer* gather_b(KernelBuilder& kernel, const Accumulators& c, DType type, const Elements& b,
                       int64_t k) {
  const int64_t chunk = chunk_of(type);
  return gather(kernel, "b", c.columns / 16, [&](Index n, Index part) {
    const Index column = c.first_column + 16 * n + 8 * floordiv(part, 2) + floordiv(c.lane, 4);
    const Index first = k + mod(part, 2) * chunk + mod(c.lane, 4) * (chunk / 4);
    if (type == DType::kF32) return b(column, first);
    return intrinsics::pack_pair(type)({b(column, first), b(column, first + 1)});
  });
}

/// Rounds or splits floats, as the instruction needs.
Fragments prepare(KernelBuilder& kernel, const Instruction& instruction, const Buffer* values,
                  bool is_rounded = false) {
  const int64_t count = values->size.value() / 4;
  if (instruction.is_tf32() && !is_rounded) {
    unrolled(kernel, "fragment", count, [&](Index number) {
      kernel.call(intrinsics::round_to_tf32, {address_of(values, 4 * number)});
    });
  }
  if (!instruction.is_3xtf32()) return {values};
  const auto allocate = [&](const std::string& suffix) {
    return kernel.allocate(values->name + suffix, DType::kU32, Scope::kRegister, values->size);
  };
  const Fragments split{values, allocate("_finite"), allocate("_rest")};
  unrolled(kernel, "fragment", count, [&](Index number) {
    kernel.call(intrinsics::split_tf32,
                {address_of(values, 4 * number), address_of(split.finite, 4 * number),
                 address_of(split.rest, 4 * number)});
  });
  return split;
}

/// A fragment's K may take two instructions.
void add_products(KernelBuilder& kernel, const Instruction& instruction, const Accumulators& c,
                  const Buffer* a, const Buffer* b) {
  unrolled(kernel, "part", fragment_k(instruction) / instruction.k, [&](Index part) {
    unrolled(kernel, "m", c.rows / 16, [&](Index m) {
      unrolled(kernel, "n", c.columns / 8, [&](Index n) {
        kernel.call(mma_function(instruction),
                    {address_of(c.buffer, c.index(2 * m, 2 * n)), address_of(a, 4 * m + 2 * part),
                     address_of(b, 2 * n + part)});
      });
    });
  });
}

void add_products(KernelBuilder& kernel, const Instruction& instruction, const Accumulators& c,
                  const Fragments& a, const Fragments& b) {
  if (instruction.is_3xtf32()) {
    add_products(kernel, instruction, c, a.rest, b.finite);
    add_products(kernel, instruction, c, a.finite, b.rest);
  }
  add_products(kernel, instruction, c, a.values, b.values);
}

/// Tensor cores round their sums towards zero, which over a long K would cost fp32's accuracy. So
/// 3xTF32 lets them sum only a tile, and adds that to `c` itself.
void accumulate(KernelBuilder& kernel, const Instruction& instruction, const Accumulators& c,
                const std::function<void(const Accumulators&)>& add_to) {
  if (!instruction.is_3xtf32()) return add_to(c);
  const Accumulators partial = c.allocate(kernel, "partial", c.columns);
  add_to(partial);
  unrolled(kernel, "own", c.buffer->size.value(), [&](Index own) {
    kernel.accumulate(c.buffer, own, Fn::kAdd, load(partial.buffer, own));
  });
}

void step_with_scalars(KernelBuilder& kernel, const Accumulators& c, const Elements& a,
                       const Elements& b, Index k) {
  const auto load_all = [&](const std::string& name, const Elements& element, int64_t count,
                            const std::function<Index(Index)>& row) {
    const Buffer* runs = kernel.allocate(name, DType::kF32, Scope::kRegister, count * kLanes);
    unrolled(kernel, "own", count, [&](Index own) {
      kernel.loop("lane", kLanes, LoopKind::kVector, [&](Index lane) {
        kernel.store(runs, own * kLanes + lane, element(row(own), k + lane));
      });
    });
    return runs;
  };
  const Buffer* a_runs = load_all("a_runs", a, c.own_rows(), [&](Index i) { return c.row(i); });
  const Buffer* b_runs =
      load_all("b_runs", b, c.own_columns(), [&](Index j) { return c.column(j); });
  unrolled(kernel, "term", kLanes, [&](Index term) {
    c.for_each(kernel, [&](Index i, Index j) {
      kernel.multiply_add(c.buffer, c.index(i, j), load(a_runs, i * kLanes + term),
                          load(b_runs, j * kLanes + term));
    });
  });
}

void multiply_fragments(KernelBuilder& kernel, const Instruction& instruction,
                        const Accumulators& c, const Tile& a,
                        const std::function<const Buffer*(int64_t k)>& b, int64_t k_count,
                        bool b_is_rounded) {
  accumulate(kernel, instruction, c, [&](const Accumulators& sums) {
    for (int64_t k = 0; k < k_count; k += fragment_k(instruction)) {
      const Buffer* rows = load_a(kernel, c, a, k);
      const Buffer* columns = b(k);
      const Fragments a_fragments = prepare(kernel, instruction, rows);
      add_products(kernel, instruction, sums, a_fragments,
                   prepare(kernel, instruction, columns, b_is_rounded));
    }
  });
}

void multiply_accumulators_in_half(KernelBuilder& kernel, const Instruction& instruction,
                                   const Accumulators& c, const Accumulators& a, const Tile& b) {
  for (int64_t k = 0; k < a.columns; k += fragment_k(instruction)) {
    const Buffer* columns = load_matrices(
        kernel, "b", c.columns / 16, intrinsics::ldmatrix_transposed, b,
        [&](Index n) { return b.address(k + mod(c.lane, 16), 16 * n + 8 * floordiv(c.lane, 16)); });
    add_products(kernel, instruction, c, pack_rows(kernel, instruction, a, k), {columns});
  }
}

/// The order of a sum's terms is free, so each lane keeps its two columns of a, and fetches the
/// rows of b that go with them.
void multiply_accumulators_in_tf32(KernelBuilder& kernel, const Instruction& instruction,
                                   const Accumulators& c, const Accumulators& a, const Tile& b) {
  for (int64_t j = 0; j < a.own_columns(); j += 2) {
    const Buffer* columns = gather(kernel, "b", c.columns / 16, [&](Index n, Index part) {
      const Index column = 16 * n + 8 * floordiv(part, 2) + floordiv(c.lane, 4);
      return load(b.buffer, b.address(a.column(j + mod(part, 2)), column));
    });
    const Buffer* rows = gather(kernel, "a", a.rows / 16, [&](Index m, Index part) {
      return load(a.buffer, a.index(2 * m + mod(part, 2), j + floordiv(part, 2)));
    });
    const Fragments a_fragments = prepare(kernel, instruction, rows);
    add_products(kernel, instruction, c, a_fragments, prepare(kernel, instruction, columns));
  }
}

/// The four lanes that share a row of a take turns to hand out their columns.
void multiply_accumulators_with_scalars(KernelBuilder& kernel, const Accumulators& c,
                                        const Accumulators& a, const Tile& b) {
  kernel.loop("owner", 4, [&](Index owner) {
    unrolled(kernel, "term", a.own_columns(), [&](Index term) {
      const Buffer* factors =
          kernel.allocate("factors", DType::kF32, Scope::kRegister, a.own_rows());
      const Index source = 4 * floordiv(c.lane, 4) + owner;
      for (int64_t i = 0; i < a.own_rows(); ++i) {
        kernel.store(factors, i,
                     intrinsics::shuffle_from({load(a.buffer, a.index(i, term)), source}));
      }
      const Index k = 8 * floordiv(term, 2) + 2 * owner + mod(term, 2);
      c.for_each(kernel, [&](Index i, Index j) {
        const Expr other = cast(DType::kF32, load(b.buffer, b.address(k, c.column(j))));
        kernel.multiply_add(c.buffer, c.index(i, j), load(factors, i), other);
      });
    });
  });
}

}  // namespace

void unrolled(KernelBuilder& kernel, const std::string& name, int64_t count,
              const std::function<void(Index)>& body) {
  kernel.loop(name, count, LoopKind::kUnrolled, body);
}

Accumulators Accumulators::allocate(KernelBuilder& kernel, std::string name,
                                    int64_t new_columns) const {
  Accumulators made = *this;
  made.columns = new_columns;
  made.buffer =
      kernel.allocate(std::move(name), type, Scope::kRegister, rows * new_columns / kWarpSize);
  made.clear(kernel);
  return made;
}

void Accumulators::clear(KernelBuilder& kernel) const {
  unrolled(kernel, "own", buffer->size.value(),
           [&](Index own) { kernel.store(buffer, own, literal(type, 0)); });
}

Index Accumulators::index(Index i, Index j) const {
  const Index fragment = floordiv(i, 2) * (columns / 8) + floordiv(j, 2);
  return 4 * fragment + 2 * mod(i, 2) + mod(j, 2);
}

void Accumulators::for_each(KernelBuilder& kernel,
                            const std::function<void(Index, Index)>& body) const {
  unrolled(kernel, "i", own_rows(),
           [&](Index i) { unrolled(kernel, "j", own_columns(), [&](Index j) { body(i, j); }); });
}

Fragments load_rows(KernelBuilder& kernel, const Instruction& instruction, const Accumulators& c,
                    const Tile& a, int64_t k) {
  return prepare(kernel, instruction, load_a(kernel, c, a, k));
}

/// Two neighbouring fragments of accumulators are one operand, once they are packed in pairs.
Fragments pack_rows(KernelBuilder& kernel, const Instruction& instruction, const Accumulators& a,
                    int64_t k) {
  const Buffer* values = kernel.allocate("a", DType::kU32, Scope::kRegister, a.rows / 4);
  unrolled(kernel, "pair", a.rows / 4, [&](Index pair) {
    const Index first = a.index(2 * floordiv(pair, 4), k / 4) + 2 * mod(pair, 4);
    kernel.store(values, pair,
                 intrinsics::pack_pair(instruction.operands)(
                     {load(a.buffer, first), load(a.buffer, first + 1)}));
  });
  return {values};
}

void multiply_tiles(KernelBuilder& kernel, const Instruction& instruction, const Accumulators& c,
                    const Tile& a, const Tile& b, int64_t k_count, bool b_is_rounded) {
  if (!instruction.on_tensor_cores()) {
    return multiply_elements(kernel, instruction, c, a, elements_of(b), k_count);
  }
  const auto fragments = [&](int64_t k) { return load_b(kernel, c, b, k); };
  multiply_fragments(kernel, instruction, c, a, fragments, k_count, b_is_rounded);
}

void multiply_elements(KernelBuilder& kernel, const Instruction& instruction, const Accumulators& c,
                       const Tile& a, const Elements& b, int64_t k_count) {
  if (!instruction.on_tensor_cores()) {
    return kernel.loop("step", ceildiv(k_count, kLanes), [&](Index step) {
      step_with_scalars(kernel, c, elements_of(a), b, step * kLanes);
    });
  }
  const auto fragments = [&](int64_t k) { return gather_b(kernel, c, a.type(), b, k); };
  multiply_fragments(kernel, instruction, c, a, fragments, k_count, false);
}

void multiply_accumulators(KernelBuilder& kernel, const Instruction& instruction,
                           const Accumulators& c, const Accumulators& a, const Tile& b) {
  TECC_ASSERT(c.rows == a.rows && a.first_column == 0 && c.first_column == 0);
  if (!instruction.on_tensor_cores()) return multiply_accumulators_with_scalars(kernel, c, a, b);
  if (instruction.operands != DType::kF32) {
    return multiply_accumulators_in_half(kernel, instruction, c, a, b);
  }
  accumulate(kernel, instruction, c, [&](const Accumulators& sums) {
    multiply_accumulators_in_tf32(kernel, instruction, sums, a, b);
  });
}

}  // namespace tecc::cuda
