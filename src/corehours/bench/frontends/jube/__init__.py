"""The JUBE compiler: documents, then sets and parameters, then work packages, then the tasks of a plan."""
