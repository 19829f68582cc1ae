"""The evals of GradBench (github.com/gradbench/gradbench), one module each, and its protocol."""
