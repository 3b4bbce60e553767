// Floats times a quantised weight, whose codes are unpacked in registers. Many rows take the tiled
// GEMM. A few are bound by reading the codes, so there a thread has a column and whole chunks of
// it.
#include <algorithm>

#include "codegen/common/matrix_forms.h"
#include "codegen/cuda/intrinsics.h"
#include "codegen/cuda/kernels/gemm_variants.h"
#include "codegen/cuda/kernels/kernels.h"
#include "codegen/cuda/kernels/matmul.h"
#include "codegen/cuda/quantized/code_layout.h"
#include "codegen/cuda/tiles/warp_mma.h"

namespace tecc::cuda {
namespace {

constexpr int64_t kBlockThreads = 512;
// How much of each row of a lies in shared memory at a time.
constexpr int64_t kLongestSlab = 2048;

Expr zero() {
  return literal(DType::kF32, 0);
}

/// Each block reads all of a, so it takes many columns, unless that leaves much work to few blocks.
int64_t choose_columns(const CodeLayout& layout, const Target& target) {
  const bool fills_gpu = layout.n() >= 2 * kWarpSize * typical_multiprocessors(target);
  return fills_gpu || layout.k() <= kLongestSlab ? 2 * kWarpSize : kWarpSize;
}

class FewRows {
 public:
  FewRows(KernelBuilder& kernel, Ports& ports, const GemmForm& form, const CodeLayout& layout)
      : kernel_(kernel),
        ports_(ports),
        layout_(layout),
        form_(form),
        rows_(form.sizes.m),
        most_rows_(std::min(rows_.upper_bound(), kFewRows)),
        chunks_(ceildiv(layout.k(), layout.chunk_codes()).value()),
        slab_(std::min(kLongestSlab, chunks_ * layout.chunk_codes())) {
    form.connect(kernel, ports, operands_);
  }

  void build(int64_t columns) {
    const Shape blocks{form_.sizes.batch, ceildiv(form_.sizes.n, columns)};
    kernel_.loop("band", product(blocks), LoopKind::kBlockX, [&](Index block) {
      const Indices place = delinearize(block, blocks);
      batch_ = place[0];
      kernel_.loop("slice", kBlockThreads / columns, LoopKind::kThreadY, [&](Index slice) {
        kernel_.loop("member", columns, LoopKind::kThreadX, [&](Index member) {
          build_thread(place[1] * columns + member, slice, slice * columns + member);
        });
      });
    });
  }

 private:
  void for_each_row(const std::function<void(int64_t)>& body) {
    for (int64_t row = 0; row < most_rows_; ++row) {
      kernel_.when(less(Index(row), rows_), [&] { body(row); });
    }
  }

  void build_thread(Index position, Index slice, Index thread) {
    const Index n = form_.sizes.n;
    const Index first_column = chosen_matrix(kernel_, ports_, *form_.node, batch_) * n;
    const Index column = kernel_.let("column", min(position, n - 1), n);
    totals_ = kernel_.allocate("totals", DType::kF32, Scope::kRegister, most_rows_);
    for (int64_t row = 0; row < most_rows_; ++row) kernel_.store(totals_, row, zero());
    staged_ = kernel_.allocate("staged", DType::kF32, Scope::kShared, most_rows_ * slab_);

    const int64_t slab_chunks = slab_ / layout_.chunk_codes();
    kernel_.loop("slab", ceildiv(chunks_, slab_chunks), [&](Index slab) {
      stage_rows(slab * slab_, thread);
      kernel_.barrier();
      kernel_.loop("pass", ceildiv(slab_chunks, slice.extent()), [&](Index pass) {
        const Index own = pass * slice.extent() + slice;
        const Index chunk = slab * slab_chunks + own;
        kernel_.when(less(own, Index(slab_chunks)) && less(chunk, Index(chunks_)),
                     [&] { add_chunk(chunk, own * layout_.chunk_codes(), first_column + column); });
      });
      kernel_.barrier();
    });
    for_each_row([&](int64_t row) {
      kernel_.all_reduce(totals_, row, Fn::kAdd, LoopKind::kThreadY);
      kernel_.when(equal(slice, Index(0)) && less(position, n),
                   [&] { operands_.store(batch_, row, column, load(totals_, row)); });
    });
  }

  void stage_rows(Index first, Index thread) {
    for_each_row([&](int64_t row) {
      unrolled(kernel_, "pass", ceildiv(slab_, kBlockThreads).value(), [&](Index pass) {
        const Index own = pass * kBlockThreads + thread;
        const Expr element = cast(DType::kF32, operands_.a(batch_, row, first + own));
        kernel_.when(less(own, Index(slab_)), [&] {
          kernel_.store(staged_, row * slab_ + own,
                        if_then_else(less(first + own, Index(layout_.k())), element, zero()));
        });
      });
    });
  }

  void add_chunk(Index chunk, Index first_staged, Index column) {
    const Buffer* words =
        kernel_.allocate("words", DType::kI32, Scope::kRegister, CodeLayout::kChunkWords);
    const Expr first_word = ports_.in(CodeLayout::kCodes, {chunk, column, 0});
    kernel_.call(intrinsics::load_chunk,
                 {address_of(words, 0), address_of(first_word->buffer, first_word->indices[0])});

    const int64_t group = layout_.group_within(layout_.chunk_codes());
    for (int64_t first = 0; first < layout_.chunk_codes(); first += group) {
      const auto of_block = [&](CodeLayout::Operand operand) {
        return layout_.of_block(ports_, operand, chunk * layout_.chunk_codes() + first, column);
      };
      const Buffer* scale = kernel_.allocate("scale", DType::kF32, Scope::kRegister);
      kernel_.store(scale, 0, of_block(CodeLayout::kScales));
      const Buffer* numbers = kernel_.allocate("numbers", DType::kF32, Scope::kRegister, group);
      unrolled(kernel_, "k", group, [&](Index k) {
        const Expr word = load(words, layout_.word_of(first + k));
        kernel_.store(numbers, k,
                      layout_.number(word, first + k, of_block(CodeLayout::kZeroPoints)));
      });
      for_each_row([&](int64_t row) {
        const Buffer* sum = kernel_.allocate("sum", DType::kF32, Scope::kRegister);
        kernel_.store(sum, 0, zero());
        unrolled(kernel_, "k", group, [&](Index k) {
          kernel_.multiply_add(sum, 0, load(staged_, row * slab_ + first_staged + first + k),
                               load(numbers, k));
        });
        kernel_.multiply_add(totals_, row, load(sum), load(scale));
      });
    }
  }

  KernelBuilder& kernel_;
  Ports& ports_;
  const CodeLayout& layout_;
  const GemmForm& form_;
  GemmOperands operands_;
  Index batch_;
  Index rows_;
  int64_t most_rows_;
  int64_t chunks_;
  int64_t slab_;
  const Buffer* totals_ = nullptr;
  const Buffer* staged_ = nullptr;
};

GemmForm form_of(const Node& node) {
  const Shape rows = trimmed(node.result().shape(), 0, 1);
  const auto in_row = [rows, &node](Index batch, Index row, Index place) {
    return concatenated(has_choices(node) ? Indices{batch, row} : delinearize(row, rows), {place});
  };
  const auto connect = [in_row](KernelBuilder& /*kernel*/, Ports& ports, GemmOperands& operands) {
    operands.a = [in_row, &ports](Index batch, Index row, Index k) {
      return ports.in(0, in_row(batch, row, k));
    };
    operands.store = [in_row, &ports](Index batch, Index row, Index column, Expr value) {
      ports.out(in_row(batch, row, column), value);
    };
  };
  const Value codes = node.operands[CodeLayout::kCodes];
  return {
      .node = &node,
      .sizes = {quantized_batch(node), quantized_rows(node), node.result().dim(-1), codes.dim(0)},
      .run = codes.dim(0),
      .connect = connect};
}

}  // namespace

std::vector<KernelPlan> plan_quantized_matmul(const Node& node, const Target& target) {
  const GemmForm form = form_of(node);
  if (!suits_tiles(node, form.sizes) || !CodeLayout::suits(node)) return {};
  std::vector<KernelPlan> plans = plan_variants(form, target);
  const Expr has_few = less_equal(form.sizes.m, Index(kFewRows));
  if (has_few == boolean(false)) return plans;

  const CodeLayout layout(node, instruction_for(node.result().dtype(), target));
  const auto few_rows = [=](KernelBuilder& kernel, Ports& ports) {
    FewRows(kernel, ports, form, layout).build(choose_columns(layout, target));
  };
  plans[0].config = kChosenInEachRun;
  plans[0].build = dispatch({{has_few, few_rows}, {boolean(true), plans[0].build}});
  return plans;
}

}  // namespace tecc::cuda
