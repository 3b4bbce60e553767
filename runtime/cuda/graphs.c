#include "runtime/cuda/graphs.h"

#include <stdlib.h>

/* The driver keeps a graph that is still running until it ends. */
static void clear_entry(tecc_cached_graph* entry) {
  if (entry->graph) tecc_cu.graph_exec_destroy(entry->graph);
  entry->graph = NULL;
  entry->capture_failed = false;
  entry->commands.size = 0;
  entry->last_use = 0;
}

/* Captures on a stream that nothing else uses, so that no other thread's work can get in. */
static cu_graph capture(tecc_graph_cache* cache, const tecc_commands* commands,
                        const tecc_cuda_device* device) {
  cu_stream stream = cache->capture_stream;
  if (!stream && tecc_cu.stream_create(&stream, kCuStreamNonBlocking) != kCuSuccess) return NULL;
  cache->capture_stream = stream;
  if (tecc_cu.capture_begin(stream, kCuCaptureThreadLocal) != kCuSuccess) return NULL;

  cu_enum result = kCuSuccess;
  tecc_command* command = NULL;
  while (result == kCuSuccess && (command = tecc_commands_next(commands, command))) {
    result = tecc_command_issue(command, device, stream, NULL);
  }
  cu_graph graph = NULL;
  if (tecc_cu.capture_end(stream, &graph) != kCuSuccess) return NULL;
  if (result == kCuSuccess) return graph;
  if (graph) tecc_cu.graph_destroy(graph);
  return NULL;
}

static cu_graph_exec build(tecc_graph_cache* cache, const tecc_commands* commands,
                           const tecc_cuda_device* device) {
  cu_graph graph = capture(cache, commands, device);
  if (!graph) return NULL;
  cu_graph_exec executable = NULL;
  const cu_enum result = tecc_cu.graph_instantiate(&executable, graph, 0);
  tecc_cu.graph_destroy(graph);
  return result == kCuSuccess ? executable : NULL;
}

cu_graph_exec tecc_graph_for(tecc_graph_cache* cache, const tecc_commands* commands,
                             const tecc_cuda_device* device) {
  tecc_cached_graph* oldest = &cache->entries[0];
  for (size_t i = 0; i < TECC_CACHED_GRAPHS; ++i) {
    tecc_cached_graph* entry = &cache->entries[i];
    if (tecc_commands_equal(&entry->commands, commands)) {
      entry->last_use = ++cache->clock;
      if (!entry->graph && !entry->capture_failed) {
        entry->graph = build(cache, commands, device);
        entry->capture_failed = !entry->graph;
      }
      return entry->graph;
    }
    if (entry->last_use < oldest->last_use) oldest = entry;
  }
  clear_entry(oldest);
  if (tecc_commands_assign(&oldest->commands, commands)) oldest->last_use = ++cache->clock;
  return NULL;
}

void tecc_graphs_forget(tecc_graph_cache* cache) {
  for (size_t i = 0; i < TECC_CACHED_GRAPHS; ++i) clear_entry(&cache->entries[i]);
}

void tecc_graphs_release(tecc_graph_cache* cache) {
  tecc_graphs_forget(cache);
  for (size_t i = 0; i < TECC_CACHED_GRAPHS; ++i) free(cache->entries[i].commands.data);
  if (cache->capture_stream) tecc_cu.stream_destroy(cache->capture_stream);
}
