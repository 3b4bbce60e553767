// The kernel of `tree_ensemble`. A processor would mispredict about every other branch of a tree,
// so the walk has none. Each step then waits for two loads, and several trees are walked at once to
// fill that time.
#include "ir/ops/trees.h"

#include "codegen/common/irregular_kernels.h"

namespace tecc::irregular {
namespace {

using namespace trees;

struct Blocking {
  int64_t group;  // trees that a thread walks at once
  int64_t rows;   // that go through one group while its nodes are in the cache
  int64_t tasks;  // enough to fill the device: with too few rows, the trees are split too
  int64_t most_parts;
};

constexpr Blocking kCpuBlocking{.group = 10, .rows = 128, .tasks = 16, .most_parts = 8};
constexpr Blocking kCudaBlocking{.group = 4, .rows = 1, .tasks = 1 << 16, .most_parts = 256};

// Few rows go as deep as their trees do, so after this many steps the walk looks whether all ended.
constexpr int64_t kStepsPerLook = 4;

class TreeKernel {
 public:
  explicit TreeKernel(const Launches& launches)
      : launches_(launches),
        kernel_(launches.kernel),
        ports_(launches.ports),
        operands_(launches.node.operands),
        combiner_(*combiner_of(launches.node)),
        blocking_(launches.device == Device::kCpu ? kCpuBlocking : kCudaBlocking),
        rows_(launches.node.result().dim(0)),
        targets_(launches.node.result().dim(1)),
        tree_count_(operands_[kTrees].dim(0)) {}

  void build() {
    const Index blocks = ceildiv(rows_, blocking_.rows);
    const Index groups = floordiv(tree_count_, blocking_.group);
    const Index parts =
        min(max(min(groups, blocking_.most_parts), 1), ceildiv(blocking_.tasks, max(blocks, 1)));
    partials_shape_ = {parts, rows_, targets_};
    partials_ = kernel_.allocate("partials", DType::kF64, Scope::kGlobal, product(partials_shape_));
    launches_.for_each({parts, blocks}, [&](const Indices& task) { run_task(task[0], task[1]); });
    launches_.for_each({blocks}, [&](const Indices& task) {
      for_each_total(task[0], [&](Index row, Index target) {
        const Index part = Index::variable("part", parts);
        kernel_.store(launches_.result, row * targets_ + target,
                      reduce(combiner_, {part}, load(partials_, partial_at(part, row, target))));
      });
    });
  }

 private:
  Index partial_at(Index part, Index row, Index target) const {
    return linearize({part, row, target}, partials_shape_);
  }

  void for_each_row(Index block, const std::function<void(Index)>& body) {
    const Index first = block * blocking_.rows;
    const Index count = blocking_.rows == 1 ? 1 : min(blocking_.rows, rows_ - first);
    kernel_.loop("row", count, [&](Index row) { body(first + row); });
  }

  void for_each_total(Index block, const std::function<void(Index, Index)>& body) {
    for_each_row(block, [&](Index row) {
      kernel_.loop("target", targets_, [&](Index target) { body(row, target); });
    });
  }

  /// Trees come sorted by depth, so the groups are dealt out to the parts in turn.
  void run_task(Index part, Index block) {
    const Expr identity = constant_expr(DType::kF64, identity_of(combiner_, DType::kF64));
    for_each_total(block, [&](Index row, Index target) {
      kernel_.store(partials_, partial_at(part, row, target), identity);
    });
    const Index parts = partials_shape_[0];
    const Index groups = floordiv(tree_count_, blocking_.group);
    kernel_.loop("turn", ceildiv(groups - part, parts), [&](Index turn) {
      run_group(part, block, (turn * parts + part) * blocking_.group, blocking_.group);
    });
    const int64_t left_over = mod(tree_count_, blocking_.group).value();
    if (left_over == 0) return;
    kernel_.when(equal(part, parts - 1),
                 [&] { run_group(part, block, tree_count_ - left_over, left_over); });
  }

  void run_group(Index part, Index block, Index first_tree, int64_t count) {
    Expr deepest = integer_literal(DType::kU32, 0);
    for (int64_t k = 0; k < count; ++k) {
      deepest = max(deepest, ports_.in(kTrees, {first_tree + k, kDepth}));
    }
    const Index depth = kernel_.let("depth", cast(DType::kI64, deepest), depth_bound());
    for_each_row(block, [&](Index row) {
      std::vector<const Buffer*> walks;
      for (int64_t k = 0; k < count; ++k) {
        const Expr root = ports_.in(kTrees, {first_tree + k, kRoot});
        walks.push_back(launches_.local("node", cast(operands_[kNodes].dtype(), root)));
      }
      walk(walks, row, depth);
      vote(walks, part, row);
    });
  }

  Index depth_bound() const { return launches_.node.integer("depth") + 1; }

  Expr field(const Buffer* walk, Field field) {
    return with_index(cast(DType::kI64, load(walk)), operands_[kNodes].dim(0) - kChild,
                      [&](Index address) { return ports_.in(kNodes, {address + field}); });
  }

  void step(const std::vector<const Buffer*>& walks, Index row) {
    for (const Buffer* walk : walks) {
      const Expr key = with_index(cast(DType::kI64, field(walk, kColumn)), operands_[kKeys].dim(1),
                                  [&](Index column) { return ports_.in(kKeys, {row, column}); });
      const Expr is_above = less(field(walk, kThreshold), key);
      kernel_.store(walk, 0, field(walk, kChild) + cast(walk->type, is_above));
    }
  }

  void walk(const std::vector<const Buffer*>& walks, Index row, Index depth) {
    if (depth_bound().value() <= 2 * kStepsPerLook + 1) {
      return kernel_.loop("step", depth, [&](Index) { step(walks, row); });
    }
    const Buffer* goes_on = launches_.local("goes_on", boolean(true));
    kernel_.loop("look", ceildiv(depth, kStepsPerLook), [&](Index look) {
      kernel_.when(load(goes_on), [&] {
        kernel_.loop("step", min(kStepsPerLook, depth - look * kStepsPerLook),
                     [&](Index) { step(walks, row); });
        Expr columns = integer_literal(walks[0]->type, 0);
        for (const Buffer* walk : walks) columns = call(Fn::kOr, {columns, field(walk, kColumn)});
        kernel_.store(goes_on, 0, cast(DType::kBool, columns));
      });
    });
  }

  void vote(const std::vector<const Buffer*>& walks, Index part, Index row) {
    Indices leaves;
    for (const Buffer* walk : walks) {
      leaves.push_back(kernel_.let("leaf", cast(DType::kI64, field(walk, kThreshold)),
                                   operands_[kWeights].dim(0)));
    }
    const auto weight = [&](Index leaf, Index vote) {
      return cast(DType::kF64, ports_.in(kWeights, {leaf, vote}));
    };
    const auto add_to = [&](Index target, Expr value) {
      const Index address = partial_at(part, row, target);
      kernel_.store(partials_, address, call(combiner_, {load(partials_, address), value}));
    };
    const Index votes = operands_[kWeights].dim(1);
    kernel_.loop("vote", votes, [&](Index vote) {
      if (votes == targets_) {
        Expr total = weight(leaves[0], vote);
        for (const Index leaf : trimmed(leaves, 1)) {
          total = call(combiner_, {total, weight(leaf, vote)});
        }
        return add_to(vote, total);
      }
      for (const Index leaf : leaves) {
        const Expr target = cast(DType::kI64, ports_.in(kTargets, {leaf, vote}));
        add_to(kernel_.let("target", target, targets_), weight(leaf, vote));
      }
    });
  }

  const Launches& launches_;
  KernelBuilder& kernel_;
  Ports& ports_;
  const Values& operands_;
  Fn combiner_;
  Blocking blocking_;
  Index rows_;
  Index targets_;
  Index tree_count_;
  Shape partials_shape_;
  const Buffer* partials_ = nullptr;
};

}  // namespace

void build_tree_ensemble(const Launches& launches) {
  TreeKernel(launches).build();
}

}  // namespace tecc::irregular
