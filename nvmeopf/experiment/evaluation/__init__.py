"""`nvmeopf evaluate`: checks a cluster, and sets its measurements beside the papers' claims."""
