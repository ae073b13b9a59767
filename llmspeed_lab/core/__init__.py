"""What the subjects build on: families, stages, plans, layouts and the registry."""
