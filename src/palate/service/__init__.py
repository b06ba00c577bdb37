"""`palate serve`: a model behind HTTP, with an event store as the source of truth."""
