"""Control flow, sequences and optionals, which only a model can hold."""
