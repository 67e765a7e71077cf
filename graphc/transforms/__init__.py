"""Graph to graph: derivatives, vectorising, stabilising and lowering."""
