// Graphs: their nodes and edges, and launching and updating them.

#include <algorithm>
#include <queue>

#include "tools/sim/driver/queue.h"
#include "tools/sim/driver/work.h"

using namespace tecc::sim;

namespace {

template <typename Parameters>
const Parameters& given(const Parameters* parameters) {
  require(parameters != nullptr, CUDA_ERROR_INVALID_VALUE, "the parameters are null");
  return *parameters;
}

size_t position_in(const Graph& graph, CUgraphNode handle) {
  const NodePlace& place = *driver().graph_nodes.at(handle);
  require(place.graph == &graph, CUDA_ERROR_INVALID_VALUE, "the node is of another graph");
  return place.position;
}

void add_dependency(GraphNode& node, size_t dependency) {
  require(std::ranges::count(node.dependencies, dependency) == 0, CUDA_ERROR_INVALID_VALUE,
          "the edge exists already");
  node.dependencies.push_back(dependency);
}

CUgraphNode add_node(CUgraph handle, std::span<const CUgraphNode> dependencies,
                     CUgraphNodeType type, NodeWork work) {
  Graph& graph = *driver().graphs.at(handle);
  GraphNode node = {nullptr, type, std::move(work), {++driver().launches}};
  for (CUgraphNode dependency : dependencies) add_dependency(node, position_in(graph, dependency));
  node.handle = driver().graph_nodes.add(
      std::make_shared<NodePlace>(graph.context, &graph, graph.nodes.size()));
  return graph.nodes.emplace_back(std::move(node)).handle;
}

void add_edge(Graph& graph, CUgraphNode from, CUgraphNode to, const CUgraphEdgeData& edge) {
  const GraphNode& earlier = graph.nodes[position_in(graph, from)];
  GraphNode& later = graph.nodes[position_in(graph, to)];
  const bool overlaps = edge.type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  const int port = overlaps ? CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC : 0;
  require(edge.from_port == port && edge.to_port == 0, CUDA_ERROR_INVALID_VALUE,
          "the ports do not suit the edge's type, or are not simulated");
  require(!overlaps || (earlier.type == CU_GRAPH_NODE_TYPE_KERNEL && later.type == earlier.type),
          CUDA_ERROR_INVALID_VALUE, "a programmatic edge joins two kernels");
  add_dependency(later, position_in(graph, from));
  if (overlaps) later.serials.overlapped = earlier.serials.own;
}

// The newest node that is ready goes first, which is the order that a missing edge least expects.
std::vector<size_t> order_of(const std::vector<GraphNode>& nodes) {
  std::vector<std::vector<size_t>> dependents(nodes.size());
  std::vector<size_t> awaited(nodes.size());
  std::priority_queue<size_t> ready;
  for (size_t position = 0; position < nodes.size(); ++position) {
    for (const size_t other : nodes[position].dependencies) dependents[other].push_back(position);
    awaited[position] = nodes[position].dependencies.size();
    if (awaited[position] == 0) ready.push(position);
  }
  std::vector<size_t> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const size_t dependent : dependents[order.back()]) {
      if (--awaited[dependent] == 0) ready.push(dependent);
    }
  }
  require(order.size() == nodes.size(), CUDA_ERROR_INVALID_VALUE, "the graph has a cycle");
  return order;
}

void update_node(CUgraphExec handle, CUgraphNode node, CUgraphNodeType type, NodeWork work) {
  auto& nodes = driver().graph_execs.at(handle)->nodes;
  const size_t position = driver().graph_nodes.at(node)->position;
  require(position < nodes->size() && nodes->at(position).handle == node &&
              nodes->at(position).type == type,
          CUDA_ERROR_INVALID_VALUE, "the executable graph has no such node of that type");
  // Launches that are queued keep the old parameters.
  if (nodes.use_count() > 1) nodes = std::make_shared<std::vector<GraphNode>>(*nodes);
  nodes->at(position).work = std::move(work);
}

}  // namespace

CUresult cuGraphCreate(CUgraph* graph, unsigned int flags) {
  return call(__func__, Needs::kContext, [&] {
    require(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    result(graph) = driver().graphs.add(std::make_shared<Graph>(&current_context()));
  });
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return call(__func__, Needs::kContext, [&] {
    result(node) = add_node(graph, {dependencies, count}, CU_GRAPH_NODE_TYPE_KERNEL,
                            kernel_work(given(parameters)));
  });
}

CUresult cuGraphAddMemcpyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
                              size_t count, const CUDA_MEMCPY3D* parameters,
                              CUcontext /*context*/) {
  return call(__func__, Needs::kContext, [&] {
    result(node) = add_node(graph, {dependencies, count}, CU_GRAPH_NODE_TYPE_MEMCPY,
                            copy_work(given(parameters)));
  });
}

// By its versioned name, which only CUDA 13's header gives to the plain one.
CUresult cuGraphAddDependencies_v2(CUgraph graph, const CUgraphNode* from, const CUgraphNode* to,
                                   const CUgraphEdgeData* edges, size_t count) {
  return call(__func__, Needs::kContext, [&] {
    for (size_t k = 0; k < count; ++k) {
      add_edge(*driver().graphs.at(graph), from[k], to[k],
               edges != nullptr ? edges[k] : CUgraphEdgeData{});
    }
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* exec, CUgraph handle, unsigned long long flags) {
  return call(__func__, Needs::kContext, [&] {
    require(flags == 0, CUDA_ERROR_INVALID_VALUE, "flags are not simulated");
    const Graph& graph = *driver().graphs.at(handle);
    auto nodes = std::make_shared<std::vector<GraphNode>>(graph.nodes);
    result(exec) = driver().graph_execs.add(
        std::make_shared<GraphExec>(graph.context, std::move(nodes), order_of(graph.nodes)));
  });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec exec, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return call(__func__, Needs::kContext, [&] {
    update_node(exec, node, CU_GRAPH_NODE_TYPE_KERNEL, kernel_work(given(parameters)));
  });
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec exec, CUgraphNode node,
                                        const CUDA_MEMCPY3D* parameters, CUcontext /*context*/) {
  return call(__func__, Needs::kContext, [&] {
    update_node(exec, node, CU_GRAPH_NODE_TYPE_MEMCPY, copy_work(given(parameters)));
  });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
  return call(__func__, Needs::kContext, [&] {
    GraphExec& exec = *driver().graph_execs.at(handle);
    const std::shared_ptr<Stream> stream = find_stream(stream_handle);
    if (stream->capture) {
      break_capture(*stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                    "a graph launch cannot be captured");
    }
    // A graph never overlaps itself.
    std::vector<Mark> after;
    if (exec.last_launch.stream) after.push_back(exec.last_launch);
    const auto run = [nodes = exec.nodes, order = exec.order](bool) {
      for (const size_t position : order) {
        nodes->at(position).work(nodes->at(position).serials, true);
      }
    };
    exec.last_launch = enqueue(stream, run, std::move(after));
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return release_call(__func__, Needs::kInit, [&] {
    for (const GraphNode& node : driver().graphs.at(graph)->nodes) {
      if (node.handle != nullptr) driver().graph_nodes.remove(node.handle);
    }
    driver().graphs.remove(graph);
  });
}

CUresult cuGraphExecDestroy(CUgraphExec exec) {
  return release_call(__func__, Needs::kInit, [&] { driver().graph_execs.remove(exec); });
}
