"""Turns the reports of the benchmarks into the tables and the chart of the manual."""
