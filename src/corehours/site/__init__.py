"""Parse and validate the site file and its tables into a `model.site.Site`."""
