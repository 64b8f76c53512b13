"""The graph types and their interpreter, which `loading`, `rewriting` and `session` build on."""
