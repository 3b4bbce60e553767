/* A list of commands as CUDA graphs.
 *
 * They are built from nodes, as during a capture no thread could synchronise the context. Only a
 * capture could record cuBLASLt's kernels, so its calls stand between the graphs, ready to issue.
 */
#pragma once

#include "runtime/cuda/commands.h"

typedef struct tecc_replay_step {
  cu_graph graph; /* these two only at the first command of a graph */
  cu_graph_exec executable;
  cu_graph_node node;
  tecc_cublas_plan plan;
} tecc_replay_step;

/* Starts zeroed. */
typedef struct tecc_replay {
  tecc_commands commands;
  tecc_replay_step* steps; /* one for each command */
  size_t step_capacity;
  bool is_built;
} tecc_replay;

/* Drops the graphs, and takes all the host memory that these commands will need. The replay is
 * empty if there is none. */
void tecc_replay_assign(tecc_replay* replay, const tecc_commands* commands);

/* If the driver refuses either of these, the replay is left with no graphs. */
void tecc_replay_build(tecc_replay* replay, const tecc_cuda_device* device);
/* Changes the nodes in which `commands`, which are alike, differ. Queued launches stay as they are.
 */
void tecc_replay_update(tecc_replay* replay, const tecc_commands* commands,
                        const tecc_cuda_device* device);

int32_t tecc_replay_launch(const tecc_replay* replay, const tecc_cuda_device* device,
                           cu_stream stream);

/* Drops the graphs and the commands, and keeps the host memory. */
void tecc_replay_clear(tecc_replay* replay);
void tecc_replay_release(tecc_replay* replay);
