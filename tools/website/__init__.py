"""The static site that `make site` builds with MkDocs."""
