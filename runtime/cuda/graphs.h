/* A context's bounded cache of CUDA graphs. Their keys are their commands, which tell the sizes,
 * the pointers and the branches taken. */
#pragma once

#include "runtime/cuda/replay.h"

#define TECC_CACHED_GRAPHS 64

typedef struct tecc_cached_graph {
  tecc_replay replay;
  /* These very commands have come twice, so the graph is not updated for others. */
  bool has_repeated;
  bool was_refused; /* by the driver */
  uint64_t last_use;
} tecc_cached_graph;

typedef struct tecc_graph_cache {
  tecc_cached_graph entries[TECC_CACHED_GRAPHS];
  uint64_t clock;
} tecc_graph_cache;

/* The graphs for the commands, or NULL if they are to be issued one by one. Building a graph costs
 * more than that, so it is done only if the same kernels were launched before. Updating one costs
 * less, so sizes or pointers that keep changing share a graph. */
const tecc_replay* tecc_graphs_for(tecc_graph_cache* cache, const tecc_commands* commands,
                                   const tecc_cuda_device* device);

/* Drops every graph. Called before memory that they may refer to is freed. */
void tecc_graphs_forget(tecc_graph_cache* cache);

void tecc_graphs_release(tecc_graph_cache* cache);
