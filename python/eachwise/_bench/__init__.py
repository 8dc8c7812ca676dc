"""The benchmark behind `python -m eachwise bench`. docs/performance.md gives the method."""
