"""A recommender whose users stay in a service's store, a record each, until they are needed."""
