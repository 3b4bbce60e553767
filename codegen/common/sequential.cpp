// Ops that go along one axis in order, with the other axes in parallel.
#include "codegen/common/irregular_kernels.h"

namespace tecc::irregular {
namespace {

// A longer line is totalled in parts of this length, so that even one line is parallel work.
constexpr int64_t kPartLength = 256;
// For a processor, so many lines are parallel work enough.
constexpr int64_t kEnoughLines = 16;
constexpr int64_t kColumnRun = 64;
constexpr int64_t kCopiedRun = 4096;

/// Neighbours along the last axis of [outer, n, inner] that one thread takes. A processor wants
/// a run of memory, and a GPU has neighbouring threads for that.
struct Columns {
  Index total;
  Index width;

  Columns(const Launches& launches, Index total, int64_t run = kColumnRun)
      : total(total), width(launches.device == Device::kCpu && total != 1 ? run : 1) {}

  Index groups() const { return ceildiv(total, width); }
  void for_each(KernelBuilder& kernel, Index group,
                const std::function<void(Index, Index)>& body) const {
    const Index count = is_multiple(total, width) ? width : min(width, total - group * width);
    kernel.loop("column", count, LoopKind::kVector,
                [&](Index offset) { body(group * width + offset, offset); });
  }
};

Expr element_at(const Buffer* buffer, Index address) {
  return cast(compute_type(buffer->type), load(buffer, address));
}

using Element = std::function<Expr(const Indices&)>;

/// Running totals of `element` within each part of the lines of `shape`, from `start` on.
/// `emit` gets each of them, or with `only_last` each part's total at the part's own indices.
void total_parts(const Launches& launches, const Shape& shape, Index part_length,
                 const Element& element, const Element& start, bool only_last,
                 const std::function<void(const Indices&, Expr)>& emit) {
  KernelBuilder& kernel = launches.kernel;
  const Fn combiner = *combiner_of(launches.node);
  const Columns columns(launches, shape[2]);
  const bool is_whole = part_length == shape[1];
  const Index parts = is_whole ? 1 : ceildiv(shape[1], part_length);
  launches.for_each({shape[0], parts, columns.groups()}, [&](const Indices& task) {
    const Buffer* totals = kernel.allocate("total", compute_type(launches.result->type),
                                           Scope::kRegister, columns.width);
    columns.for_each(kernel, task[2], [&](Index column, Index slot) {
      kernel.store(totals, slot, start({task[0], task[1], column}));
    });
    const Index first = task[1] * part_length;
    kernel.loop("step", min(part_length, shape[1] - first), [&](Index step) {
      columns.for_each(kernel, task[2], [&](Index column, Index slot) {
        const Indices at{task[0], first + step, column};
        kernel.store(totals, slot, call(combiner, {load(totals, slot), element(at)}));
        if (!only_last) emit(at, load(totals, slot));
      });
    });
    if (!only_last) return;
    columns.for_each(kernel, task[2], [&](Index column, Index slot) {
      emit({task[0], task[1], column}, load(totals, slot));
    });
  });
}

/// Two lower and then two upper coordinates.
using Box = std::function<Expr(int)>;

Expr intersection_over_union(const Box& a, const Box& b) {
  const auto area = [](const Box& box) { return (box(2) - box(0)) * (box(3) - box(1)); };
  const auto shared = [&](int k) {
    return max(min(a(k + 2), b(k + 2)) - max(a(k), b(k)), literal(DType::kF32, 0));
  };
  const Expr intersection = shared(0) * shared(1);
  return intersection / (area(a) + area(b) - intersection);
}

}  // namespace

void build_cumulative(const Launches& launches) {
  KernelBuilder& kernel = launches.kernel;
  const Shape& shape = launches.node.operands[0].shape();
  const DType type = compute_type(launches.result->type);
  const Expr identity = constant_expr(type, identity_of(*combiner_of(launches.node), type));
  const auto nothing = [&](const Indices&) { return identity; };
  const auto input = [&](const Indices& at) { return launches.ports.in(0, at); };
  const auto output = [&](const Indices& at, Expr total) {
    kernel.store(launches.result, linearize(at, shape), total);
  };
  const Index lines = shape[0] * Columns(launches, shape[2]).groups();
  const bool has_enough_lines =
      launches.device == Device::kCpu && lines.lower_bound() >= kEnoughLines;
  if (shape[1].upper_bound() <= kPartLength || has_enough_lines) {
    return total_parts(launches, shape, shape[1], input, nothing, false, output);
  }

  const Shape parts{shape[0], ceildiv(shape[1], kPartLength), shape[2]};
  const Buffer* totals = kernel.allocate("part_totals", type, Scope::kGlobal, product(parts));
  const auto read = [&](const Indices& at) { return load(totals, linearize(at, parts)); };
  const auto write = [&](const Indices& at, Expr total) {
    kernel.store(totals, linearize(at, parts), total);
  };
  const auto before = [&](const Indices& at) {
    return if_then_else(less(Index(0), at[1]), read({at[0], at[1] - 1, at[2]}), identity);
  };
  total_parts(launches, shape, kPartLength, input, nothing, true, write);
  total_parts(launches, parts, parts[1], read, nothing, false, write);
  total_parts(launches, shape, kPartLength, input, before, false, output);
}

void build_scatter(const Launches& launches) {
  KernelBuilder& kernel = launches.kernel;
  const Shape& shape = launches.node.operands[0].shape();
  const Columns runs(launches, product(shape), kCopiedRun);
  launches.for_each({runs.groups()}, [&](const Indices& task) {
    runs.for_each(kernel, task[0], [&](Index address, Index) {
      kernel.store(launches.result, address, launches.ports.in(0, delinearize(address, shape)));
    });
  });

  const auto combiner = combiner_of(launches.node);
  const auto update = [&](const Indices& at) {
    const Expr place = launches.ports.in(1, at);
    kernel.when(in_range(place, shape[1]), [&] {
      const Index address = linearize({at[0], kernel.let("place", place, shape[1]), at[2]}, shape);
      const Expr value = launches.ports.in(2, at);
      kernel.store(
          launches.result, address,
          combiner ? call(*combiner, {element_at(launches.result, address), value}) : value);
    });
  };
  const Shape& updates = launches.node.operands[2].shape();
  const Columns columns(launches, shape[2]);
  if (launches.node.attribute<std::string>("combiner") == "place") {
    return launches.for_each({updates[0], updates[1], columns.groups()}, [&](const Indices& task) {
      columns.for_each(kernel, task[2],
                       [&](Index column, Index) { update({task[0], task[1], column}); });
    });
  }
  launches.for_each({shape[0], columns.groups()}, [&](const Indices& task) {
    kernel.loop("step", updates[1], [&](Index step) {
      columns.for_each(kernel, task[1],
                       [&](Index column, Index) { update({task[0], step, column}); });
    });
  });
}

void build_suppress(const Launches& launches) {
  KernelBuilder& kernel = launches.kernel;
  Ports& ports = launches.ports;
  const Index rows = launches.node.result().dim(0);
  const Index length = launches.node.result().dim(1);
  // Each coordinate of the kept boxes lies by itself, so that a run of them is tested at once.
  const Buffer* corners =
      kernel.allocate("corners", DType::kF32, Scope::kGlobal, rows * 4 * length);
  launches.for_each({rows}, [&](const Indices& task) {
    const Index row = task[0];
    const auto corner_at = [&](Index slot, int k) { return (row * 4 + k) * length + slot; };
    kernel.loop("slot", length,
                [&](Index slot) { kernel.store(launches.result, row * length + slot, Index(-1)); });
    const Buffer* count = launches.local("kept_count", Index(0));
    kernel.loop("box", length, [&](Index box) {
      const Box own = [&](int k) { return ports.in(0, {row, box, k}); };
      kernel.when(ports.in(1, {row, box}) && less(load(count), ports.in(3, {})), [&] {
        const Index kept = kernel.let("kept", load(count), length);
        const Expr none = literal(DType::kF32, 0);
        const Buffer* overlaps = launches.local("overlaps", none);
        const auto count_overlap = [&](Index slot, Index) {
          const Box other = [&](int k) { return load(corners, corner_at(slot, k)); };
          const Expr is_close = less(ports.in(2, {}), intersection_over_union(own, other));
          kernel.accumulate(overlaps, 0, Fn::kAdd, cast(DType::kF32, is_close));
        };
        const Columns others(launches, kept);
        kernel.loop("run", others.groups(), [&](Index run) {
          kernel.when(equal(load(overlaps), none),
                      [&] { others.for_each(kernel, run, count_overlap); });
        });
        kernel.when(equal(load(overlaps), none), [&] {
          for (int k = 0; k < 4; ++k) kernel.store(corners, corner_at(kept, k), own(k));
          kernel.store(launches.result, row * length + kept, box);
          kernel.store(count, 0, kept + 1);
        });
      });
    });
  });
}

}  // namespace tecc::irregular
