#pragma once

#include "backend.hpp"

namespace test {

/// What a function enqueues on target(), captured.
class graph {
 public:
  template <class Enqueue>
  explicit graph(const Enqueue& enqueue) {
    check(cudaStreamBeginCapture(target(), cudaStreamCaptureModeGlobal));
    enqueue();
    check(cudaStreamEndCapture(target(), &graph_));
    check(cudaGraphInstantiate(&runnable_, graph_));
  }
  graph(const graph&) = delete;
  graph& operator=(const graph&) = delete;
  ~graph() {
    cudaGraphExecDestroy(runnable_);
    cudaGraphDestroy(graph_);
  }

  void replay() const { check(cudaGraphLaunch(runnable_, target())); }

  /// CUDA clones no graph that allocates, nor takes one as a child or as the body of a conditional node.
  [[nodiscard]] bool can_be_cloned() const {
    cudaGraph_t clone = nullptr;
    if (cudaGraphClone(&clone, graph_) == cudaSuccess) return cudaGraphDestroy(clone) == cudaSuccess;
    cudaGetLastError();
    return false;
  }

  [[nodiscard]] int count(cudaGraphNodeType wanted) const {
    std::size_t size = 0;
    check(cudaGraphGetNodes(graph_, nullptr, &size));
    std::vector<cudaGraphNode_t> nodes(size);
    if (size != 0) check(cudaGraphGetNodes(graph_, nodes.data(), &size));
    int found = 0;
    for (cudaGraphNode_t node : nodes) {
      cudaGraphNodeType type{};
      check(cudaGraphNodeGetType(node, &type));
      found += type == wanted ? 1 : 0;
    }
    return found;
  }

 private:
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t runnable_ = nullptr;
};

}  // namespace test
