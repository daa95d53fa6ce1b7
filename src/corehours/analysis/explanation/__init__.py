"""`explain`: the findings about one job, from its own record and from the jobs around it."""
