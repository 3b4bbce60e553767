#include "codegen/cuda/tiles/epilogue.h"

#include <algorithm>
#include <numeric>

#include "codegen/cuda/accesses.h"
#include "codegen/cuda/intrinsics.h"

namespace tecc::cuda {
namespace {

// Padding that spreads a warp's accumulators over all banks: pairs along a row, or singles along a
// column.
constexpr int64_t kRowPadding = 8;
constexpr int64_t kColumnPadding = 4;
// An epilogue may be long, so it is unrolled only a little.
constexpr int64_t kMostUnrolledPasses = 8;
// The elements that a thread fetches before it stores any.
constexpr int64_t kMostFetched = 64;

void stage_by_rows(KernelBuilder& kernel, const Accumulators& c, const Buffer* staged,
                   int64_t pitch) {
  unrolled(kernel, "i", c.own_rows(), [&](Index i) {
    unrolled(kernel, "pair", c.own_columns() / 2, [&](Index pair) {
      kernel.call(intrinsics::store_pair,
                  {address_of(staged, c.row(i) * pitch + c.column(2 * pair)),
                   address_of(c.buffer, c.index(i, 2 * pair))});
    });
  });
}

void stage_by_columns(KernelBuilder& kernel, const Accumulators& c, const Buffer* staged,
                      int64_t pitch) {
  c.for_each(kernel, [&](Index i, Index j) {
    kernel.store(staged, c.column(j) * pitch + c.row(i), load(c.buffer, c.index(i, j)));
  });
}

Exprs reads_of(const Block& statements) {
  Exprs values;
  for (const Stmt& statement : statements) {
    if (statement.kind != StmtKind::kStore) break;
    values.push_back(statement.value);
  }
  return certain_reads(values);
}

/// The greatest divisor of `count` up to `most`.
int64_t even_share(int64_t count, int64_t most) {
  int64_t share = std::clamp<int64_t>(most, 1, count);
  while (count % share != 0) --share;
  return share;
}

class ResultWriter {
 public:
  ResultWriter(KernelBuilder& kernel, const ThreadBlock& threads, const Accumulators& c,
               const Span& rows, const Span& columns, const ResultSink& out)
      : kernel_(kernel),
        threads_(threads),
        c_(c),
        out_(out),
        any_row_(Index::variable("row", rows.limit)),
        any_column_(Index::variable("column", columns.limit)) {
    const Block sample = kernel.collect([&] { out(any_row_, any_column_, load(c.buffer)); });
    const Accesses accesses = accesses_in(sample);
    by_columns_ = !accesses.empty() && runs_along(accesses[0], any_row_, any_column_);
    outer_ = by_columns_ ? columns : rows;
    inner_ = by_columns_ ? rows : columns;
    const bool has_vectors = is_multiple(inner_.limit, kLanes) &&
                             suit_vectors(accesses, by_columns_ ? any_row_ : any_column_);
    width_ = has_vectors ? kLanes : 1;
    pitch_ = inner_.length + (by_columns_ ? kColumnPadding : kRowPadding);
    // A thread keeps its place in the line from pass to pass, if a strip then covers all banks.
    const int64_t common = std::gcd(runs_per_line(), threads.size());
    strip_runs_ = common * width_ >= kWarpSize ? common : runs_per_line();
    choose_reads(reads_of(sample));
  }

  void write() {
    staged_ = kernel_.allocate("staged", c_.type, Scope::kShared, outer_.length * pitch_);
    (by_columns_ ? stage_by_columns : stage_by_rows)(kernel_, c_, staged_, pitch_);
    kernel_.barrier();

    const int64_t passes = ceildiv(outer_.length * strip_runs_, threads_.size()).value();
    const int64_t most =
        fetched_per_pass_ == 0 ? kMostUnrolledPasses : kMostFetched / fetched_per_pass_;
    const int64_t together = even_share(passes, most);
    kernel_.loop("strip", runs_per_line() / strip_runs_, [&](Index strip) {
      kernel_.loop("round", passes / together,
                   [&](Index round) { write_passes({strip, round * together, together}); });
    });
  }

 private:
  /// In a pass, each thread has one run of elements.
  struct Passes {
    Index strip;
    Index first;
    int64_t count;
  };

  struct Place {
    Index row;
    Index column;
    Index staged;
    Index pass;
    Index lane;
  };

  struct Read {
    Expr value;        // at any row and column
    bool is_per_pass;  // as a residual is, and a bias is not
  };

  int64_t runs_per_line() const { return inner_.length / width_; }

  /// What a whole line shares is in the cache anyway.
  void choose_reads(const Exprs& reads) {
    for (const Expr read : reads) {
      const bool is_per_pass = mentions(read, by_columns_ ? any_column_ : any_row_) ||
                               threads_.size() % strip_runs_ != 0;
      const int64_t all = fetched_per_pass_ + (is_per_pass ? width_ : 0);
      if (!mentions(read, by_columns_ ? any_row_ : any_column_) || all > kMostFetched) continue;
      reads_.push_back({read, is_per_pass});
      fetched_per_pass_ = all;
    }
  }

  void for_each_element(const Passes& passes, const std::function<void(const Place&)>& body) {
    const Index all_runs = floordiv(inner_.limit, width_);
    unrolled(kernel_, "pass", passes.count, [&](Index pass) {
      const Index item = (passes.first + pass) * threads_.size() + threads_.thread;
      const Index own_line = floordiv(item, strip_runs_);
      const Index own_run = passes.strip * strip_runs_ + mod(item, strip_runs_);
      const Index line_position = outer_.first + own_line;
      const Index run_position = floordiv(inner_.first, width_) + own_run;
      const Expr exists = less(own_line, Index(outer_.length)) &&
                          less(line_position, outer_.limit) && less(run_position, all_runs);
      kernel_.when(exists, [&] {
        const Index line = kernel_.let(by_columns_ ? "column" : "row", line_position, outer_.limit);
        const Index run = kernel_.let("run", run_position, all_runs);
        kernel_.loop("lane", width_, LoopKind::kVector, [&](Index lane) {
          const Index along = run * width_ + lane;
          body({by_columns_ ? along : line, by_columns_ ? line : along,
                own_line * pitch_ + own_run * width_ + lane, pass, lane});
        });
      });
    });
  }

  Expr value_at(const Read& read, const Place& place) const {
    return substitute(read.value, {{any_row_, place.row}, {any_column_, place.column}});
  }

  Index register_of(const Read& read, const Place& place) const {
    return (read.is_per_pass ? place.pass * width_ : 0) + place.lane;
  }

  /// No compiler moves a load above a store, so each pass would wait for memory by itself.
  const Buffer* fetch(const Read& read, Passes passes) {
    if (!read.is_per_pass) passes.count = 1;
    const Buffer* fetched =
        kernel_.allocate("fetched", read.value.type(), Scope::kRegister, passes.count * width_);
    for_each_element(passes, [&](const Place& place) {
      kernel_.store(fetched, register_of(read, place), value_at(read, place));
    });
    return fetched;
  }

  void write_passes(const Passes& passes) {
    std::vector<const Buffer*> fetched;
    for (const Read& read : reads_) fetched.push_back(fetch(read, passes));
    for_each_element(passes, [&](const Place& place) {
      std::map<const ExprNode*, Expr> held;
      for (size_t k = 0; k < reads_.size(); ++k) {
        held[value_at(reads_[k], place).get()] = load(fetched[k], register_of(reads_[k], place));
      }
      const auto from_registers = [&](Expr part) {
        return held.contains(part.get()) ? held[part.get()] : Expr();
      };
      const auto finish = [&] { out_(place.row, place.column, load(staged_, place.staged)); };
      for (Stmt statement : kernel_.collect(finish)) {
        if (statement.value.exists()) statement.value = replace(statement.value, from_registers);
        kernel_.add(std::move(statement));
      }
    });
  }

  KernelBuilder& kernel_;
  const ThreadBlock& threads_;
  const Accumulators& c_;
  const ResultSink& out_;
  Index any_row_;
  Index any_column_;
  bool by_columns_ = false;
  Span outer_{};
  Span inner_{};
  int64_t width_ = 1;
  int64_t pitch_ = 0;
  int64_t strip_runs_ = 0;  // the lines are cut into strips of so many runs
  std::vector<Read> reads_;
  int64_t fetched_per_pass_ = 0;
  const Buffer* staged_ = nullptr;
};

}  // namespace

int64_t epilogue_bytes(int64_t rows, int64_t columns) {
  return byte_size(DType::kF32) * (rows + kColumnPadding) * (columns + kRowPadding);
}

void write_results(KernelBuilder& kernel, const ThreadBlock& threads, const Accumulators& c,
                   const Span& rows, const Span& columns, const ResultSink& out) {
  ResultWriter(kernel, threads, c, rows, columns, out).write();
}

}  // namespace tecc::cuda
