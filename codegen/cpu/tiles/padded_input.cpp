#include "codegen/cpu/tiles/padded_input.h"

#include "codegen/cpu/tiles/gemm.h"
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
  const auto copy_pixel = [&](Indices at, Index first_channel, Index channels) {
    at.insert(at.begin() + 1, 0);
    for (size_t axis = 2; axis < at.size(); ++axis) {
      at[axis] = at[axis] - pads_before[axis - 2];
    }
    const auto fill = [&](bool is_inside) {
      const LoopKind kind = has_few_channels ? LoopKind::kUnrolled : LoopKind::kVector;
      kernel.loop("channel", channels, kind, [&](Index channel) {
        at[1] = first_channel + channel;
        kernel.store(padded, address(at), is_inside ? input(at) : format.padding);
      });
    };
    kernel.when(
        in_bounds(trimmed(at, 2), trimmed(shape, 2)), [&] { fill(true); }, [&] { fill(false); });
  };

  const Indices anywhere = make_variables(shape);
  const bool transposes =
      anywhere.back() != 0 && is_contiguous_load(input(anywhere), anywhere.back());
  const Index strip_channels = transposes ? kTransposedStrip : shape[1];
  const Index width = stored[stored.size() - 2];
  const Index piece_pixels = is_signal ? kPiecePixels : width;
  const Shape tasks =
      concatenated(trimmed(stored, 0, 2), {is_signal ? ceildiv(width, kPiecePixels) : 1});
  kernel.loop("task", product(tasks), LoopKind::kParallel, [&](Index task) {
    const Indices place = delinearize(task, tasks);
    kernel.loop("strip", transposes ? ceildiv(shape[1], strip_channels) : 1, [&](Index strip) {
      kernel.loop("x", part_size(width, piece_pixels, place.back()), [&](Index column) {
        copy_pixel(concatenated(trimmed(place, 0, 1), {place.back() * piece_pixels + column}),
                   strip * strip_channels, part_size(shape[1], strip_channels, strip));
      });
    });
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
