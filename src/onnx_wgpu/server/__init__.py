"""Serves a language model over HTTP, as OpenAI's API does."""
