"""The models of an experiment file, and the rules that its keys must follow."""
