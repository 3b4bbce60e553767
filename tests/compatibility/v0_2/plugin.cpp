// The calls that the plugin API's version 2 added, on dense.onnxtxt.
#include <tecc/plugin.h>

using namespace tecc;

namespace {

std::vector<TensorType> infer(const Node& node) {
  return {node.operands.at(0).type()};
}

Expr compute(const Node& node, const Indices& at) {
  const Expr x = node.in(0, at);
  return x / (abs(x) + literal(DType::kF32, 1));
}

Values import_softsign(const ImportedNode& node) {
  return {add_node(node.builder(), "frozen_softsign", {node.input(0)})};
}

bool always(const Node& /*node*/, const Target& /*target*/) {
  return true;
}

void spread(Schedule& schedule, Loop loop) {
  if (schedule.target().device == Device::kCuda) {
    schedule.output().bind(loop, GpuAxis::kBlockX);
  } else {
    schedule.output().parallel(loop);
  }
}

void schedule_softsign(Schedule& schedule) {
  const Stage out = schedule.output();
  const Index rows = schedule.node().result().dim(0);
  spread(schedule, out.split(out.axis(0), floordiv(rows, 4) + 1).first);
}

void schedule_product(Schedule& schedule) {
  const bool is_gpu = schedule.target().device == Device::kCuda;
  const Stage out = schedule.output();
  out.layout({0, 1});
  const auto [row_block, row] = out.split(out.axis(0), schedule.choose("rows", {64, 32}));
  const auto [column_block, column] = out.split(out.axis(1), 64);
  out.reorder({row_block, column_block, row, column});
  spread(schedule, out.fuse({row_block, column_block}));

  const Stage::Tile warp{32, 32, 32};
  const Stage::Tile vectors{4, 2 * schedule.target().lanes, 32};
  const Loop step = out.tensorize(row, column, is_gpu ? warp : vectors, "fma.f32");
  out.pipeline(step, 2);
  if (is_gpu) out.split_k(step, 2);
  schedule.pack(1);
}

}  // namespace

TECC_PLUGIN(plugin) {
  plugin.add_op({"frozen_softsign", infer, compute});
  plugin.add_importer("", "Softsign", import_softsign);
  for (const Device device : {Device::kCpu, Device::kCuda}) {
    plugin.add_implementation({"frozen.product", "matmul", device, 100, always, schedule_product});
    plugin.add_implementation(
        {"frozen.softsign", "frozen_softsign", device, 100, always, schedule_softsign});
  }
}
