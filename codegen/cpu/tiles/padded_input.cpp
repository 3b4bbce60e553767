#include "codegen/cpu/tiles/padded_input.h"

#include "codegen/cpu/tiles/register_tile.h"
#include "ir/ops/ops.h"

namespace tecc::cpu {
namespace {

// Up to this many channels, as in an image, fill too little of a vector to be moved as one.
constexpr int64_t kMostUnrolledChannels = 4;
// A signal of one dimension is a single line, which threads share in pieces of this many pixels.
constexpr int64_t kPiecePixels = 256;

}  // namespace

ConvInput copy_with_padding(KernelBuilder& kernel, const ConvInput& input, const Shape& shape,
                            const Indices& pads_before, const Indices& pads_after,
                            const CopyFormat& format) {
  const bool is_signal = shape.size() == 3;
  Shape stored{shape[0]};
  for (size_t axis = 0; axis + 2 < shape.size(); ++axis) {
    stored.push_back(max(shape[axis + 2] + pads_before[axis] + pads_after[axis], 0));
  }
  stored.push_back(shape[1]);
  const Buffer* padded =
      kernel.allocate("padded", format.type, Scope::kGlobal, product(stored) + format.slack);
  const auto address = [=](const Indices& at) {
    Indices place{at[0]};
    for (size_t axis = 2; axis < at.size(); ++axis) {
      place.push_back(at[axis] + pads_before[axis - 2]);
    }
    return linearize(concatenated(place, {at[1]}), stored);
  };

  const bool has_few_channels = shape[1].constant() && shape[1].value() <= kMostUnrolledChannels;
  // `count` pixels of a line from `first` on, both counted from the image's corner.
  const auto fill = [&](const Indices& line, Index first, Index count, const ConvInput& source) {
    const LoopKind kind = has_few_channels ? LoopKind::kUnrolled : LoopKind::kVector;
    kernel.loop("x", count, [&](Index x) {
      kernel.loop("channel", shape[1], kind, [&](Index channel) {
        Indices at = concatenated(line, {first + x});
        at.insert(at.begin() + 1, channel);
        kernel.store(padded, address(at), source(at));
      });
    });
  };
  const ConvInput padding = [&](const Indices&) { return format.padding; };

  const Index width = stored[stored.size() - 2];
  const Index piece_pixels = is_signal ? kPiecePixels : width;
  const Shape tasks =
      concatenated(trimmed(stored, 0, 2), {is_signal ? ceildiv(width, kPiecePixels) : 1});
  kernel.loop("task", product(tasks), LoopKind::kParallel, [&](Index task) {
    const Indices place = delinearize(task, tasks);
    Indices line = trimmed(place, 0, 1);
    for (size_t axis = 1; axis < line.size(); ++axis)
      line[axis] = line[axis] - pads_before[axis - 1];
    const Index first = place.back() * piece_pixels - pads_before.back();
    const Index end = first + part_size(width, piece_pixels, place.back());
    const Index inside = min(max(first, 0), end);
    const Index after = max(min(end, shape.back()), inside);
    const auto copy_line = [&] {
      fill(line, first, inside - first, padding);
      fill(line, inside, after - inside, input);
      fill(line, after, end - after, padding);
    };
    kernel.when(in_bounds(trimmed(line, 1), trimmed(shape, 2, 1)), copy_line,
                [&] { fill(line, first, end - first, padding); });
  });
  kernel.next_launch();
  return [=](const Indices& at) { return load(padded, address(at)); };
}

Index run_in_window(const ConvForm& form) {
  const bool taps_adjoin = form.geometry().groups == 1 && form.geometry().dilations.back() == 1;
  return taps_adjoin ? form.channels() * form.window().back() : form.channels();
}

BatchElement windows_of(const ConvForm& form, const ConvInput& input) {
  return [=](Index group, Index row, Index k) {
    const Indices tap = delinearize(floordiv(k, form.channels()), form.window());
    return input(form.input_indices(group, row, tap,
                                    product(form.window()) == 1 ? k : mod(k, form.channels())));
  };
}

bool reads_padding(const ConvForm& form) {
  const Indices at = make_variables({form.sizes().batch, form.sizes().m});
  const Indices tap = make_variables(form.window());
  return form.is_inside(form.input_indices(at[0], at[1], tap, 0)) != boolean(true);
}

}  // namespace tecc::cpu
