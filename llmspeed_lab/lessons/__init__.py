"""One folder for each notebook, named like it, with what only that notebook needs."""
