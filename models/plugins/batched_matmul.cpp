// Hand-written schedules that take the place of the built-in matmul, for
// R[b, i, j] = sum over k of A[b, i, k] * B[b, k, j]. All four sizes may be symbolic.
#include "tecc/plugin.h"

using namespace tecc;

namespace {

bool is_batched(const Node& node, const Target& /*target*/) {
  return node.result().rank() == 3 && node.operands[0].dim(-1) != 0;
}

/// A block of 16 x 8 threads computes 64 x 64 elements of each matrix, a thread 8 x 4 of them.
void schedule_cuda(Schedule& schedule) {
  constexpr int kThreadsY = 8;
  constexpr int kThreadsX = 16;
  const Stage r = schedule.output();
  const Stage a_shared = schedule.cache_read(0, Memory::kShared);
  const Stage b_shared = schedule.cache_read(1, Memory::kShared);
  const Stage a_local = schedule.cache_read(a_shared, Memory::kLocal);
  const Stage b_local = schedule.cache_read(b_shared, Memory::kLocal);
  const Stage r_local = schedule.cache_write(r, Memory::kLocal);

  const auto [i_outer, i_inner] = r.split(r.axis(1), 8);
  const auto [i_block, i_thread] = r.split(i_outer, kThreadsY);
  const auto [j_outer, j_inner] = r.split(r.axis(2), 4);
  const auto [j_block, j_thread] = r.split(j_outer, kThreadsX);
  r.reorder({r.axis(0), i_block, j_block, i_thread, j_thread, i_inner, j_inner});
  r.bind(i_block, GpuAxis::kBlockY);
  r.bind(j_block, GpuAxis::kBlockX);
  r.bind(i_thread, GpuAxis::kThreadY);
  r.bind(j_thread, GpuAxis::kThreadX);

  r_local.compute_at(j_thread);
  const auto [k_outer, k_inner] = r_local.split(r_local.reduce_axis(0), 16);
  r_local.reorder({r_local.axis(0), k_outer, k_inner, r_local.axis(1), r_local.axis(2)});
  a_local.compute_at(k_inner);
  b_local.compute_at(k_inner);

  // All threads of the block fill the shared tiles together.
  for (const Stage tile : {a_shared, b_shared}) {
    tile.compute_at(k_outer);
    tile.bind(tile.split_into(tile.axis(1), kThreadsY).first, GpuAxis::kThreadY);
    tile.bind(tile.split_into(tile.axis(2), kThreadsX).first, GpuAxis::kThreadX);
  }
}

/// The same register tiles with no blocks or shared memory: a task is one band of rows.
void schedule_cpu(Schedule& schedule) {
  const Stage r = schedule.output();
  const auto [band, row] = r.split(r.axis(1), 4);
  const auto [tile, column] = r.split(r.axis(2), 2 * schedule.target().lanes);
  r.reorder({band, tile, r.reduce_axis(0), row, column});
  r.parallel(r.fuse({r.axis(0), band}));
  r.unroll(row);
  r.vectorize(column);
}

}  // namespace

TECC_PLUGIN(plugin) {
  plugin.add_implementation(
      {"example.batched_matmul.cuda", "matmul", Device::kCuda, 100, is_batched, schedule_cuda});
  plugin.add_implementation(
      {"example.batched_matmul.cpu", "matmul", Device::kCpu, 100, is_batched, schedule_cpu});
}
