"""Models over ids: each turns a log into a posterior, and a user's answers into a belief."""
