"""The commands that start and look after servers, workers and the store."""
