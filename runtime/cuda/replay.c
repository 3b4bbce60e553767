#include "runtime/cuda/replay.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/error.h"

static size_t count_of(const tecc_commands* commands) {
  size_t count = 0;
  for (tecc_command* command = NULL; (command = tecc_commands_next(commands, command));) ++count;
  return count;
}

/* The driver keeps a graph that is still running until it ends. */
static void drop_graphs(tecc_replay* replay) {
  const size_t count = replay->is_built ? count_of(&replay->commands) : 0;
  for (size_t i = 0; i < count; ++i) {
    tecc_replay_step* step = &replay->steps[i];
    if (step->executable) tecc_cu.graph_exec_destroy(step->executable);
    if (step->graph) tecc_cu.graph_destroy(step->graph);
    tecc_cublas_release(&step->plan);
  }
  replay->is_built = false;
}

void tecc_replay_clear(tecc_replay* replay) {
  drop_graphs(replay);
  replay->commands.size = 0;
}

void tecc_replay_release(tecc_replay* replay) {
  drop_graphs(replay);
  free(replay->commands.data);
  free(replay->steps);
}

void tecc_replay_assign(tecc_replay* replay, const tecc_commands* commands) {
  tecc_replay_clear(replay);
  const size_t count = count_of(commands);
  if (count > replay->step_capacity) {
    tecc_replay_step* steps = realloc(replay->steps, count * sizeof *steps);
    if (!steps) return;
    replay->steps = steps;
    replay->step_capacity = count;
  }
  tecc_commands_assign(&replay->commands, commands);
}

/* `after` is NULL for a graph's first node. */
static cu_enum add_node(cu_graph graph, tecc_command* command, const cu_graph_node* after,
                        bool follows_a_kernel, const tecc_cuda_device* device,
                        cu_graph_node* node) {
  if (command->kind != kCommandLaunch) {
    const cu_copy_node copy = tecc_command_as_copy(command);
    return tecc_cu.graph_add_copy(node, graph, after, after ? 1 : 0, &copy, device->context);
  }
  void* parameters[TECC_MAX_KERNEL_ARGUMENTS];
  const cu_kernel_node kernel = tecc_command_as_kernel(command, device, parameters);
  const bool is_early =
      follows_a_kernel && tecc_cu.graph_add_edges && tecc_command_launches_early(command, device);
  if (!is_early) return tecc_cu.graph_add_kernel(node, graph, after, after ? 1 : 0, &kernel);

  const cu_enum added = tecc_cu.graph_add_kernel(node, graph, NULL, 0, &kernel);
  const cu_edge edge = {.from_port = kCuDependentPort, .type = kCuDependentEdge};
  return added != kCuSuccess ? added : tecc_cu.graph_add_edges(graph, after, node, &edge, 1);
}

static bool add_nodes(tecc_replay* replay, const tecc_cuda_device* device) {
  cu_graph graph = NULL;
  bool follows_a_kernel = false;
  tecc_command* command = NULL;
  for (size_t i = 0; (command = tecc_commands_next(&replay->commands, command)); ++i) {
    tecc_replay_step* step = &replay->steps[i];
    if (command->kind == kCommandLibraryCall) {
      step->plan = tecc_command_prepare(command);
      graph = NULL;
    } else {
      const cu_graph_node* after = graph ? &replay->steps[i - 1].node : NULL;
      if (!graph && tecc_cu.graph_create(&graph, 0) != kCuSuccess) return false;
      if (!after) step->graph = graph;
      if (add_node(graph, command, after, follows_a_kernel, device, &step->node) != kCuSuccess) {
        return false;
      }
    }
    follows_a_kernel = command->kind == kCommandLaunch;
  }
  return true;
}

void tecc_replay_build(tecc_replay* replay, const tecc_cuda_device* device) {
  const size_t count = count_of(&replay->commands);
  if (count == 0) return;
  memset(replay->steps, 0, count * sizeof *replay->steps);
  replay->is_built = true;
  bool is_whole = add_nodes(replay, device);
  for (size_t i = 0; is_whole && i < count; ++i) {
    tecc_replay_step* step = &replay->steps[i];
    if (!step->graph) continue;
    cu_graph_exec executable = NULL;
    is_whole = tecc_cu.graph_instantiate(&executable, step->graph, 0) == kCuSuccess;
    if (is_whole) step->executable = executable;
  }
  if (!is_whole) drop_graphs(replay);
}

static cu_enum update_step(tecc_replay_step* step, cu_graph_exec executable, tecc_command* command,
                           const tecc_cuda_device* device) {
  if (command->kind == kCommandLibraryCall) {
    tecc_cublas_release(&step->plan);
    step->plan = tecc_command_prepare(command);
    return kCuSuccess;
  }
  if (command->kind != kCommandLaunch) {
    const cu_copy_node copy = tecc_command_as_copy(command);
    return tecc_cu.graph_set_copy(executable, step->node, &copy, device->context);
  }
  void* parameters[TECC_MAX_KERNEL_ARGUMENTS];
  const cu_kernel_node kernel = tecc_command_as_kernel(command, device, parameters);
  return tecc_cu.graph_set_kernel(executable, step->node, &kernel);
}

void tecc_replay_update(tecc_replay* replay, const tecc_commands* commands,
                        const tecc_cuda_device* device) {
  cu_graph_exec executable = NULL;
  tecc_command* old = NULL;
  tecc_command* command = NULL;
  for (size_t i = 0; replay->is_built && (command = tecc_commands_next(commands, command)); ++i) {
    tecc_replay_step* step = &replay->steps[i];
    old = tecc_commands_next(&replay->commands, old);
    if (step->executable) executable = step->executable;
    if (tecc_command_equal(old, command)) continue;
    if (update_step(step, executable, command, device) != kCuSuccess) drop_graphs(replay);
  }
  memcpy(replay->commands.data, commands->data, commands->size);
}

int32_t tecc_replay_launch(const tecc_replay* replay, const tecc_cuda_device* device,
                           cu_stream stream) {
  tecc_command* command = NULL;
  for (size_t i = 0; (command = tecc_commands_next(&replay->commands, command)); ++i) {
    const tecc_replay_step* step = &replay->steps[i];
    bool by_library = false;
    if (step->executable) {
      TECC_TRY(tecc_cuda_check(tecc_cu.graph_launch(step->executable, stream),
                               "launch the model's graph"));
    } else if (command->kind == kCommandLibraryCall) {
      TECC_TRY(tecc_command_issue(command, &step->plan, device, stream, &by_library));
    }
  }
  return MODEL_OK;
}
