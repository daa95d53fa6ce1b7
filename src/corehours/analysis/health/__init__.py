"""Find the nodes on which jobs fail, or run slowly, more often than similar jobs do elsewhere."""
