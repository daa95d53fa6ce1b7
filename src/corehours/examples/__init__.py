"""A synthetic year of a computing centre, with its site file and the example benchmarks."""
