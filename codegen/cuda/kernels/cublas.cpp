// Matmul as a call of cuBLASLt, with the tiled kernel as its fallback on the same memory.
//
// The library takes strided matrices of one type, and few epilogues. An operand that is anything
// else is first copied, and any other epilogue gets a launch of its own afterwards.
#include <array>

#include "codegen/cuda/kernels/cublas_epilogue.h"
#include "codegen/cuda/kernels/gemm_tiling.h"
#include "codegen/cuda/kernels/kernels.h"
#include "codegen/cuda/kernels/matmul.h"
#include "codegen/cuda/tiles/tile.h"
#include "ir/loop/library_call.h"

namespace tecc::cuda {
namespace {

/// The variables of a stack of matrices: batch, row and column. One of extent 1 is the constant 0.
struct Domain {
  Shape shape;
  Indices at = make_variables(shape);
};

/// A stack of matrices as the library can address it.
struct Matrices {
  const Buffer* buffer;
  Index offset;
  Indices strides;  // of batch, row and column

  bool is_transposed() const { return strides[2] != 1; }
  Index address(const Indices& at) const {
    return offset + at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2];
  }
  Expr element(const Indices& at) const { return cast(DType::kF32, load(buffer, address(at))); }
};

/// With no regard to whether rows overlap.
std::optional<Matrices> as_strided(const Buffer* buffer, Index address, const Domain& domain) {
  Matrices matrices{buffer, 0, {}};
  for (const Index variable : domain.at) {
    const std::optional<Index> stride = variable == 0 ? Index(0) : stride_of(address, variable);
    if (!stride || has_variables(*stride) || !always_at_most(0, *stride)) return std::nullopt;
    matrices.strides.push_back(*stride);
  }
  matrices.offset = address - matrices.address(domain.at);
  if (has_variables(matrices.offset)) return std::nullopt;
  if (domain.at[2] == 0) matrices.strides[2] = 1;
  return matrices;
}

std::optional<Matrices> as_matrices(const Buffer* buffer, Index address, const Domain& domain) {
  auto matrices = as_strided(buffer, address, domain);
  if (!matrices) return std::nullopt;
  Indices& strides = matrices->strides;
  if (domain.at[1] == 0) strides[1] = matrices->is_transposed() ? 1 : domain.shape[2];
  const bool is_valid = matrices->is_transposed()
                            ? strides[1] == 1 && always_at_most(domain.shape[1], strides[2])
                            : always_at_most(domain.shape[2], strides[1]);
  return is_valid ? matrices : std::nullopt;
}

/// Rows start at multiples of 16 bytes, which the library's fast kernels need.
Matrices allocate_matrices(KernelBuilder& kernel, std::string name, DType type,
                           const Shape& shape) {
  const Shape padded{shape[0], shape[1], round_up(shape[2], chunk_of(type))};
  return {kernel.allocate(std::move(name), type, Scope::kGlobal, product(padded)), 0,
          dense_strides(padded)};
}

void launch_pointwise(KernelBuilder& kernel, const Target& target, const Domain& domain,
                      std::vector<Output> outputs) {
  Sweeps sweeps{.outer = domain.at, .row_outputs = std::move(outputs)};
  std::erase(sweeps.outer, 0);
  kernel.next_launch();
  lower_pointwise(kernel, simplify_domain(std::move(sweeps)), typical_multiprocessors(target));
  kernel.next_launch();
}

/// What the library's call writes.
struct Result {
  Matrices matrices;
  Activation activation = Activation::kNone;
  double alpha = 1;
  double beta = 0;
  std::optional<Matrices> addend;
  Expr bias;  // an address, or null
};

Expr type_constant(DType type) {
  return named_constant(type == DType::kF32   ? "TECC_F32"
                        : type == DType::kF16 ? "TECC_F16"
                                              : "TECC_BF16");
}

void add_matrices(LibraryCall& call, const std::string& name, const Matrices& matrices) {
  const bool is_transposed = matrices.is_transposed();
  call.fields.emplace_back(name + ".data", address_of(matrices.buffer, matrices.offset));
  if (is_transposed) call.fields.emplace_back(name + ".is_transposed", Index(1));
  call.fields.emplace_back(name + ".stride", matrices.strides[is_transposed ? 2 : 1]);
  call.fields.emplace_back(name + ".batch_stride", matrices.strides[0]);
}

class CallBuilder {
 public:
  CallBuilder(KernelBuilder& kernel, Ports& ports, const Node& node, const GemmTiling& tiling,
              const Target& target)
      : kernel_(kernel), ports_(ports), node_(node), tiling_(tiling), target_(target) {}

  void build(bool is_packed) {
    const Matrices a = operand(
        "a_matrices", {{sizes_.batch, sizes_.m, sizes_.k}},
        [&](const Indices& at) { return ports_.in(0, form_.a_indices(at[0], at[1], at[2])); });
    const Matrices b =
        operand("b_matrices", {{sizes_.batch, sizes_.k, sizes_.n}}, [&](const Indices& at) {
          return ports_.in(
              1, is_packed ? Indices{at[0], at[2], at[1]} : form_.b_indices(at[0], at[1], at[2]));
        });
    if (const std::optional<Result> fused = fuse_epilogue()) {
      return multiply(a, b, *fused, [&](const Indices& at, Expr value) { write(at, value); });
    }
    const Matrices plain = allocate_matrices(kernel_, "product", DType::kF32, result_.shape);
    multiply(a, b, {plain}, [&](const Indices& at, Expr value) {
      kernel_.store(plain.buffer, plain.address(at), value);
    });
    launch_pointwise(kernel_, target_, result_, epilogue_of(plain.element(result_.at)));
  }

 private:
  DType operand_type() const { return tiling_.instruction->operands; }

  void write(const Indices& at, Expr value) {
    ports_.out(form_.result_indices(at[0], at[1], at[2]), value);
  }

  std::vector<Output> epilogue_of(Expr element) {
    std::vector<Output> outputs;
    for (const Stmt& store : kernel_.collect([&] { write(result_.at, element); })) {
      TECC_ASSERT(store.kind == StmtKind::kStore);
      outputs.push_back({store.buffer, store.index, store.value});
    }
    return outputs;
  }

  Matrices operand(const std::string& name, const Domain& domain,
                   const std::function<Expr(const Indices&)>& read) {
    const Expr element = read(domain.at);
    const Expr stored = as_load(element);
    if (stored.exists() && stored.type() == operand_type()) {
      if (auto in_place = as_matrices(stored->buffer, stored->indices[0], domain)) return *in_place;
    }
    Matrices copy = allocate_matrices(kernel_, name, operand_type(), domain.shape);
    launch_pointwise(kernel_, target_, domain, {{copy.buffer, copy.address(domain.at), element}});
    return copy;
  }

  /// The library wants its bias in the result's type.
  bool take_as_bias(Result& result, const LinearEpilogue::Term& term) {
    const Buffer* buffer = term.load->buffer;
    const Index offset = term.load->indices[0] - result_.at[2];
    if (result.bias.exists() || term.factor != 1 || has_variables(offset)) return false;
    const DType type = result.matrices.buffer->type;
    if (buffer->type != type) buffer = ports_.converted_constant(buffer, type);
    if (buffer != nullptr) result.bias = address_of(buffer, offset);
    return buffer != nullptr;
  }

  bool take_as_addend(Result& result, const LinearEpilogue::Term& term) const {
    if (result.addend || term.load.type() != result.matrices.buffer->type) return false;
    result.addend = as_matrices(term.load->buffer, term.load->indices[0], result_);
    result.beta = term.factor;
    return result.addend && !result.addend->is_transposed();
  }

  std::optional<Result> fuse_epilogue() {
    const Expr product = load(make_buffer("product", DType::kF32, Scope::kRegister, 1));
    const std::vector<Output> outputs = epilogue_of(product);
    if (outputs.size() != 1) return std::nullopt;
    const auto& [buffer, address, value] = outputs[0];
    if (buffer->type != DType::kF32 && buffer->type != operand_type()) return std::nullopt;
    const auto matrices = as_matrices(buffer, address, result_);
    const auto epilogue = match_epilogue(unrounded(value), product);
    if (!matrices || matrices->is_transposed() || !epilogue) return std::nullopt;
    Result result{*matrices, epilogue->activation, epilogue->alpha};
    for (const LinearEpilogue::Term& term : epilogue->terms) {
      if (!take_as_bias(result, term) && !take_as_addend(result, term)) return std::nullopt;
    }
    return result;
  }

  /// A stored value before its rounding to a half type.
  static Expr unrounded(Expr value) {
    return value.type() == DType::kF32 ? value : without_cast(value);
  }

  LibraryCall describe(const Matrices& a, const Matrices& b, const Result& result) const {
    constexpr std::array kActivations{"TECC_NO_ACTIVATION", "TECC_RELU", "TECC_GELU_BY_TANH"};
    LibraryCall call{
        "cublas",
        {{"batch", sizes_.batch},
         {"m", sizes_.m},
         {"n", sizes_.n},
         {"k", sizes_.k},
         {"operand_type", type_constant(operand_type())},
         {"result_type", type_constant(result.matrices.buffer->type)},
         {"uses_tf32", Index(tiling_.instruction->is_tf32() ? 1 : 0)},
         {"activation", named_constant(kActivations.at(static_cast<size_t>(result.activation)))},
         {"alpha", literal(DType::kF64, result.alpha)},
         {"beta", literal(DType::kF64, result.beta)}}};
    add_matrices(call, "a", a);
    add_matrices(call, "b", b);
    if (result.addend) add_matrices(call, "addend", *result.addend);
    add_matrices(call, "result", result.matrices);
    if (result.bias.exists()) call.fields.emplace_back("bias", result.bias);
    return call;
  }

  void multiply(const Matrices& a, const Matrices& b, const Result& result,
                const std::function<void(const Indices&, Expr)>& store) {
    call_library(kernel_, describe(a, b, result));
    GemmForm fallback = matmul_as_gemm(node_, false);
    fallback.connect = [&](KernelBuilder&, Ports&, GemmOperands& operands) {
      operands.a = [&](Index batch, Index row, Index k) { return a.element({batch, row, k}); };
      operands.b = [&](Index batch, Index k, Index column) {
        return b.element({batch, k, column});
      };
      operands.store = [&](Index batch, Index row, Index column, Expr value) {
        store({batch, row, column}, value);
      };
    };
    plan_tiling(fallback, tiling_, target_).build(kernel_, ports_);
  }

  KernelBuilder& kernel_;
  Ports& ports_;
  const Node& node_;
  const GemmTiling& tiling_;
  const Target& target_;
  MatmulForm form_{node_};
  GemmSizes sizes_ = form_.sizes();
  Domain result_{{sizes_.batch, sizes_.m, sizes_.n}};
};

/// Each column's K is contiguous, which suits both the library and the fallback.
Packing pack_columns(const MatmulForm& form, DType type) {
  const GemmSizes sizes = form.sizes();
  const Indices axes = make_variables({sizes.batch, sizes.n, round_up(sizes.k, chunk_of(type))});
  const Expr weight = operand_expr(0, DType::kF32, form.b_indices(axes[0], axes[2], axes[1]));
  return {type, axes, if_then_else(less(axes[2], sizes.k), weight, literal(DType::kF32, 0))};
}

}  // namespace

std::vector<KernelPlan> plan_cublas(const Node& node, const Target& target) {
  const MatmulForm form(node);
  if (!suits_tiles(node, form.sizes())) return {};
  const Instruction& instruction = instruction_for(node.result().dtype(), target);
  const bool is_packed = is_worth_packing(node.operands[1], form.sizes(), instruction);
  KernelPlan plan;
  plan.inputs[0].is_rounded = plan.inputs[1].is_rounded = instruction.operands != DType::kF32;
  if (is_packed) plan.inputs[1].packing = pack_columns(form, instruction.operands);

  const Instruction* plain = counterpart(instruction, Instruction::Family::kFma, target);
  auto fallbacks = list_tilings(instruction.is_3xtf32() ? *plain : instruction, target);
  rank_tilings(fallbacks, sample_sizes(form.sizes()), target);
  std::vector<KernelPlan> plans;
  for (const GemmTiling& fallback : fallbacks) {
    plan.config = "or else " + fallback.describe();
    plan.is_worth_timing = plans.empty();
    plan.build = [=, &node](KernelBuilder& kernel, Ports& ports) {
      CallBuilder(kernel, ports, node, fallback, target).build(is_packed);
    };
    plans.push_back(plan);
  }
  return plans;
}

}  // namespace tecc::cuda
