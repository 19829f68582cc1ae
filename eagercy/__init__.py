"""An eager tensor runtime with automatic differentiation."""
