"""Everything that can describe a model, each read into the same `Model`."""
