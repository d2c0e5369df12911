"""What the playbooks in ansible/ need of Python, and `nvmeopf deploy`, which runs them."""
