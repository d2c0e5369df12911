"""The program that carries out our calls on a node over SSH."""
