"""What users send and get back: one set of models for REST, the client and the command."""
