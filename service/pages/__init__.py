"""The pages that the service adds to the engine's report."""
