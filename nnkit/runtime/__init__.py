"""Running models: the session, the interpreter and the executors."""
