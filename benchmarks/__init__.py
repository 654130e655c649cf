"""Speed and memory, each beside its peer or limit from the same run."""
