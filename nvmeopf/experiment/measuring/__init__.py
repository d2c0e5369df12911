"""Takes measurements: starts a point's targets, launches its tool, and collects the results."""
