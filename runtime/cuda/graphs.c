#include "runtime/cuda/graphs.h"

typedef struct matches {
  tecc_cached_graph* equal;
  tecc_cached_graph* updatable;
  tecc_cached_graph* oldest;
  bool has_alike;
  bool has_refused_alike;
} matches;

static matches search(tecc_graph_cache* cache, const tecc_commands* commands) {
  matches found = {.oldest = &cache->entries[0]};
  for (size_t i = 0; i < TECC_CACHED_GRAPHS && !found.equal; ++i) {
    tecc_cached_graph* entry = &cache->entries[i];
    if (tecc_commands_equal(&entry->replay.commands, commands)) found.equal = entry;
  }
  for (size_t i = 0; i < TECC_CACHED_GRAPHS && !found.equal && !found.updatable; ++i) {
    tecc_cached_graph* entry = &cache->entries[i];
    if (entry->last_use < found.oldest->last_use) found.oldest = entry;
    if (!tecc_commands_alike(&entry->replay.commands, commands)) continue;
    found.has_alike = true;
    found.has_refused_alike |= entry->was_refused;
    if (entry->replay.is_built && !entry->has_repeated) found.updatable = entry;
  }
  return found;
}

static void build(tecc_cached_graph* entry, const tecc_cuda_device* device) {
  tecc_replay_build(&entry->replay, device);
  entry->was_refused = !entry->replay.is_built;
}

const tecc_replay* tecc_graphs_for(tecc_graph_cache* cache, const tecc_commands* commands,
                                   const tecc_cuda_device* device) {
  const matches found = search(cache, commands);
  tecc_cached_graph* entry = found.oldest;
  if (found.equal) {
    entry = found.equal;
    entry->has_repeated = true;
    if (!entry->replay.is_built && !entry->was_refused) build(entry, device);
  } else if (found.updatable) {
    entry = found.updatable;
    tecc_replay_update(&entry->replay, commands, device);
    entry->was_refused = !entry->replay.is_built;
  } else {
    tecc_replay_assign(&entry->replay, commands);
    entry->has_repeated = entry->was_refused = false;
    if (found.has_alike && !found.has_refused_alike) build(entry, device);
  }
  entry->last_use = ++cache->clock;
  return entry->replay.is_built ? &entry->replay : NULL;
}

void tecc_graphs_forget(tecc_graph_cache* cache) {
  for (size_t i = 0; i < TECC_CACHED_GRAPHS; ++i) {
    tecc_replay_clear(&cache->entries[i].replay);
    cache->entries[i].last_use = 0;
  }
}

void tecc_graphs_release(tecc_graph_cache* cache) {
  for (size_t i = 0; i < TECC_CACHED_GRAPHS; ++i) tecc_replay_release(&cache->entries[i].replay);
}
