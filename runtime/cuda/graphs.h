/* A context's bounded cache of CUDA graphs, keyed on the commands that each one holds. */
#pragma once

#include "runtime/cuda/commands.h"

#define TECC_CACHED_GRAPHS 32

typedef struct tecc_cached_graph {
  tecc_commands commands;
  cu_graph_exec graph; /* NULL until the commands come a second time */
  bool capture_failed;
  uint64_t last_use;
} tecc_cached_graph;

typedef struct tecc_graph_cache {
  tecc_cached_graph entries[TECC_CACHED_GRAPHS];
  uint64_t clock;
  cu_stream capture_stream;
} tecc_graph_cache;

/* The graph for the commands, or NULL if they are to be issued one by one. Building a graph costs
 * more than that, so it is done only for commands that were seen before. */
cu_graph_exec tecc_graph_for(tecc_graph_cache* cache, const tecc_commands* commands,
                             const tecc_cuda_device* device);

/* Drops every graph. Called before memory that they may refer to is freed. */
void tecc_graphs_forget(tecc_graph_cache* cache);

void tecc_graphs_release(tecc_graph_cache* cache);
