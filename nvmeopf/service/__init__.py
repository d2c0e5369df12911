"""The one layer behind the REST API and the command line."""
