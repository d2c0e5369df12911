"""Looks for what is wrong with a cluster, and says how to mend it. It changes nothing."""
