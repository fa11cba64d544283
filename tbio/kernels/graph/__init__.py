"""Graph kernels: propagation, centrality and connected components."""
