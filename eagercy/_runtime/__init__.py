"""Where and when ops run: devices, executors, cancellation and the context."""
