// Matmul and convolution on the blocked matrix product.
#include "codegen/cpu/gemm.h"
#include "codegen/cpu/kernels.h"
#include "ir/evaluator.h"

namespace tecc::cpu {
namespace {

bool is_float_product(const Node& node) {
  return compute_type(node.result().dtype()) == DType::kF32;
}

/// The plan of a product whose second operand has the element `b_indices(batch, k, column)`.
/// `connect` supplies the first operand and the result.
KernelPlan plan_gemm(const Node& node, const GemmSizes& sizes, const GemmBlocking& blocking,
                     const std::function<Indices(Index, Index, Index)>& b_indices,
                     const std::function<void(KernelBuilder&, Ports&, GemmOperands&)>& connect) {
  KernelPlan plan{blocking.describe()};
  plan.inputs[0].takes_expression = true;
  const bool is_packed = is_constant(node.operands[1]) && sizes.batch.constant();
  if (is_packed) {
    plan.inputs[1].packing =
        pack_for_gemm(sizes, blocking, [&](Index batch, Index k, Index column) {
          return operand_expr(0, DType::kF32, b_indices(batch, k, column));
        });
  } else {
    plan.inputs[1].takes_expression = true;
  }
  plan.build = [=](KernelBuilder& kernel, Ports& ports) {
    GemmOperands operands;
    if (is_packed) {
      operands.packed_b = [&](const Indices& indices) { return ports.in(1, indices); };
    } else {
      operands.b = [&](Index batch, Index k, Index column) {
        return ports.in(1, b_indices(batch, k, column));
      };
    }
    connect(kernel, ports, operands);
    build_gemm(kernel, sizes, blocking, operands);
  };
  return plan;
}

/// How many elements of a window lie next to one another when channels are last.
Index run_in_window(const ConvForm& form) {
  const bool taps_adjoin = form.geometry().groups == 1 && form.geometry().dilations.back() == 1;
  return taps_adjoin ? form.channels() * form.window().back() : form.channels();
}

/// The input of a convolution, which may be read in its padding too.
using PaddedInput = std::function<Expr(const Indices&)>;

/// Copies the input with its padding and with channels last, in a launch of its own. Windows are
/// then read in place, which moves far less than gathering each of them would.
PaddedInput copy_with_padding(KernelBuilder& kernel, Ports& ports, const Node& node) {
  const ConvGeometry geometry = ConvGeometry::of(node);
  const Value x = node.operands[0];
  Shape stored{x.dim(0)};
  for (int axis = 0; axis + 2 < x.rank(); ++axis) {
    stored.push_back(
        max(x.dim(axis + 2) + geometry.pads_before[axis] + geometry.pads_after[axis], 0));
  }
  stored.push_back(x.dim(1));
  const Buffer* padded = kernel.allocate("padded", DType::kF32, Scope::kGlobal, product(stored));
  const auto address = [=](const Indices& at) {
    Indices place{at[0]};
    for (size_t axis = 2; axis < at.size(); ++axis) {
      place.push_back(at[axis] + geometry.pads_before[axis - 2]);
    }
    return linearize(concatenated(place, {at[1]}), stored);
  };

  const Shape line_shape = trimmed(stored, 0, 2);
  kernel.loop("line", product(line_shape), LoopKind::kParallel, [&](Index line) {
    kernel.loop("x", stored[stored.size() - 2], [&](Index column) {
      Indices at = concatenated(delinearize(line, line_shape), {column});
      at.insert(at.begin() + 1, 0);
      for (size_t axis = 2; axis < at.size(); ++axis) {
        at[axis] = at[axis] - geometry.pads_before[axis - 2];
      }
      const auto fill = [&](bool is_inside) {
        kernel.loop("channel", x.dim(1), LoopKind::kVector, [&](Index channel) {
          at[1] = channel;
          kernel.store(padded, address(at), is_inside ? ports.in(0, at) : literal(DType::kF32, 0));
        });
      };
      kernel.when(
          in_bounds(trimmed(at, 2), trimmed(x.shape(), 2)), [&] { fill(true); },
          [&] { fill(false); });
    });
  });
  kernel.next_launch();
  return [=](const Indices& at) { return load(padded, address(at)); };
}

BatchElement windows_of(const ConvForm& form, const PaddedInput& input) {
  return [=](Index group, Index row, Index k) {
    const Indices tap = delinearize(floordiv(k, form.channels()), form.window());
    return input(form.input_indices(group, row, tap,
                                    product(form.window()) == 1 ? k : mod(k, form.channels())));
  };
}

bool needs_padded_copy(const ConvForm& form, const PaddedInput& input) {
  const Indices at = make_variables({form.sizes().batch, form.sizes().rows});
  const Indices tap = make_variables(form.window());
  if (form.is_inside(form.input_indices(at[0], at[1], tap, 0)) != boolean(true)) return true;
  const Index k = Index::variable("k", run_in_window(form));
  return product(form.window()) != 1 &&
         !is_contiguous_load(windows_of(form, input)(at[0], at[1], k), k);
}

}  // namespace

std::vector<KernelPlan> plan_matmul(const Node& node, const Target& target) {
  if (!is_float_product(node)) return {};
  const MatmulForm form(node);
  const auto b_indices = [=](Index batch, Index k, Index column) {
    return form.b_indices(batch, k, column);
  };
  const auto connect = [=](KernelBuilder& /*kernel*/, Ports& ports, GemmOperands& operands) {
    operands.a = [&](Index batch, Index row, Index k) {
      return ports.in(0, form.a_indices(batch, row, k));
    };
    operands.store = [&](Index batch, Index row, Index column, Expr value) {
      ports.out(form.result_indices(batch, row, column), value);
    };
  };
  std::vector<KernelPlan> plans;
  for (const auto& blocking : GemmBlocking::candidates(form.sizes(), form.sizes().depth, target)) {
    plans.push_back(plan_gemm(node, form.sizes(), blocking, b_indices, connect));
  }
  return plans;
}

std::vector<KernelPlan> plan_conv(const Node& node, const Target& target) {
  if (!is_float_product(node)) return {};
  const ConvForm form(node);
  const auto b_indices = [=](Index group, Index k, Index column) {
    return form.weight_indices(group, k, column);
  };
  const auto connect = [form, &node](KernelBuilder& kernel, Ports& ports, GemmOperands& operands) {
    const PaddedInput direct = [&](const Indices& at) { return ports.in(0, at); };
    operands.a = windows_of(
        form, needs_padded_copy(form, direct) ? copy_with_padding(kernel, ports, node) : direct);
    operands.store = [&](Index group, Index row, Index column, Expr value) {
      ports.out(form.result_indices(group, row, column), value);
    };
  };
  std::vector<KernelPlan> plans;
  for (const auto& blocking : GemmBlocking::candidates(form.sizes(), run_in_window(form), target)) {
    plans.push_back(plan_gemm(node, form.sizes(), blocking, b_indices, connect));
    plans.back().result_order = channels_last(node.result().rank());
  }
  return plans;
}

}  // namespace tecc::cpu
