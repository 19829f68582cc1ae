"""Control flow as ops that hold graphs, and the derivatives of those graphs."""
