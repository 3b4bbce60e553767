#include <algorithm>

#include "codegen/cuda/gpus.h"
#include "codegen/cuda/kernels/kernels.h"
#include "codegen/cuda/tiles/runs.h"

namespace tecc::cuda {
namespace {

constexpr int64_t kTileSize = kWarpSize;
constexpr int64_t kWarpsPerTile = 4;
// Along a shorter axis most of a tile would be empty.
constexpr int64_t kShortestTiledAxis = 8;
constexpr size_t kMostStagedLoads = 4;
constexpr int64_t kPlaneThreads = 512;
constexpr int64_t kMostPlaneBytes = 48 << 10;
// A gather moves a sector of 32 bytes, so staging pays if each stands for this many in the plane.
constexpr int64_t kMostBytesPerGather = 8;

/// Loads that run through memory along `variable`, while the stores run along another.
struct Transposition {
  Index variable;
  Exprs loads;
};

/// Whether all of its loads happen, each once.
bool is_straight(const Output& output) {
  return !contains(output.value, [](Expr part) {
    return part->kind == ExprKind::kIf || !bound_variables(part).empty();
  });
}

std::optional<Transposition> find_transposition(const Sweeps& sweeps) {
  const auto is_long = [](Index variable) {
    return typical_value(variable.extent()) >= kShortestTiledAxis;
  };
  if (sweeps.outer.empty() || !is_long(sweeps.outer.back()) ||
      !std::ranges::all_of(sweeps.row_outputs, is_straight)) {
    return std::nullopt;
  }
  const Index last = sweeps.outer.back();
  for (const Index variable : sweeps.outer) {
    if (variable == last || !is_long(variable)) continue;
    Exprs loads;
    for (const Output& output : sweeps.row_outputs) {
      for (const auto& [buffer, address] : loads_in(output.value)) {
        const Expr element = load(buffer, address);
        if (stride_of(address, variable) == Index(1) && mentions(address, last) &&
            std::ranges::count(loads, element) == 0 && loads.size() < kMostStagedLoads) {
          loads.push_back(element);
        }
      }
    }
    if (!loads.empty()) return Transposition{variable, loads};
  }
  return std::nullopt;
}

/// A block reads a square tile along one axis into shared memory, and writes it along the other.
void lower_transposition(KernelBuilder& kernel, const Sweeps& sweeps,
                         const Transposition& transposition) {
  const Indices axes{transposition.variable, sweeps.outer.back()};
  Indices others = sweeps.outer;
  std::erase_if(others, [&](Index variable) { return mentions_any(variable, axes); });
  const Shape tiles{product(extents_of(others)), ceildiv(axes[0].extent(), kTileSize),
                    ceildiv(axes[1].extent(), kTileSize)};
  constexpr int64_t kPitch = kTileSize + 1;  // puts a column into different banks

  kernel.loop("tile", product(tiles), LoopKind::kBlockX, [&](Index number) {
    const Indices tile = delinearize(number, tiles);
    const auto sweep = [&](size_t along,
                           const std::function<void(const Substitution&, Index)>& body) {
      kernel.loop("warp", kWarpsPerTile, LoopKind::kThreadY, [&](Index warp) {
        kernel.loop("lane", kTileSize, LoopKind::kThreadX, [&](Index lane) {
          kernel.loop("pass", kTileSize / kWarpsPerTile, [&](Index pass) {
            Indices own(2, pass * kWarpsPerTile + warp);
            own[along] = lane;
            Substitution at = unflatten(tile[0], others);
            Expr exists = boolean(true);
            for (const size_t k : {0, 1}) {
              at[axes[k]] = tile[k + 1] * kTileSize + own[k];
              exists = exists && less(at[axes[k]], axes[k].extent());
            }
            kernel.when(exists, [&] { body(at, own[0] * kPitch + own[1]); });
          });
        });
      });
    };
    std::map<const ExprNode*, const Buffer*> staged;
    for (const Expr element : transposition.loads) {
      staged[element.get()] =
          kernel.allocate("staged", element.type(), Scope::kShared, kTileSize * kPitch);
    }
    sweep(0, [&](const Substitution& at, Index place) {
      for (const Expr element : transposition.loads) {
        kernel.store(staged[element.get()], place, substitute(element, at));
      }
    });
    kernel.barrier();
    sweep(1, [&](const Substitution& at, Index place) {
      std::vector<Output> outputs = sweeps.row_outputs;
      for (Output& output : outputs) {
        output.value = rewrite(output.value, [&](Expr part) {
          return staged.contains(part.get()) ? load(staged[part.get()], place) : part;
        });
      }
      store_all(kernel, outputs, at);
    });
  });
}

/// Loads at places that come from data, as in a GridSample, where many points pick from one plane.
struct Gather {
  const Buffer* buffer;
  Indices planes;  // the outer variables, which choose the plane
  Indices points;
  Index start;
  int64_t size;
  Exprs loads;
};

std::optional<Gather> gather_of(Expr element, const Indices& variables) {
  const Index address = element->indices[0];
  const auto chooses_plane = [&](Index variable) { return mentions(address, variable); };
  const auto first_point = std::find_if(variables.rbegin(), variables.rend(), chooses_plane).base();
  Gather gather{element->buffer, {variables.begin(), first_point}, {first_point, variables.end()}};
  for (const Index variable : gather.planes) {
    const auto stride = stride_of(address, variable);
    if (!stride || has_variables(*stride)) return std::nullopt;
    gather.start = gather.start + *stride * variable;
    gather.size = stride->constant().value_or(0);
  }
  return gather.size > 0 ? std::optional(gather) : std::nullopt;
}

std::optional<Gather> find_gather(const Sweeps& sweeps, int64_t multiprocessors) {
  Indices from_data;
  Exprs loads;
  for (const Output& output : sweeps.row_outputs) {
    visit(output.value, [&](Expr part) {
      if (part->kind == ExprKind::kLet) from_data.push_back(part->indices[0]);
      if (part->kind == ExprKind::kLoad) loads.push_back(part);
    });
  }
  std::optional<Gather> found;
  for (const Expr element : loads) {
    if (!mentions_any(element->indices[0], from_data)) continue;
    const auto gather = gather_of(element, sweeps.outer);
    if (!found) found = gather;
    if (found && gather && gather->buffer == found->buffer && gather->start == found->start) {
      found->loads.push_back(element);
    }
  }
  if (!found) return std::nullopt;
  const int64_t bytes = found->size * byte_size(found->buffer->type);
  const int64_t points = typical_value(product(extents_of(found->points)));
  const bool pays = bytes <= kMostPlaneBytes && points >= kPlaneThreads &&
                    bytes <= points * std::ssize(found->loads) * kMostBytesPerGather &&
                    typical_value(product(extents_of(found->planes))) >= multiprocessors / 2;
  return pays ? found : std::nullopt;
}

/// A block copies a plane to shared memory, and gathers from there. Nothing proves that a load
/// stays in its plane, so one that does not goes to the tensor.
void lower_gather(KernelBuilder& kernel, const Sweeps& sweeps, const Gather& gather) {
  kernel.loop("plane", product(extents_of(gather.planes)), LoopKind::kBlockX, [&](Index plane) {
    const Buffer* staged =
        kernel.allocate("staged", gather.buffer->type, Scope::kShared, gather.size);
    const auto share_out = [&](Index count, const std::function<void(Index)>& body) {
      kernel.loop("thread", kPlaneThreads, LoopKind::kThreadX, [&](Index thread) {
        kernel.loop("pass", ceildiv(count, kPlaneThreads), [&](Index pass) {
          const Index item = pass * kPlaneThreads + thread;
          kernel.when(less(item, count), [&] { body(kernel.let("item", item, count)); });
        });
      });
    };
    Substitution at = unflatten(plane, gather.planes);
    share_out(gather.size, [&](Index offset) {
      const Index address = substitute(gather.start, at) + offset;
      kernel.when(in_range(address, gather.buffer->size),
                  [&] { kernel.store(staged, offset, load(gather.buffer, address)); });
    });
    kernel.barrier();
    std::vector<Output> outputs = sweeps.row_outputs;
    for (Output& output : outputs) {
      output.value = replace(output.value, [&](Expr part) {
        if (std::ranges::count(gather.loads, part) == 0) return Expr();
        const Index offset = part->indices[0] - gather.start;
        return if_then_else(in_range(offset, gather.size), load(staged, offset), part);
      });
    }
    share_out(product(extents_of(gather.points)), [&](Index point) {
      at.merge(unflatten(point, gather.points));
      store_all(kernel, outputs, at);
    });
  });
}

}  // namespace

void lower_pointwise(KernelBuilder& kernel, const Sweeps& sweeps, int64_t multiprocessors) {
  if (const auto transposition = find_transposition(sweeps)) {
    return lower_transposition(kernel, sweeps, *transposition);
  }
  if (const auto gather = find_gather(sweeps, multiprocessors))
    return lower_gather(kernel, sweeps, *gather);
  const Runs runs = runs_along_memory(sweeps, sweeps.outer);
  kernel.loop("run", runs.count(), LoopKind::kParallel, [&](Index run) {
    runs.for_each_point(kernel, run,
                        [&](const Substitution& at) { store_all(kernel, sweeps.row_outputs, at); });
  });
}

}  // namespace tecc::cuda
